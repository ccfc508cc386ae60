"""Predicates for the JSON columns of calls, runs and events. A value that fails its predicate is damaged.

Each requires only what readers depend on, so a value may have further keys.
"""

import re
from collections.abc import Callable
from datetime import MAXYEAR, MINYEAR, datetime
from typing import Any

from approvals.models.json_text import dump_json

# The fallback for damaged requirements: a group without members, so that a restricted call stays restricted.
DAMAGED_REQUIREMENTS_JSON = dump_json(
    [{"rule": 0, "name": "", "group": "(damaged)", "approvals": 1, "exclude_submitter": False, "expires_after": None}]
)
FILE_NAME_PATTERN = re.compile("[^\0\n\ud800-\udfff]+")
TOKEN_COUNT_KEYS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def is_object(value: Any) -> bool:
    return isinstance(value, dict)


def is_optional_object(value: Any) -> bool:
    return value is None or isinstance(value, dict)


def is_tool_choice(value: Any) -> bool:
    return value is None or (
        is_object(value) and all(_is_label(item) or isinstance(item, bool) for item in value.values())
    )


def is_requirement_list(value: Any) -> bool:
    return _is_list_of(_is_requirement, value)


def is_approval_list(value: Any) -> bool:
    return _is_list_of(_is_approval, value)


def is_rule_match_list(value: Any) -> bool:
    return _is_list_of(_is_rule_match, value)


def is_result(value: Any) -> bool:
    return value is None or isinstance(value, str) or _is_list_of(_is_result_block, value)


def is_preview(value: Any) -> bool:
    match value:
        case {"parts": parts, "facts": dict()}:
            return _is_list_of(_is_preview_part, parts)
    return value is None


def is_message(value: Any) -> bool:
    match value:
        case {"role": str(), "content": blocks}:
            return _is_list_of(_is_message_block, blocks)
    return value is None


def is_event_data(value: Any) -> bool:
    """Return True if `value` is an object, and each key that pages read from any kind of event has its type."""
    return is_object(value) and all(
        is_valid(value[key]) for key, is_valid in _PREDICATE_BY_EVENT_KEY.items() if key in value
    )


def is_event_complete(kind: str, data: dict[str, Any], message: dict[str, Any] | None) -> bool:
    """Return True if the valid `data` and `message` have everything that a conversation shows for `kind`."""
    if kind in ("run.submitted", "run.followed_up"):
        blocks = message["content"] if message else []
        return "attachments" in data and any(block["type"] == "text" for block in blocks)
    return kind != "model.replied" or {"turn", "usage", "cost_micros"} <= data.keys()


def _is_list_of(is_valid_item: Callable[[Any], bool], value: Any) -> bool:
    return isinstance(value, list) and all(map(is_valid_item, value))


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


def _is_label(value: Any) -> bool:
    """Return True if `value` is a string that templates can output without `render_text`."""
    return isinstance(value, str) and value.isprintable()


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < 2**63


def _is_optional_count(value: Any) -> bool:
    return value is None or _is_count(value)


def _is_requirement(value: Any) -> bool:
    match value:
        case {"rule": int(), "name": str(), "group": str(), "approvals": count, "exclude_submitter": bool()}:
            return _is_count(count)
    return False


def _is_approval(value: Any) -> bool:
    match value:
        case {"person": int(), "name": str(), "at": str(timestamp)}:
            try:
                approval_time = datetime.fromisoformat(timestamp)
            except ValueError:
                return False
            return bool(approval_time.tzinfo) and MINYEAR < approval_time.year < MAXYEAR
    return False


def _is_rule_match(value: Any) -> bool:
    match value:
        case {"version": int(), "name": str(), "action": action}:
            return _is_label(action)
    return False


def _is_result_block(value: Any) -> bool:
    match value:
        case {"type": "text"}:
            return _is_string(value.get("text"))
    return is_object(value) and "type" in value


def _is_preview_part(value: Any) -> bool:
    match value:
        case {"kind": "text" | "warning"}:
            return "text" in value
        case {"kind": "email"}:
            return all(isinstance(value.get(key), list | str) for key in ("to", "cc", "attachments"))
        case {"kind": "diff", "path": _, "action": action, "lines": lines, "added": int(), "removed": int()}:
            return _is_label(action) and _is_list_of(_is_string, lines)
        case {"kind": "fields", "fields": pairs}:
            return _is_list_of(lambda pair: _is_list(pair) and len(pair) == 2, pairs)
        case {"kind": "table", "columns": list(), "rows": rows}:
            return _is_list_of(_is_list, rows)
        case {"kind": "changes", "columns": list(), "rows": rows}:
            return _is_list_of(_is_row_change, rows)
        case {"kind": str(kind)}:
            return kind not in ("diff", "fields", "table", "changes")
    return False


def _is_row_change(value: Any) -> bool:
    match value:
        case {"before": list() | None, "after": list() | None}:
            return True
    return False


def _is_message_block(value: Any) -> bool:
    match value:
        case {"type": "text"}:
            return _is_string(value.get("text")) and _is_list_of(_is_source, value.get("citations") or [])
        case {"type": "thinking"}:
            return _is_string(value.get("thinking"))
        case {"type": "server_tool_use"}:
            return _is_string(value.get("name")) and is_object(value.get("input"))
        case {"type": "web_search_tool_result", "content": list(sources)}:
            return all(map(_is_source, sources))
        case {"type": str()}:
            return True
    return False


def _is_source(value: Any) -> bool:
    return is_object(value) and all(
        _is_string(value.get(key) or "") for key in ("url", "source", "title", "document_title")
    )


def _is_attachment(value: Any) -> bool:
    match value:
        case {"name": str(name), "bytes": size_bytes, "sha256": str()}:
            return bool(FILE_NAME_PATTERN.fullmatch(name)) and _is_count(size_bytes)
    return False


_PREDICATE_BY_EVENT_KEY: dict[str, Callable[[Any], bool]] = {
    "attachments": lambda value: _is_list_of(_is_attachment, value),
    "cost_micros": _is_optional_count,
    "preview": is_preview,
    "rules": is_rule_match_list,
    "turn": lambda value: _is_count(value) and value < 2**31,
    "usage": lambda value: is_object(value) and all(_is_optional_count(value.get(key)) for key in TOKEN_COUNT_KEYS),
}
