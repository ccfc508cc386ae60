"""One-line summaries of a call's arguments and preview, for lists."""

import json
import re
from collections import Counter
from typing import Any

from django.utils.safestring import SafeString
from pydantic_core import from_json

from approvals.models import Call
from approvals.models.json_text import has_damaged_column
from approvals.views.display.status import render_status_badge
from approvals.views.display.text import render_ltr_text

# A summary reads only this many characters of the arguments' JSON.
MAX_JSON_CHARACTERS = 1000
MAX_SHORT_VALUE_CHARACTERS = 30
_ESCAPE_PATTERN = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone>ud[89a-f]))")


def summarize_arguments(json_prefix: str) -> SafeString:
    arguments = _parse_arguments_prefix(json_prefix)
    if arguments is None:
        return render_status_badge("damaged")
    argument_summaries = [
        (name, _summarize_value(value)) for name, value in arguments.items() if value not in (None, "", [], {})
    ]
    # Short values first, so that one long string cannot push an amount out of the visible width.
    argument_summaries.sort(key=lambda pair: len(pair[1]) > MAX_SHORT_VALUE_CHARACTERS)
    return SafeString(
        " ".join(
            f"<i>{render_ltr_text(name[:40])}</i> {render_ltr_text(summary)}"
            for name, summary in argument_summaries[:5]
        )
    )


def summarize_call(call: Call) -> SafeString:
    """Summarize the arguments of `call`, whose JSON columns may be cut at `MAX_JSON_CHARACTERS`."""
    is_damaged = has_damaged_column(call, prefix_length=MAX_JSON_CHARACTERS)
    return render_status_badge("damaged") if is_damaged else summarize_arguments(call.input_json)


def _parse_arguments_prefix(json_prefix: str) -> dict[str, Any] | None:
    """Return the arguments that start in `json_prefix`, or None if it is not the start of a JSON object."""
    if not isinstance(json_prefix, str):
        return None
    # `from_json` rejects lone surrogates, so they are displayed as escapes.
    escaped_prefix = _ESCAPE_PATTERN.sub(
        lambda match: "\\" * bool(match["lone"]) + match[0], json_prefix[:MAX_JSON_CHARACTERS]
    )
    try:
        arguments = from_json(escaped_prefix, allow_partial="trailing-strings")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def summarize_preview(preview: dict[str, Any]) -> str:
    return " · ".join(filter(None, map(_summarize_preview_part, preview["parts"])))


def _summarize_preview_part(preview_part: dict[str, Any]) -> str:
    match preview_part["kind"]:
        case "text":
            return _summarize_value(preview_part["text"])
        case "email":
            return f"Email to {_summarize_value([*preview_part['to'], *preview_part['cc']])}"
        case "diff":
            line_counts = f"+{preview_part['added']} −{preview_part['removed']}"
            return f"{preview_part['action'].capitalize()} {preview_part['path']}: {line_counts}"
        case "fields":
            return ", ".join(f"{name}: {_summarize_value(value)}" for name, value in preview_part["fields"][:4])
        case "table":
            return f"{preview_part.get('title') or 'Table'}: {len(preview_part['rows']):,} listed"
        case "changes":
            return f"{preview_part.get('title') or 'Rows'}: {_summarize_row_changes(preview_part)}"
    return ""


def _summarize_row_changes(preview_part: dict[str, Any]) -> str:
    counts_by_kind = Counter(
        "new" if not row["before"] else "changed" if row["after"] else "deleted" for row in preview_part["rows"]
    )
    if counts_by_kind != {"changed": 1}:
        return ", ".join(f"{count:,} {change_kind}" for change_kind, count in counts_by_kind.items()) or "no row"
    cells = zip(
        preview_part["columns"], preview_part["rows"][0]["before"], preview_part["rows"][0]["after"], strict=False
    )
    cell_changes = [
        f"{name} {_summarize_value(old_value)} → {_summarize_value(new_value)}"
        for name, old_value, new_value in cells
        if old_value != new_value
    ] or ["as it was"]
    return cell_changes[0] + (f" and {len(cell_changes) - 1} more" if cell_changes[1:] else "")


def _summarize_value(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    text = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).replace("\r\n", "\n")
    return text[:60].replace("\n", " ") + "…" * (len(text) > 60)
