"""A strict, scripted mock of the Anthropic Messages API that also records side effects.

Run it with `python -m tests.support.mock_api_app PORT` and point ANTHROPIC_BASE_URL at it.

The prompt contains the script: `SCRIPT:{"tag": "t1", "turns": [TURN, ...]}`. The model's
n-th response after that prompt is the n-th TURN, which is a string (a final answer) or an object:

    calls    [[tool name, input], ...]       text      text before the calls
    stop     a stop_reason                   thinking  true: start with a signed thinking block
    blocks   raw content blocks, sent first  latency   seconds before the response ends
    repeat   this turn N times               fail      errors for its first attempts: an HTTP
    usage    token counts to report                    status, "drop", "error", "hang" or "spend_cap"

GET /log?tag=T returns the requests and side effects of tag T; POST /effect records a side effect.
"""

import asyncio
import hashlib
import json
import sys
import time
from collections import Counter, defaultdict
from typing import Any

from aiohttp import web

from tests.support.mock_api_validation import (
    InvalidRequestError,
    compute_prefix_digest,
    compute_thinking_signature,
    validate_request,
)

Json = dict[str, Any]
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}

requests: dict[str, list[Json]] = defaultdict(list)
effects: dict[str, list[Json]] = defaultdict(list)
last_requests: dict[str, Json] = {}
last_prefixes: dict[str, tuple[int, str]] = {}
attempt_counts: Counter[tuple[str, int, int]] = Counter()
totals: Counter[str] = Counter()
violations: list[str] = []


def find_script(messages: list[Json]) -> tuple[Json, int]:
    """Return the latest script in `messages` and the index of the message that contains it."""
    for index in reversed(range(len(messages))):
        content = messages[index].get("content")
        if messages[index].get("role") != "user":
            continue
        texts = [content] if isinstance(content, str) else [block.get("text", "") for block in content]
        for text in reversed(texts):
            if "SCRIPT:" in text:
                return json.JSONDecoder().raw_decode(text.split("SCRIPT:", 1)[1])[0], index
    return {"tag": "unscripted", "turns": []}, 0


def select_turn(script: Json, turn_index: int) -> Json:
    for script_turn in script["turns"]:
        turn = {"text": script_turn} if isinstance(script_turn, str) else script_turn
        turn_index -= turn.get("repeat", 1)
        if turn_index < 0:
            return turn
    return {"text": "The script has ended."}


def build_message(body: Json, tag: str, turn: Json) -> Json:
    id_suffix = hashlib.sha256(f"{tag}/{len(body['messages'])}".encode()).hexdigest()[:20]
    content: list[Json] = []
    if turn.get("thinking"):
        thinking_text = "Working out which tool fits."
        signature = compute_thinking_signature(thinking_text, body, len(body["messages"]))
        content.append({"type": "thinking", "thinking": thinking_text, "signature": signature})
    content += turn.get("blocks", [])
    if turn.get("text"):
        content.append({"type": "text", "text": turn["text"]})
    for index, (name, arguments) in enumerate(turn.get("calls", [])):
        content.append(
            {
                "type": "tool_use",
                "id": f"toolu_{id_suffix}{index:03}",
                "name": name,
                "input": arguments,
                "caller": {"type": "direct"},
            }
        )
    return {
        "id": f"msg_{id_suffix}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": turn.get("stop", "tool_use" if turn.get("calls") else "end_turn"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": 1000,
            "output_tokens": 100,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            **turn.get("usage", {}),
        },
    }


