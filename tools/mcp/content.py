"""Conversion of an MCP tool result to content blocks."""

import base64
import json
import time
from collections.abc import Callable

from tools.arguments import Json
from tools.errors import ToolError
from tools.files.media import build_media_block
from tools.results import Blocks

# Decoding counts towards the deadline of the call, whose result would be lost if it passed.
MEDIA_TIMEOUT_SECONDS = 10


def build_result_blocks(result: Json, redact_secrets: Callable[[str], str]) -> Blocks:
    deadline = time.monotonic() + MEDIA_TIMEOUT_SECONDS
    converted_items = [_convert_content_item(item, deadline) for item in result.get("content", [])]
    # A server should repeat `structuredContent` as text, but is not required to.
    if "structuredContent" in result and not any(
        converted_item and isinstance(converted_item, str) for converted_item in converted_items
    ):
        converted_items.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    return Blocks(
        {"type": "text", "text": redact_secrets(converted_item)} if isinstance(converted_item, str) else converted_item
        for converted_item in converted_items
    )


def _convert_content_item(item: Json, deadline: float) -> str | Json:
    match item:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": data}:
            return _convert_media_item("The image", data, item, deadline)
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"{uri}:\n{text}"
        case {"type": "resource", "resource": {"uri": uri, "blob": data} as resource}:
            return _convert_media_item(uri, data, resource, deadline)
        case {"type": "resource_link", "uri": uri}:
            return f"[Link to {item.get('name', 'a resource')}: {uri}] {item.get('description', '')}".strip()
    return f"[Left out: {item.get('type')} content, which the model cannot read.]"


def _convert_media_item(name: str, base64_data: str, item: Json, deadline: float) -> str | Json:
    """Return a media block for `base64_data`, or a text note if the API would reject it.

    The call has already executed, so an invalid file must not fail it.
    """
    if time.monotonic() > deadline:
        return f"[Left out: {name}, because the result's earlier files took {MEDIA_TIMEOUT_SECONDS} seconds to read.]"
    try:
        block = build_media_block(name, base64.b64decode(base64_data))
    except ValueError:
        return f"[Left out: {name} is not valid base64.]"
    except ToolError as error:
        return f"[Left out: {error}]"
    return block or f"[Left out: {name} ({item.get('mimeType', 'no type')}) is not a file that the model can read.]"
