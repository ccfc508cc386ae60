"""Delivery of a message to the SMTP server in EMAIL_URL.

A failure before the message data is sent, or a rejection of that data, raises ToolError. Any other failure after
the data is sent raises ConnectionError, because the outcome is unknown.
"""

import os
import smtplib
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

lazy import environ

from tools.errors import ToolError
from tools.secrets import describe_exception, redact_secrets

COMMAND_TIMEOUT_SECONDS = 20
# A server may scan a message before it responds, and a timeout at that point leaves the outcome unknown.
DATA_TIMEOUT_SECONDS = 120
ENVELOPE_TIMEOUT_SECONDS = 90


def get_smtp_settings() -> dict[str, Any]:
    """Parse EMAIL_URL with the same parser as Django's MAILERS setting, so that one URL configures both."""
    if not (url := os.environ.get("EMAIL_URL", "").strip()):
        raise ToolError("No mail server is set up. An admin must set EMAIL_URL.")
    with suppress(ValueError, environ.ImproperlyConfigured):
        if url.startswith("smtp") and (settings := environ.Env.email_url_config(url))["EMAIL_HOST"]:
            return settings
    raise ToolError("EMAIL_URL must be like smtp+tls://USER:PASSWORD@HOST:587, with smtp, smtp+tls or smtp+ssl.")


def check_connection() -> str:
    with _open_connection():
        return f"The mail server at {get_smtp_settings()['EMAIL_HOST']}"


def send_message(sender: str, recipients: list[str], message: bytes) -> dict[str, str]:
    """Send `message`. Return the SMTP response for each refused recipient. The other `recipients` were accepted."""
    deadline = time.monotonic() + ENVELOPE_TIMEOUT_SECONDS
    with _open_connection() as connection:
        with _translate_pre_send_errors():
            refused_recipients = _send_envelope(connection, sender, recipients, deadline)
        try:
            assert connection.sock is not None
            connection.sock.settimeout(DATA_TIMEOUT_SECONDS)
            response_code, response_text = connection.data(message)
        except smtplib.SMTPDataError as error:
            response_code, response_text = error.smtp_code, error.smtp_error  # type: ignore[assignment]
        except OSError as error:
            raise ConnectionError(
                f"The message data was sent, but no SMTP response was received ({describe_exception(error)})."
            ) from None
        if 400 <= response_code < 600:
            raise ToolError(
                f"Nothing was sent. The server refused the message: {_format_response(response_code, response_text)}"
            )
        if response_code != 250:
            raise ConnectionError(
                "The message data was sent, but the response was unexpected: "
                f"{_format_response(response_code, response_text)}"
            )
    return refused_recipients


def _send_envelope(connection: smtplib.SMTP, sender: str, recipients: list[str], deadline: float) -> dict[str, str]:
    mail_options = [] if "".join([sender, *recipients]).isascii() else ["SMTPUTF8", "BODY=8BITMIME"]
    if mail_options and not connection.has_extn("smtputf8"):
        raise ToolError("Nothing was sent. Without SMTPUTF8, the server accepts only ASCII in an address's local part.")
    response_code, response_text = connection.mail(sender, mail_options)
    if response_code != 250:
        raise ToolError(
            f"Nothing was sent. The server refused the sender {sender}: "
            f"{_format_response(response_code, response_text)}"
        )
    refused_recipients = {}
    for recipient in recipients:
        response_code, response_text = connection.rcpt(recipient)
        if response_code == 421 or time.monotonic() > deadline:
            raise ToolError(
                "Nothing was sent. The server timed out or is closing the connection: "
                f"{_format_response(response_code, response_text)}"
            )
        if response_code not in (250, 251, 252):
            refused_recipients[recipient] = _format_response(response_code, response_text)
    if len(refused_recipients) == len(recipients):
        raise ToolError(
            f"Nothing was sent. The server refused every recipient: {format_refused_recipients(refused_recipients)}"
        )
    return refused_recipients


def format_refused_recipients(refused_recipients: dict[str, str]) -> str:
    return ", ".join(f"{address} ({reason})" for address, reason in refused_recipients.items())


@contextmanager
def _open_connection() -> Iterator[smtplib.SMTP]:
    settings = get_smtp_settings()
    host, port = settings["EMAIL_HOST"], settings["EMAIL_PORT"] or 0
    with ExitStack() as stack:
        with _translate_pre_send_errors():
            connection: smtplib.SMTP
            if settings.get("EMAIL_USE_SSL"):
                connection = smtplib.SMTP_SSL(
                    host, port, timeout=COMMAND_TIMEOUT_SECONDS, context=ssl.create_default_context()
                )
            else:
                connection = smtplib.SMTP(host, port, timeout=COMMAND_TIMEOUT_SECONDS)
            stack.enter_context(closing(connection))
            if settings.get("EMAIL_USE_TLS"):
                connection.starttls(context=ssl.create_default_context())
            connection.ehlo_or_helo_if_needed()
            if settings["EMAIL_HOST_USER"] and settings["EMAIL_HOST_PASSWORD"]:
                connection.login(settings["EMAIL_HOST_USER"], settings["EMAIL_HOST_PASSWORD"])
        yield connection
        # The server has already accepted the message, so a failed QUIT is ignored.
        with suppress(OSError):
            connection.putcmd("quit")


@contextmanager
def _translate_pre_send_errors() -> Iterator[None]:
    try:
        yield
    except smtplib.SMTPAuthenticationError:
        raise ToolError("Nothing was sent. The mail server refused the user name or password in EMAIL_URL.") from None
    except (OSError, UnicodeError) as error:
        raise ToolError(f"Nothing was sent. The mail server in EMAIL_URL failed: {describe_exception(error)}") from None


def _format_response(response_code: int, response_text: bytes) -> str:
    return redact_secrets(f"{response_code} {response_text.decode(errors='replace')}")[:300]
