"""Baseline peer: the SDK loop in memory, without persistence."""

import asyncio

from benchmarks.peers.agent_loop import pending_run_ids, request_model_response, run_agent_loop, run_tool, spawn_task

approval_events: dict[str, asyncio.Event] = {}


async def start_peer() -> None:
    """Do nothing, because this peer requires no initialization."""


async def submit_run(run_id: str, prompt: str) -> None:
    async def wait_for_approval() -> None:
        approval_events[run_id], pending_run_ids[run_id] = asyncio.Event(), None
        await approval_events[run_id].wait()

    spawn_task(run_agent_loop(prompt, request_model_response, run_tool, wait_for_approval))


async def approve_run(run_id: str) -> None:
    approval_events.pop(run_id).set()
