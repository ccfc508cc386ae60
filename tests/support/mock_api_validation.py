"""Request validation for the mock API: the Messages API rules that an agent loop can violate."""

import hashlib
import json
import re
from typing import Any

Json = dict[str, Any]
TOOL_NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")
NO_FORCED_TOOL_MODEL_PATTERN = re.compile(r"claude-((opus|sonnet)-5-[56]|(fable|mythos)-5-2)")
BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input", "caller", "toolset_name"},
    "tool_result": {"tool_use_id", "content", "is_error", "status", "toolset_name"},
}


class InvalidRequestError(Exception):
    """A request that the real API rejects with HTTP 400."""


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise InvalidRequestError(message)


def get_content_blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def normalize_block(block: Json) -> list[Any]:
    """Return the sorted fields of `block` that are visible to the model."""
    visible_fields = {
        name: value for name, value in block.items() if value is not None and name not in ("cache_control", "caller")
    }
    return sorted(visible_fields.items())


def compute_prefix_digest(body: Json, length: int, sort_keys: bool = False) -> str:
    """Return a digest of the tools, the system prompt and the first `length` messages of `body`.

    Set `sort_keys` for signatures: key order in an input or a schema affects only the prompt cache.
    """
    system_blocks = get_content_blocks({"content": body.get("system") or []})
    block_lists = [body.get("tools", []), system_blocks, *map(get_content_blocks, body["messages"][:length])]
    serialized_json = json.dumps(
        [[normalize_block(block) for block in blocks] for blocks in block_lists], sort_keys=sort_keys
    )
    return hashlib.sha256(serialized_json.encode()).hexdigest()


def compute_thinking_signature(thinking_text: str, body: Json, length: int) -> str:
    return (
        "standin:"
        + hashlib.sha256((thinking_text + compute_prefix_digest(body, length, sort_keys=True)).encode()).hexdigest()
    )


def validate_tools(body: Json) -> None:
    tools = body.get("tools", [])
    tool_names = [tool["name"] for tool in tools if "name" in tool]
    require_condition(len(tool_names) == len(set(tool_names)), "tools: tool names must be unique")
    for index, tool in enumerate(tools):
        if tool.get("type") not in (None, "custom"):
            continue
        schema = tool.get("input_schema", {})
        require_condition(TOOL_NAME_PATTERN.fullmatch(tool["name"]), f"tools.{index}.name: does not match the pattern")
        require_condition(schema.get("type") == "object", f"tools.{index}.input_schema.type: must be 'object'")
        require_condition(
            not schema.keys() & {"oneOf", "anyOf", "allOf"},
            f"tools.{index}.input_schema: oneOf, allOf and anyOf are not supported at the top level",
        )
    tool_choice = body.get("tool_choice") or {}
    require_condition(
        tool_choice.get("type") != "tool" or tool_choice["name"] in tool_names, "tool_choice.name: not defined in tools"
    )
    is_forced = tool_choice.get("type") in ("any", "tool")
    require_condition(
        not (is_forced and NO_FORCED_TOOL_MODEL_PATTERN.match(body["model"])),
        "tool_choice: the model does not support forced tool use",
    )


def validate_block(block: Json, field_path: str) -> None:
    if block["type"] in BLOCK_FIELDS:
        extra_fields = block.keys() - BLOCK_FIELDS[block["type"]] - {"type", "cache_control"}
        require_condition(not extra_fields, f"{field_path}: extra inputs are not permitted: {sorted(extra_fields)}")
    if block["type"] == "text":
        require_condition(block["text"], f"{field_path}: text content blocks must be non-empty")
    if block["type"] == "thinking":
        require_condition(block.get("signature"), f"{field_path}.signature: field required")
    if block["type"] == "tool_use":
        require_condition(isinstance(block["input"], dict), f"{field_path}.input: must be an object")
        require_condition(isinstance(block.get("caller", {}), dict), f"{field_path}.caller: must be an object")
    if block["type"] == "tool_result":
        content = block.get("content", "")
        require_condition(isinstance(content, str | list), f"{field_path}.content: must be a string or a list")
        require_condition(
            content or not block.get("is_error"), f"{field_path}: content is required if is_error is true"
        )
        for nested_block in content if isinstance(content, list) else []:
            validate_block(nested_block, f"{field_path}.content")


def validate_messages(body: Json) -> None:
    messages = body["messages"]
    require_condition(messages and messages[0]["role"] == "user", "messages: must start with a user message")
    open_call_ids: list[str] = []
    server_call_ids: set[str] = set()
    for index, message in enumerate(messages):
        field_path, blocks = f"messages.{index}", get_content_blocks(message)
        require_condition(message.keys() == {"role", "content"}, f"{field_path}: extra inputs are not permitted")
        require_condition(blocks, f"{field_path}: content must not be empty")
        for block_index, block in enumerate(blocks):
            validate_block(block, f"{field_path}.content.{block_index}")
            if block["type"] == "thinking" and block["signature"].startswith("standin:"):
                require_condition(
                    block["signature"] == compute_thinking_signature(block["thinking"], body, index),
                    f"{field_path}: the thinking block or its prefix was modified",
                )
        result_ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require_condition(
            sorted(result_ids) == sorted(open_call_ids),
            f"{field_path}: each tool_use needs exactly one tool_result in the next message: "
            f"expected {open_call_ids}, found {result_ids}",
        )
        require_condition(
            all(block["type"] == "tool_result" for block in blocks[: len(result_ids)]),
            f"{field_path}: tool_result blocks must come first",
        )
        require_condition(
            message["role"] == "assistant" or not server_call_ids or len(result_ids) == len(blocks),
            f"{field_path}: server tool calls {sorted(server_call_ids)} have no result: send tool results only",
        )
        open_call_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        server_call_ids |= {block["id"] for block in blocks if block["type"] == "server_tool_use"}
        server_call_ids -= {block.get("tool_use_id") for block in blocks}
    require_condition(not open_call_ids, f"messages: tool_use ids without tool_result blocks: {open_call_ids}")
    is_paused_turn = any(block["type"] == "server_tool_use" for block in get_content_blocks(messages[-1]))
    require_condition(messages[-1]["role"] != "assistant" or is_paused_turn, "messages: must end with a user message")


def validate_request(body: Json) -> None:
    for field_name in ("model", "max_tokens", "messages"):
        require_condition(field_name in body, f"{field_name}: field required")
    require_condition(not body.keys() & {"temperature", "top_p", "top_k"}, "sampling parameters are not accepted")
    serialized_json = json.dumps(body, ensure_ascii=False)
    require_condition(not re.search("[\ud800-\udfff]", serialized_json), "the body is not valid JSON: lone surrogate")
    require_condition(serialized_json.count('"cache_control": {') <= 4, "at most 4 cache_control breakpoints")
    validate_tools(body)
    validate_messages(body)