def split_content_block(block: Json) -> tuple[Json, list[Json]]:
    """Split the content block `block` into its `content_block_start` form and its deltas."""

    def split_text(text: str) -> list[str]:
        chunk_size = max(24, len(text) // 8)
        return [text[offset : offset + chunk_size] for offset in range(0, len(text), chunk_size)]

    if block["type"] == "text":
        deltas = [{"type": "text_delta", "text": chunk} for chunk in split_text(block["text"])]
        deltas += [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or []]
        return {"type": "text", "text": ""}, deltas
    if block["type"] == "thinking":
        deltas = [
            {"type": "thinking_delta", "thinking": block["thinking"]},
            {"type": "signature_delta", "signature": block["signature"]},
        ]
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if block["type"] in ("tool_use", "server_tool_use"):
        chunks = ["", *split_text(json.dumps(block["input"]))]
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": chunk} for chunk in chunks]
    return block, []


def build_stream_events(message: Json) -> list[Json]:
    initial_message = {**message, "content": [], "stop_reason": None}
    initial_message["usage"] = {**message["usage"], "output_tokens": 1}
    events = [{"type": "message_start", "message": initial_message}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        initial_block, deltas = split_content_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": initial_block})
        events += [{"type": "content_block_delta", "index": index, "delta": block_delta} for block_delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    message_delta = {key: message.get(key) for key in ("stop_reason", "stop_sequence", "container")}
    events.append({"type": "message_delta", "delta": message_delta, "usage": message["usage"]})
    return [*events, {"type": "message_stop"}]


def encode_events(events: list[Json]) -> bytes:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def build_error_body(status: int, message: str) -> Json:
    return {"type": "error", "error": {"type": ERROR_TYPES[status], "message": message}}


def build_error_response(status: int, message: str) -> web.Response:
    headers = {"request-id": "req_standin"} | ({"retry-after": "1"} if status == 429 else {})
    return web.json_response(build_error_body(status, message), status=status, headers=headers)


def record_request(body: Json, tag: str, turn_index: int, failure: object) -> None:
    """Log the request `body` under `tag`, with its `turn_index` and injected `failure`.

    The entry also records whether the previous request is a prefix of `body`, which prompt caching requires.
    """
    prefix_length, previous_digest = last_prefixes.get(tag, (0, ""))
    is_prefix_unchanged = not prefix_length or compute_prefix_digest(body, prefix_length) == previous_digest
    last_prefixes[tag] = len(body["messages"]), compute_prefix_digest(body, len(body["messages"]))
    last_requests[tag] = body
    log_entry = {"at": time.time(), "turn": turn_index, "fault": failure, "prefix_kept": is_prefix_unchanged}
    requests[tag].append({**log_entry, "tool_choice": body.get("tool_choice"), "max_tokens": body["max_tokens"]})
    totals["requests"] += 1


async def create_message(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    script, script_index = find_script(body.get("messages", []))
    tag = script["tag"]
    try:
        validate_request(body)
    except InvalidRequestError as violation:
        violations.append(f"{tag}: {violation}")
        return build_error_response(400, str(violation))

    turn_index = sum(message["role"] == "assistant" for message in body["messages"][script_index:])
    turn = select_turn(script, turn_index)
    failures, attempt_index = turn.get("fail", []), attempt_counts[tag, script_index, turn_index]
    attempt_counts[tag, script_index, turn_index] += 1
    failure = failures[attempt_index] if attempt_index < len(failures) else None
    record_request(body, tag, turn_index, failure)
    if isinstance(failure, int):
        return build_error_response(failure, f"Scripted fault {failure}")

    if failure == "spend_cap":
        error_body = build_error_body(429, "You have reached your monthly limit.")
        error_body["error"]["details"] = {"error_code": "enforced_spend_limit_reached"}
        return web.json_response(error_body, status=429)

    message = build_message(body, tag, turn)
    latency_seconds = 3600 if failure == "hang" else turn.get("latency", script.get("latency", 0))
    if not body.get("stream"):
        await asyncio.sleep(latency_seconds)
        response = build_error_response(529, "Overloaded") if failure else web.json_response(message)
    else:
        events = build_stream_events(message)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(encode_events(events[:-3]))
        await asyncio.sleep(latency_seconds)
        if failure == "error":
            await response.write(encode_events([build_error_body(529, "Overloaded")]))
        elif failure != "drop":  # "drop" closes the stream cleanly, but before message_stop.
            await response.write(encode_events(events[-3:]))
    totals["answers"] += not failure and message["stop_reason"] == "end_turn"
    return response


async def record_side_effect(request: web.Request) -> web.Response:
    effect = await request.json()
    effects[effect["tag"]].append({**effect, "at": time.time()})
    totals["effects"] += 1
    await asyncio.sleep(effect.get("hold", 0))
    return web.json_response({"recorded": effect["tag"]})


async def get_request_log(request: web.Request) -> web.Response:
    tag = request.query["tag"]
    request_log = {"requests": requests[tag], "effects": effects[tag], "last": last_requests.get(tag)}
    return web.json_response(request_log)


async def get_request_totals(request: web.Request) -> web.Response:
    total_counts = {name: totals[name] for name in ("requests", "answers", "effects")}
    return web.json_response({**total_counts, "violations": violations})


def main() -> None:
    app = web.Application(client_max_size=32 * 2**20)
    app.add_routes(
        [
            web.post("/v1/messages", create_message),
            web.post("/effect", record_side_effect),
            web.get("/log", get_request_log),
            web.get("/totals", get_request_totals),
        ]
    )
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, backlog=2048)


if __name__ == "__main__":
    main()
