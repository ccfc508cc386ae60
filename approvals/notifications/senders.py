"""Makes one delivery attempt by email, webhook or chat.

Errors are reported with Sayso's own messages, because a library's or receiver's may contain a credential.
"""

import re
import smtplib
import time
from email.utils import parseaddr

from django.conf import settings
from django.core.mail import EmailMessage
from django.utils import timezone
lazy from standardwebhooks import Webhook

from approvals.actions.config.channel_addresses import build_chat_service, parse_webhook_target
from approvals.db.encryption import DecryptionError, decrypt_text
from approvals.models import Channel, Message, Person
from approvals.notifications.formatting import convert_text_to_markdown
from tools.errors import ToolError
from tools.results import UNSTORABLE_CHARACTER_PATTERN
from tools.secrets import describe_exception
from tools.web.hosts import HostGrant, resolve_addresses
lazy from tools.web.transport import send_request

TIMEOUT_SECONDS = 20


class DeliveryError(Exception):
    def __init__(self, reason: str, *, is_permanent: bool = False, retry_after_seconds: int = 0) -> None:
        super().__init__(reason)
        self.is_permanent, self.retry_after_seconds = is_permanent, retry_after_seconds


def send_message(message: Message) -> None:
    try:
        body = decrypt_text(message.locked_body)
        if message.person:
            _send_email(message, message.person, body)
        elif message.channel:
            send_to_channel = _send_chat_message if message.channel.kind == Channel.Kind.CHAT else _send_webhook
            send_to_channel(message, message.channel, body)
    except DecryptionError as error:
        raise DeliveryError(str(error)) from None


def _send_email(message: Message, person: Person, body: str) -> None:
    if not (person.is_active and person.email):
        raise DeliveryError(f"Recipient {person} is deactivated or has no email address.", is_permanent=True)
    if not settings.EMAIL_URL:
        raise DeliveryError("EMAIL_URL is not set.")
    sender_domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2].encode("idna").decode()
    # Message-ID is the same for every attempt, so that the receiver can drop duplicates.
    headers = {"Message-ID": f"<{message.id}@{sender_domain}>", "Auto-Submitted": "auto-generated"}
    try:
        EmailMessage(f"[Sayso] {message.subject}", body, to=[person.email], headers=headers).send()
    except smtplib.SMTPRecipientsRefused as error:
        [(status_code, _)] = error.recipients.values()
        raise DeliveryError(
            f"The SMTP server rejected the recipient address with status {status_code}.",
            is_permanent=status_code >= 500,
        ) from None
    except smtplib.SMTPAuthenticationError:
        raise DeliveryError("SMTP authentication failed with the username and password in EMAIL_URL.") from None
    except (OSError, ValueError) as error:
        error_text = UNSTORABLE_CHARACTER_PATTERN.sub("", describe_exception(error))[:300]
        raise DeliveryError(f"Delivery through the SMTP server in EMAIL_URL failed: {error_text}") from None


def _send_webhook(message: Message, channel: Channel, body: str) -> None:
    target, now = parse_webhook_target(decrypt_text(channel.locked_address)), timezone.now()
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Sayso",
        "webhook-id": str(message.id),
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(decrypt_text(channel.locked_secret)).sign(str(message.id), now, body),
    }
    try:
        addresses = resolve_addresses(target, HostGrant((target,), is_wildcard=False, is_private=True))
        response = send_request("POST", target, addresses, headers, body.encode(), time.monotonic() + TIMEOUT_SECONDS)
    except (ToolError, ConnectionError) as error:
        # These messages reveal at most the host name.
        raise DeliveryError(str(error)) from None
    if not 200 <= response.status < 300:
        retry_after = response.headers.get("retry-after", "")
        retry_seconds = int(retry_after) if re.fullmatch(r"[0-9]{1,5}", retry_after) else 0
        raise DeliveryError(
            f"The receiver returned HTTP {response.status}.",
            is_permanent=response.status == 410,
            retry_after_seconds=retry_seconds,
        )


def _send_chat_message(message: Message, channel: Channel, body: str) -> None:
    chat_client = build_chat_service(decrypt_text(channel.locked_address))
    # Some services, such as Teams, accept only Markdown.
    body, body_format = (
        (convert_text_to_markdown(body), "markdown")
        if chat_client[0].resolve_format("text") == "markdown"
        else (body, "text")
    )
    with chat_client.notify(body, "Sayso", body_format=body_format, timeout=2 * TIMEOUT_SECONDS) as notify_result:
        if notify_result:
            return
        log_text = " ".join(log_entry.message for log_entry in notify_result.logs())
    if status_match := re.search(r"error=([0-9]{3})\b", log_text):
        raise DeliveryError(f"{channel.destination} returned HTTP {status_match[1]}.")
    raise DeliveryError(f"{channel.destination} is unreachable or rejected the message.")
