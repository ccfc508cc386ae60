"""Validation and normalization of user-entered text."""

from approvals.gate.errors import InvalidInputError
from tools.results import UNSTORABLE_CHARACTER_PATTERN

MAX_TASK_CHARACTERS = 200_000
MAX_COMMENT_CHARACTERS = 5_000


def validate_text(field_name: str, text: str, max_characters: int, *, required: bool = False) -> str:
    if len(text) > max_characters:
        raise InvalidInputError(
            {field_name: f"{field_name} has {len(text):,} characters; the maximum is {max_characters:,}."}
        )
    if required and not text.strip():
        raise InvalidInputError({field_name: f"{field_name} must not be empty."})
    if match := UNSTORABLE_CHARACTER_PATTERN.search(text):
        raise InvalidInputError(
            {field_name: f"Character {match.start() + 1:,} is U+{ord(match[0]):04X}, which is not text."}
        )
    # Browsers submit every line ending as CRLF.
    return text.replace("\r\n", "\n").strip()
