"""Code shared by the peers: the tools, the streaming model request and the ids of runs that wait for approval."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import anthropic

from tests.support.side_effects import generate_text, record_side_effect

Json = dict[str, Any]
MODEL = "claude-opus-4-8"
pending_run_ids: dict[str, None] = {}
background_tasks: set[asyncio.Task[Any]] = set()
client = anthropic.AsyncAnthropic()


def lookup(size: int = 200, seed: int = 0) -> str:
    """Fetch a record."""
    return generate_text(size, seed)


def pay(tag: str, amount: int = 1, hold: float = 0) -> str:
    """Send a payment."""
    return record_side_effect(tag, amount=amount, hold=hold)


TOOLS = {"lookup": lookup, "pay": pay}
TOOL_SCHEMAS = [anthropic.beta_tool(function).to_dict() for function in TOOLS.values()]


def spawn_task(coroutine: Coroutine[Any, Any, Any]) -> None:
    task = asyncio.create_task(coroutine)
    background_tasks.add(task)
    task.add_done_callback(background_tasks.discard)


async def request_model_response(messages: list[Json]) -> list[Json]:
    async with client.messages.stream(model=MODEL, max_tokens=4096, tools=TOOL_SCHEMAS, messages=messages) as stream:
        response = await stream.get_final_message()
    return [block.model_dump(exclude_none=True) for block in response.content]


async def run_tool(call: Json) -> str:
    return await asyncio.to_thread(TOOLS[call["name"]], **call["input"])


async def run_agent_loop(
    prompt: str,
    request_response: Callable[[list[Json]], Awaitable[list[Json]]],
    execute_tool: Callable[[Json], Awaitable[str]],
    wait_for_approval: Callable[[], Awaitable[Any]],
) -> None:
    messages: list[Json] = [{"role": "user", "content": prompt}]
    while True:
        content_blocks = await request_response(messages)
        tool_results = []
        for call in (block for block in content_blocks if block["type"] == "tool_use"):
            if call["name"] == "pay":
                await wait_for_approval()
            tool_results.append({"type": "tool_result", "tool_use_id": call["id"], "content": await execute_tool(call)})
        if not tool_results:
            return
        messages += [{"role": "assistant", "content": content_blocks}, {"role": "user", "content": tool_results}]
