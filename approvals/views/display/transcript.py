"""Conversion of transcript messages into display parts for templates."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from approvals.models import Event
from approvals.views.display.markdown import has_allowed_url_scheme
from tools.results import sanitize_text

Json = dict[str, Any]
DAMAGED_MESSAGE_TEXT = "This message is damaged and cannot be shown."
HOSTED_TOOL_TITLES = {
    "web_search": "Searched the web",
    "web_fetch": "Fetched a page",
    "bash_code_execution": "Ran a command",
    "code_execution": "Ran code",
    "text_editor_code_execution": "Worked on a file",
}


def get_user_message_text(event: Event) -> str:
    if event.is_damaged:
        return DAMAGED_MESSAGE_TEXT
    return sanitize_text(next(block["text"] for block in event.message["content"] if block["type"] == "text"))


def build_response_parts(event: Event) -> list[Json]:
    """Return the display parts of the model response in `event`, excluding its calls."""
    display_parts: list[Json] = []
    for is_text, blocks in groupby(
        event.message["content"] if event.message else [], lambda block: block["type"] == "text"
    ):
        if is_text:
            display_parts.append(_merge_text_blocks(blocks))
        else:
            display_parts += filter(None, map(_build_non_text_part, blocks))
    return display_parts


def get_stated_reason(event: Event) -> str:
    """Return the text of the response in `event`, or if it has none, the text of its thinking blocks."""
    display_parts = build_response_parts(event)
    texts = (
        "\n\n".join(display_part["text"] for display_part in display_parts if display_part["kind"] == kind)
        for kind in ("text", "thinking")
    )
    return next(filter(str.strip, texts), "")


def _merge_text_blocks(blocks: Iterable[Json]) -> Json:
    """Merge `blocks` into one text part with numbered sources. The API splits text into blocks at each citation."""
    merged_text = ""
    sources_by_key: dict[str, Json] = {}
    for block in blocks:
        source_numbers = set()
        for citation in block.get("citations") or []:
            source = _build_citation_source(citation)
            source_numbers.add(
                sources_by_key.setdefault(
                    source["url"] or source["title"], source | {"number": len(sources_by_key) + 1}
                )["number"]
            )
        stripped_text = block["text"].rstrip()
        merged_text += (
            stripped_text
            + "".join(f" \\[{source_number}\\]" for source_number in sorted(source_numbers))
            + block["text"][len(stripped_text) :]
        )
    return {"kind": "text", "text": merged_text, "sources": list(sources_by_key.values())}


def _build_citation_source(reference: Json) -> Json:
    url = reference.get("url") or reference.get("source") or ""
    title = reference.get("title") or reference.get("document_title") or url or "An attached document"
    return {"url": sanitize_text(url) if has_allowed_url_scheme(url) else "", "title": title}


def _build_non_text_part(block: Json) -> Json | None:
    block_type, content = block["type"], block.get("content")
    if block_type == "thinking":
        return {"kind": "thinking", "text": block["thinking"]} if block["thinking"].strip() else None
    if block_type == "server_tool_use":
        tool_input = block["input"]
        subject = str(tool_input.get("query") or tool_input.get("url") or tool_input.get("command") or "")
        return {
            "kind": "hosted",
            "title": HOSTED_TOOL_TITLES.get(block["name"], sanitize_text(block["name"])),
            "subject": subject,
            "detail": tool_input,
        }
    if block_type == "web_search_tool_result" and isinstance(content, list):
        return {
            "kind": "hosted",
            "title": f"Results: {len(content)}",
            "sources": list(map(_build_citation_source, content)),
        }
    if block_type.endswith("_tool_result") and isinstance(content, dict):
        result_fields = {
            name: value for name, value in content.items() if name != "type" and not name.startswith("encrypted")
        }
        return {
            "kind": "hosted",
            "title": "Result",
            "subject": str(content.get("error_code", "")),
            "detail": result_fields,
        }
    return None
