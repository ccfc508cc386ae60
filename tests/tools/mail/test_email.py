"""Tests of `send_email` against a local SMTP server."""

import email
import email.policy
import socket

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.tools.call_helpers import approve_call, build_preview, call_tool, list_preview_parts
from tools import PreviewChanged, ToolError
from tools.builtin.email import send_email
from tools.errors import InvalidArgumentsError

EMAIL_ARGUMENTS = {"to": ["one@example.com"], "subject": "Your refund", "body": "Done.\n"}
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


class Inbox:
    def __init__(self):
        self.envelopes, self.smtp_response, self.disconnect_command = [], "250 OK", None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.disconnect_command == "RCPT":
            server.transport.abort()
        if address.startswith("absent"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        if self.disconnect_command == "DATA":
            server.transport.abort()
        return self.smtp_response

    def get_message(self):
        [envelope] = self.envelopes
        return email.message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=email.policy.default)


@pytest.fixture
def mail_server_factory(monkeypatch):
    controllers = []

    def start_server(url_prefix="smtp://", **options):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        controllers.append(controller := Controller(Inbox(), "127.0.0.1", port, server_hostname="test", **options))
        controller.start()
        monkeypatch.setenv("EMAIL_URL", f"{url_prefix}127.0.0.1:{port}")
        monkeypatch.setenv("EMAIL_FROM", "Shop <shop@example.com>")
        return controller.handler

    yield start_server
    for controller in controllers:
        controller.stop()


def test_delivered_email_matches_preview(tool_context, mail_server_factory):
    inbox = mail_server_factory()
    (tool_context.workspace / "דוח.csv").write_bytes(attachment_bytes := b"a;b\r\n\xff\n")
    raw_arguments = {
        "to": ['"לקוח, 17" <one@Example.COM>', "Customer, 18 <two@bücher.example>"],
        "cc": ["three@example.com"],
        "subject": "İade onaylandı 🎉 " * 8 + "=?utf-8?q?a=0Ab?=",
        "body": "שלום\n.\nFrom here\n" + "long " * 400 + "\n",
        "attachments": ["./דוח.csv"],
    }
    preview = build_preview(send_email, tool_context, **raw_arguments)
    [email_part] = list_preview_parts(preview, "email")
    assert email_part["to"] == ["לקוח, 17 <one@example.com>", "Customer, 18 <two@xn--bcher-kva.example>"]
    assert email_part["attachments"] == ["דוח.csv (7 bytes)"]
    assert preview.data["facts"]["domains"] == ["example.com", "xn--bcher-kva.example"]
    assert not inbox.envelopes
    send_result = call_tool(send_email, tool_context, **raw_arguments)
    message, [envelope] = inbox.get_message(), inbox.envelopes
    assert envelope.content.isascii()
    assert envelope.rcpt_tos == ["one@example.com", "two@xn--bcher-kva.example", "three@example.com"]
    assert [f"{address.display_name} <{address.addr_spec}>" for address in message["To"].addresses] == email_part["to"]
    assert (message["From"], message["Cc"], message["Subject"]) == (
        email_part["from"],
        *email_part["cc"],
        raw_arguments["subject"],
    )
    assert message.get_body().get_content() == email_part["body"] == raw_arguments["body"]
    assert [
        (attachment.get_filename(), attachment.get_payload(decode=True)) for attachment in message.iter_attachments()
    ] == [("דוח.csv", attachment_bytes)]
    assert message["Message-ID"] in send_result


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"subject": "Hello\r\nBcc: other@example.com"},
        {"subject": "Hello\u2028there"},
        {"to": ["one@example.com\nBcc: other@example.com"]},
        {"to": ["one@example.com, two@example.com"]},
        {"to": ["one@example.com, Two <two@example.com>"]},
        {"cc": ["nobody"]},
        {"cc": ["one@"]},
        {"to": []},
    ],
)
def test_invalid_headers_fail_validation(invalid_arguments):
    with pytest.raises(InvalidArgumentsError):
        send_email.validate(EMAIL_ARGUMENTS | invalid_arguments)


