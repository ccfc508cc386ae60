"""Conversion of a tool's return value to content that the Messages API accepts."""

import json
import re
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python

MAX_RESULT_CHARACTERS = 100_000
MAX_MEDIA_CHARACTERS = 5_000_000  # the API's limit on one base64 image
UNSTORABLE_CHARACTER_PATTERN = re.compile("[\0\ud800-\udfff]")

ResultContent = str | list[dict[str, Any]]


class Blocks(list[dict[str, Any]]):
    """A result made of Messages API content blocks, such as text and images."""


class Unsuccessful(str):
    """A result that reports a failure with possible side effects. The call fails, and is not retried."""


def sanitize_text(text: str) -> str:
    """Replace NUL and lone surrogates in `text` with U+FFFD. PostgreSQL rejects both; the API rejects surrogates."""
    return UNSTORABLE_CHARACTER_PATTERN.sub("\ufffd", text)


def build_result_content(value: object) -> ResultContent:
    if isinstance(value, Blocks):
        return list(_truncate_blocks(value)) or build_result_content(None)
    if isinstance(value, Unsuccessful):
        return Unsuccessful(truncate_text(value).strip() or "The tool failed.")
    text = (value or "") if isinstance(value, str | None) else _serialize_result(value)
    return truncate_text(text) if text.strip() else "The tool finished and returned nothing."


def _serialize_result(value: object) -> str:
    try:
        return json.dumps(
            value,
            ensure_ascii=False,
            default=lambda unserializable_value: to_jsonable_python(unserializable_value, fallback=repr),
        )
    except TypeError, ValueError:
        # For example date keys, binary data or a cycle. The tool has executed, so the call must not fail here.
        return repr(value)


def truncate_text(text: str, max_characters: int = MAX_RESULT_CHARACTERS) -> str:
    truncation_note = (
        f"\n[Cut: this is the first {max_characters:,} of {len(text):,} characters.]"
        if len(text) > max_characters
        else ""
    )
    return sanitize_text(text[:max_characters]) + truncation_note


def extract_text(content: ResultContent) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] if block["type"] == "text" else f"[{block['type']}]" for block in content)


def _truncate_blocks(blocks: Blocks) -> Iterable[dict[str, Any]]:
    remaining_text_characters, remaining_media_characters = MAX_RESULT_CHARACTERS, MAX_MEDIA_CHARACTERS
    for block in blocks:
        if block["type"] == "text":
            if block["text"].strip():
                yield {"type": "text", "text": truncate_text(block["text"], remaining_text_characters)}
                remaining_text_characters = max(0, remaining_text_characters - len(block["text"]))
        elif len(block_json := sanitize_text(json.dumps(block, ensure_ascii=False))) <= remaining_media_characters:
            yield json.loads(block_json)
            remaining_media_characters -= len(block_json)
        else:
            yield {"type": "text", "text": f"[Cut: this {block['type']} would take the result past 5 MB.]"}
