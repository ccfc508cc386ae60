"""Converts a response's tool_use blocks to calls: validates, previews and evaluates each against the rules."""

from typing import Any
from uuid import UUID, uuid7

from approvals.agent.providers.stream import ModelResponse
from approvals.audit.actor import MODEL_ACTOR
from approvals.gate.call_transitions import finalize_call
from approvals.gate.preparation import PreparedCall, get_granted_tool, is_preview_error_final
from approvals.gate.prepared_call_cache import PreparedCallCache
from approvals.gate.rule_enforcement import apply_rules_to_proposal, deny_call
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.setups import load_setup
from approvals.models import Call
from tools import ToolError
from tools.errors import InvalidArgumentsError
from tools.results import sanitize_text, truncate_text


def generate_call_ids(response: ModelResponse) -> list[UUID]:
    # Sorted, because uuid7() is not monotonic across threads.
    return sorted(uuid7() for _ in response.tool_uses)


def propose_calls(
    run_transaction: RunTransaction,
    response: ModelResponse,
    call_ids: list[UUID],
    prepared_call_cache: PreparedCallCache,
) -> None:
    run = run_transaction.run
    # Set after a restore, because the rules cannot account for calls executed since the backup.
    review_reason = run.memory.get("distrust", "")
    for position, (tool_use, call_id) in enumerate(zip(response.tool_uses, call_ids, strict=True)):
        call = Call(id=call_id, created_at=run_transaction.now, run_id=run.id, turn=run.turn, position=position)
        call.tool_use_id, call.tool = sanitize_text(tool_use["id"]), sanitize_text(tool_use["name"])[:200]
        call.agent_name, call.submitter_id, call.input = run.agent_name, run.submitter_id, tool_use["input"]
        run_transaction.calls.append(call)
        prepared_call, error_message = _record_proposal(
            run_transaction, call, tool_use["input"], response.argument_errors.get(tool_use["id"]), prepared_call_cache
        )
        if error_message:
            finalize_call(run_transaction, call, "failed", truncate_text(error_message))
        elif prepared_call and prepared_call.denial:
            deny_call(run_transaction, call, prepared_call.denial)
        elif (rejection_reason := run.memory.get("rejected", {}).get(call.likeness)) is not None:
            rejection_message = "A reviewer has already rejected this very call in this run, so it did not run."
            finalize_call(
                run_transaction,
                call,
                "rejected",
                rejection_message + (f" Their reason: {rejection_reason}" if rejection_reason else ""),
                repeat=True,
            )
        else:
            apply_rules_to_proposal(run_transaction, call, review_reason=review_reason)
        if call.gated and call.is_terminal:
            review_reason = review_reason or f"An earlier call of this turn, {call.tool}, did not run."


def _record_proposal(
    run_transaction: RunTransaction,
    call: Call,
    raw_arguments: dict[str, Any],
    parse_error: str | None,
    prepared_call_cache: PreparedCallCache,
) -> tuple[PreparedCall | None, str]:
    """Prepare `call` and log `call.proposed`. Return the prepared call, if any, and the model's error message or ""."""
    prepared_call = None
    event_data, tool_schemas = {"input": raw_arguments}, load_setup(run_transaction.run.setup_digest)["schemas"]
    try:
        if call.tool not in tool_schemas:
            raise ToolError(f"There is no tool called {call.tool}. The tools are: {', '.join(tool_schemas) or 'none'}.")
        tool = get_granted_tool(run_transaction, call.tool)
        call.gated = run_transaction.policy.is_gated(tool)
        if parse_error:
            raise InvalidArgumentsError({"": parse_error})
        prepared_call = prepared_call_cache.get_or_prepare_call(run_transaction, call, tool)
        event_data = prepared_call.apply_to_call(call)
        error_message = (
            prepared_call.preview_error
            if prepared_call.preview_error and is_preview_error_final(run_transaction, call)
            else ""
        )
    except InvalidArgumentsError as error:
        error_message = f"These arguments do not fit {call.tool}, so it did not run. Correct this: {error}"
    except ToolError as error:
        error_message = str(error)
    run_transaction.log_event("call.proposed", call, actor=MODEL_ACTOR, tool=call.tool, gated=call.gated, **event_data)
    return prepared_call, error_message