@pytest.mark.parametrize("supports_smtputf8", [True, False])
def test_non_ascii_address_requires_smtputf8(tool_context, mail_server_factory, supports_smtputf8):
    inbox = mail_server_factory(enable_SMTPUTF8=supports_smtputf8)
    execute_call = approve_call(send_email, tool_context, **EMAIL_ARGUMENTS | {"to": ["müşteri@example.com"]})
    if supports_smtputf8:
        execute_call()
        assert "To: müşteri@example.com".encode() in inbox.envelopes[0].content
    else:
        with pytest.raises(ToolError, match="only ASCII"):
            execute_call()


def test_rejected_recipients_are_reported(tool_context, mail_server_factory):
    inbox = mail_server_factory()
    with pytest.raises(ToolError, match="refused every recipient"):
        call_tool(send_email, tool_context, **EMAIL_ARGUMENTS | {"to": ["absent@example.com"]})
    send_result = call_tool(send_email, tool_context, **EMAIL_ARGUMENTS, cc=["absent@example.com"])
    assert send_result.startswith("Only partly sent")
    assert "absent@example.com (550 No such user)" in send_result
    assert [envelope.rcpt_tos for envelope in inbox.envelopes] == [["one@example.com"]]


@pytest.mark.parametrize(
    ("disconnect_command", "smtp_response", "error_type"),
    [
        ("RCPT", "250 OK", ToolError),
        (None, "554 Spam", ToolError),
        ("DATA", "250 OK", ConnectionError),
        (None, "garbled", ConnectionError),
    ],
)
def test_only_definite_delivery_failure_raises_tool_error(
    tool_context, mail_server_factory, disconnect_command, smtp_response, error_type
):
    inbox = mail_server_factory()
    inbox.disconnect_command, inbox.smtp_response = disconnect_command, smtp_response
    with pytest.raises(error_type):
        call_tool(send_email, tool_context, **EMAIL_ARGUMENTS)


def test_modified_attachment_raises_preview_changed(tool_context, mail_server_factory):
    inbox = mail_server_factory()
    (report_path := tool_context.workspace / "report.txt").write_text("one")
    execute_call = approve_call(send_email, tool_context, **EMAIL_ARGUMENTS, attachments=["report.txt"])
    report_path.write_text("two")
    with pytest.raises(PreviewChanged):
        execute_call()
    with pytest.raises(ToolError, match="outside"):
        build_preview(send_email, tool_context, **EMAIL_ARGUMENTS, attachments=["../2/report.txt"])
    assert not inbox.envelopes


@pytest.mark.parametrize(("scheme", "context_option"), [("smtp+tls", "tls_context"), ("smtp+ssl", "ssl_context")])
def test_tls_certificate_is_verified_and_password_is_sent(
    tool_context, mail_server_factory, tls_certificate, monkeypatch, scheme, context_option
):
    passwords = ["other", "p@ss word"]
    inbox = mail_server_factory(
        f"{scheme}://shop:p%40ss%20word@",
        **{context_option: tls_certificate.server_context},
        auth_required=True,
        auth_require_tls=False,
        authenticator=lambda *auth_arguments: AuthResult(
            success=auth_arguments[-1].password.decode() == passwords[0], handled=False
        ),
    )
    with pytest.raises(ToolError, match="certificate"):
        call_tool(send_email, tool_context, **EMAIL_ARGUMENTS)
    monkeypatch.setenv("SSL_CERT_FILE", tls_certificate.path)
    with pytest.raises(ToolError, match="user name or password"):
        send_email.check()
    del passwords[0]
    assert send_email.check() == "The mail server at 127.0.0.1, sending as Shop <shop@example.com>"
    call_tool(send_email, tool_context, **EMAIL_ARGUMENTS)
    assert inbox.get_message()["Subject"] == "Your refund"


def test_missing_starttls_does_not_fall_back_to_plaintext(tool_context, mail_server_factory):
    mail_server_factory("smtp+tls://")
    with pytest.raises(ToolError, match="STARTTLS"):
        call_tool(send_email, tool_context, **EMAIL_ARGUMENTS)


@pytest.mark.parametrize("url", ["", "consolemail://", "smtp://", "smtpx://127.0.0.1", "smtp://a:b@127.0.0.1:port"])
def test_missing_or_invalid_email_url_fails_preview(tool_context, monkeypatch, url):
    monkeypatch.setenv("EMAIL_URL", url)
    with pytest.raises(ToolError, match="EMAIL_URL"):
        build_preview(send_email, tool_context, **EMAIL_ARGUMENTS)
