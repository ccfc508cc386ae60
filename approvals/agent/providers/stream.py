"""Accumulates the events of a Messages API stream into a response.

The SDK's accumulator is not used: it silently completes truncated JSON, so that 1500 can become 15, and it builds
a typed object for each event, which takes more CPU time than the rest of a turn.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tools.arguments import validate_json_limits
from tools.errors import InvalidArgumentsError

Json = dict[str, Any]


@dataclass
class ModelResponse:
    content: list[Json]
    stop_reason: str
    usage: Json = field(default_factory=dict)
    stop_details: Json | None = None
    container: str | None = None
    request_id: str | None = None
    # Maps the id of a tool_use block to the error from parsing its arguments.
    argument_errors: dict[str, str] = field(default_factory=dict)

    @property
    def tool_uses(self) -> list[Json]:
        return [block for block in self.content if block["type"] == "tool_use"]


class StreamAccumulator:
    def __init__(self, text_chunks: list[str]) -> None:
        self.text_chunks = text_chunks
        self.message: Json = {}
        self.blocks: dict[int, Json] = {}
        self.delta_chunks: dict[tuple[int, str], list[str]] = defaultdict(list)
        self.is_complete = False

    def add_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                self.blocks[event["index"]] = event["content_block"]
            case "message_start":
                self.message = event["message"]
                self.blocks = dict(enumerate(self.message["content"]))
            case "message_delta":
                # The counts are totals, not increments.
                token_counts = {name: value for name, value in (event.get("usage") or {}).items() if value is not None}
                self.message["usage"] = (self.message.get("usage") or {}) | token_counts
                self.message |= {name: value for name, value in event["delta"].items() if value is not None}
            case "message_stop":
                self.is_complete = bool(self.message.get("stop_reason"))

    def build_response(self, request_id: str | None) -> ModelResponse:
        argument_errors = {}
        for (index, field_name), chunks in self.delta_chunks.items():
            block, field_text = self.blocks[index], "".join(chunks)
            if field_name != "input":
                block[field_name] = (block.get(field_name) or "") + field_text
            elif field_text and (error_message := _parse_tool_input(block, field_text)):
                argument_errors[block["id"]] = error_message
        # The API can emit empty text blocks, but rejects them in a request.
        content = [block for block in self.blocks.values() if block["type"] != "text" or block["text"]]
        message, container_id = self.message, (self.message.get("container") or {}).get("id")
        usage, stop_details = message.get("usage") or {}, message.get("stop_details")
        return ModelResponse(
            _repair_surrogates(content),
            message["stop_reason"],
            usage,
            stop_details,
            container_id,
            request_id,
            argument_errors,
        )

    def _add_delta(self, index: int, delta: Json) -> None:
        match delta_type := delta["type"].removesuffix("_delta"):
            case "input_json":
                self.delta_chunks[index, "input"].append(delta["partial_json"])
            case "citations":
                self.blocks[index]["citations"] = [*(self.blocks[index].get("citations") or []), delta["citation"]]
            case "text" | "thinking" | "signature":
                self.delta_chunks[index, delta_type].append(delta[delta_type])
                if delta_type == "text":
                    self.text_chunks.append(delta[delta_type])


def _parse_tool_input(block: Json, input_json: str) -> str:
    """Parse `input_json` into `block["input"]` and return "". On failure, return the error message instead."""
    try:
        validate_json_limits(arguments := json.loads(input_json))
    except InvalidArgumentsError as error:
        return str(error)
    except ValueError, RecursionError:
        return "they are not valid JSON, or are nested too deeply"
    if not isinstance(arguments, dict):
        return "they must be an object"
    block["input"] = arguments
    return ""


def _repair_surrogates(content: list[Json]) -> list[Json]:
    """Return `content` with split surrogate pairs joined and lone surrogates, which the API rejects, replaced."""
    content_json = json.dumps(content, ensure_ascii=False)
    return (
        content
        if content_json.isascii()
        else json.loads(content_json.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    )
