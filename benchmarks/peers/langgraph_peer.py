"""LangGraph peer: LangChain's agent with its human-in-the-loop middleware, checkpointed in PostgreSQL."""

import os
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.types import Command
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.peers.agent_loop import MODEL, TOOLS, pending_run_ids, spawn_task

peer_state: dict[str, Any] = {}


async def start_peer() -> None:
    connection_options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(os.environ["DATABASE_URL"], max_size=20, kwargs=connection_options, open=False)
    await pool.open()
    checkpointer = AsyncPostgresSaver(pool)
    await checkpointer.setup()
    peer_state["agent"] = create_agent(
        ChatAnthropic(model=MODEL, max_tokens=4096, streaming=True),
        list(TOOLS.values()),
        middleware=[HumanInTheLoopMiddleware({"pay": True})],
        checkpointer=checkpointer,
    )


async def invoke_agent(run_id: str, graph_input: object) -> None:
    config = {"configurable": {"thread_id": run_id}, "recursion_limit": 10_000}
    if "__interrupt__" in await peer_state["agent"].ainvoke(graph_input, config):
        pending_run_ids[run_id] = None


async def submit_run(run_id: str, prompt: str) -> None:
    spawn_task(invoke_agent(run_id, {"messages": [{"role": "user", "content": prompt}]}))


async def approve_run(run_id: str) -> None:
    spawn_task(invoke_agent(run_id, Command(resume={"decisions": [{"type": "approve"}]})))
