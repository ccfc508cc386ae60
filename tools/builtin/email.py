"""The send_email tool, which uses the SMTP server in EMAIL_URL."""

from typing import Annotated

from pydantic import AfterValidator, Field

from tools import PreviewChanged, ToolContext, tool
from tools.files.paths import normalize_path
from tools.mail import smtp
from tools.mail.message import OutgoingEmail, get_sender_mailbox, parse_mailbox, read_attachments, validate_single_line
from tools.previews import Preview

Recipient = Annotated[str, Field(max_length=400), AfterValidator(lambda text: str(parse_mailbox(text)))]


def _build_email(
    context: ToolContext, to: list[str], subject: str, body: str, cc: list[str], attachments: list[str]
) -> OutgoingEmail:
    smtp.get_smtp_settings()  # raises if EMAIL_URL is unusable, so that such a call never reaches review
    return OutgoingEmail(
        get_sender_mailbox(),
        [*map(parse_mailbox, to)],
        [*map(parse_mailbox, cc)],
        subject,
        body,
        read_attachments(context, attachments),
    )


def _preview_email(
    context: ToolContext, to: list[str], subject: str, body: str, cc: list[str], attachments: list[str]
) -> Preview:
    return _build_email(context, to, subject, body, cc, attachments).build_preview()


def _check_mail_server() -> str:
    return f"{smtp.check_connection()}, sending as {get_sender_mailbox()}"


@tool(preview=_preview_email, deadline=400, check=_check_mail_server)
def send_email(
    context: ToolContext,
    to: Annotated[list[Recipient], Field(min_length=1, max_length=50)],
    subject: Annotated[str, Field(max_length=500), AfterValidator(validate_single_line)],
    body: Annotated[str, Field(max_length=1_000_000)],
    cc: Annotated[list[Recipient], Field(max_length=50)] = [],  # noqa: B006
    attachments: Annotated[list[Annotated[str, AfterValidator(normalize_path)]], Field(max_length=20)] = [],  # noqa: B006
) -> str:
    """Send one plain-text email. Use it when the task is to write to someone. It cannot be taken back.

    All recipients see each other, so write to unrelated people in separate calls.

    Args:
        to: One address in each item, as name@example.com or Name <name@example.com>.
        subject: One line.
        body: The finished message, as it will be read. Markdown and HTML are not rendered.
        cc: Addresses that get a copy.
        attachments: Paths of files, as list_files shows them, of 15 MB in all.
    """
    for path in attachments:
        context.file_rules.require_readable(path)
    email = _build_email(context, to, subject, body, cc, attachments)
    if context.approved_preview is not None and email.build_preview() != context.approved_preview:
        raise PreviewChanged("The sender or an attachment has changed since this call was approved.")
    refused_recipients = smtp.send_message(
        email.sender.address, email.recipients, email.serialize_message(context.idempotency_key)
    )
    accepted_addresses = ", ".join(address for address in email.recipients if address not in refused_recipients)
    message_id = email.compute_message_id(context.idempotency_key)
    summary = f"The mail server accepted the message for {accepted_addresses}, as {message_id}."
    return (
        f"Only partly sent. {summary} It refused: {smtp.format_refused_recipients(refused_recipients)}."
        if refused_recipients
        else summary
    )
