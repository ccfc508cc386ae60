"""Run status transitions, shared by the actions and the agent loop."""

import json
from datetime import datetime
from typing import Any

from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.gate.call_transitions import abort_call
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call
from tools.results import sanitize_text, truncate_text


def enqueue_run(run_transaction: RunTransaction, due_at: datetime | None) -> None:
    run_transaction.run.status, run_transaction.run.worker_id, run_transaction.run.due_at = "queued", None, due_at


def find_first_open_call(run_transaction: RunTransaction) -> Call | None:
    return next((call for call in run_transaction.calls if not call.is_terminal), None)


def advance_run(run_transaction: RunTransaction) -> None:
    """Enqueue the run of `run_transaction`, or close its turn, after a change outside the agent loop.

    A run with status `running` is left unchanged, because its worker detects the change.
    """
    run, first_open_call = run_transaction.run, find_first_open_call(run_transaction)
    if run.has_ended:
        close_turn(run_transaction)
    elif run.status == "queued" and not run.due_at:
        enqueue_run(run_transaction, run_transaction.now)  # The call that the pause blocked may no longer be next.
    # A preview error becomes final once its call is the first open call.
    elif run.status == "waiting" and (
        not first_open_call or first_open_call.status == "approved" or first_open_call.preview_error
    ):
        enqueue_run(run_transaction, run_transaction.now)


def end_run(run_transaction: RunTransaction, status: str, reason: str = "", *, actor: Actor = SYSTEM_ACTOR) -> None:
    """End the run with `status` and `reason`, and cancel its open calls. Unknown and running gated calls stay open."""
    run = run_transaction.run
    run.status, run.reason, run.ended_at = status, sanitize_text(reason), run_transaction.now
    run.worker_id, run.due_at, run.takeovers = None, None, 0
    for call in run_transaction.calls:
        if call.status in ("pending", "approved") or (call.status == "running" and not call.gated):
            abort_call(
                run_transaction, call, "cancelled", f"This call did not run, as the run ended first. {run.reason}"
            )
    close_turn(run_transaction)
    run_transaction.log_event(f"run.{status}", actor=actor, reason=run.reason)


def close_turn(run_transaction: RunTransaction) -> None:
    """Append the results of `run_transaction.calls` to the transcript as one message, if all of them are terminal."""
    if run_transaction.run.turn_open and all(call.is_terminal for call in run_transaction.calls):
        run_transaction.run.turn_open = False
        result_blocks = [_build_tool_result_block(call) for call in run_transaction.calls]
        run_transaction.log_event(
            "run.results", message={"role": "user", "content": result_blocks}, turn=run_transaction.run.turn
        )


def _build_tool_result_block(call: Call) -> dict[str, Any]:
    result_content = call.result
    if call.original_json:
        arguments_json = truncate_text(json.dumps(call.input, ensure_ascii=False))
        edit_block = {"type": "text", "text": f"A reviewer changed this call's arguments to: {arguments_json}"}
        result_content = [
            edit_block,
            *([{"type": "text", "text": result_content}] if isinstance(result_content, str) else result_content),
        ]
    result_block = {"type": "tool_result", "tool_use_id": call.tool_use_id, "content": result_content}
    return result_block if call.status == "succeeded" else result_block | {"is_error": True}
