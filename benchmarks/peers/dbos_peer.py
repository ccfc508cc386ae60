"""DBOS peer: the SDK loop as a workflow on PostgreSQL."""

import os

from dbos import DBOS, SetWorkflowID

from benchmarks.peers.agent_loop import pending_run_ids, request_model_response, run_agent_loop, run_tool

DBOS(config={"name": "race", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})
model_step, tool_step = DBOS.step()(request_model_response), DBOS.step()(run_tool)


async def wait_for_approval() -> None:
    pending_run_ids[DBOS.workflow_id] = None
    await DBOS.recv_async(timeout_seconds=86400)


@DBOS.workflow()
async def run_agent_workflow(prompt: str) -> None:
    await run_agent_loop(prompt, model_step, tool_step, wait_for_approval)


async def start_peer() -> None:
    DBOS.launch()


async def submit_run(run_id: str, prompt: str) -> None:
    with SetWorkflowID(run_id):
        await DBOS.start_workflow_async(run_agent_workflow, prompt)


async def approve_run(run_id: str) -> None:
    await DBOS.send_async(run_id, "approve")
