"""Redaction of the credentials in environment variables from error messages and logs."""

import os
import re
from functools import cache
from urllib.parse import unquote

SECRET_SETTING_PATTERN = re.compile(r"KEY$|TOKEN$|SECRET|PASSWORD")
URL_PASSWORD_PATTERN = re.compile(r"(?<=://)([^/\s:@]*:)([^/\s]+)(?=@)")
# Redacting shorter values would corrupt ordinary words. A password inside a URL is redacted at any length.
MIN_SECRET_LENGTH = 8


def redact_secrets(text: str) -> str:
    for secret in _list_secrets():
        text = text.replace(secret, "[hidden]")
    return URL_PASSWORD_PATTERN.sub(r"\1[hidden]", text)


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error` with secrets redacted, safe to store and display."""
    return redact_secrets(f"{type(error).__name__}: {error}".removesuffix(": "))


@cache
def _list_secrets() -> list[str]:
    secrets = {value for name, value in os.environ.items() if SECRET_SETTING_PATTERN.search(name)}
    for value in os.environ.values():
        if match := URL_PASSWORD_PATTERN.search(value):
            secrets |= {match[2], unquote(match[2])}
    return sorted((secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH), key=len, reverse=True)
