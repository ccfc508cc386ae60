"""A log formatter that redacts credentials."""

import logging

from tools.secrets import redact_secrets


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact_secrets(super().format(record))
