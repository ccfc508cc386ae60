"""Final checks before a call executes. Any exception that they raise prevents execution."""

from approvals.audit.chain import DamagedRecordError
from approvals.gate.auto_approval import recover_state_from_history
from approvals.gate.call_transitions import abort_call, mark_unknown, return_to_review
from approvals.gate.live_attempts import DEFERRED_RETRY_NOTE, has_live_attempt
from approvals.gate.preparation import get_granted_tool, is_preview_error_final
from approvals.gate.prepared_call_cache import PreparedCallCache
from approvals.gate.rule_enforcement import deny_call, reapply_rules
from approvals.gate.run_history import RunHistory
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call
from tools import Tool, ToolError
from tools.errors import InvalidArgumentsError


def authorize_execution(
    run_transaction: RunTransaction, call: Call, prepared_call_cache: PreparedCallCache, history: RunHistory
) -> Tool | None:
    """Return the tool of the approved `call` if the call may execute now.

    Otherwise finalize `call`, return it to review or mark it unknown, and return None.
    """
    try:
        tool = get_granted_tool(run_transaction, call.tool)
    except ToolError as error:
        abort_call(run_transaction, call, "failed", str(error))
        return None
    _revalidate_call(run_transaction, call, tool, prepared_call_cache)
    if call.status == "approved":
        if call.decider == "rule":
            recover_state_from_history(run_transaction.run, history)
        reapply_rules(run_transaction, call)
    if call.status != "approved":
        return None
    # This worker is alive even if it has not renewed its lease.
    if call.gated and (call.worker_id == run_transaction.run.worker_id or has_live_attempt(call)):
        mark_unknown(
            run_transaction, call, f"Attempt {call.attempts} was still running, with no result. {DEFERRED_RETRY_NOTE}"
        )
        return None
    if (call.gated or call.demands) and not history.has_recorded_approval(run_transaction, call):
        raise DamagedRecordError("No recorded decision names this call's digest.")
    return tool


def refresh_preview(run_transaction: RunTransaction, call: Call, prepared_call_cache: PreparedCallCache) -> None:
    """Recompute the preview of `call`, because earlier calls may have changed its effect."""
    try:
        tool = get_granted_tool(run_transaction, call.tool)
    except ToolError as error:
        # The tool may be available again before the decision, but a call without a preview cannot be reviewed.
        if call.preview_error and is_preview_error_final(run_transaction, call):
            abort_call(run_transaction, call, "failed", str(error))
        return
    _revalidate_call(run_transaction, call, tool, prepared_call_cache)


def _revalidate_call(
    run_transaction: RunTransaction, call: Call, tool: Tool, prepared_call_cache: PreparedCallCache
) -> None:
    """Prepare `call` again with `tool`, and return it to review if its tool, arguments or preview have changed."""
    is_gated = call.gated or run_transaction.policy.is_gated(tool)
    is_tool_changed = tool.fingerprint != call.tool_fingerprint or is_gated != call.gated
    if call.may_have_acted:
        # The earlier attempt may have changed the preview, so a retry does not compare previews.
        if is_tool_changed:
            mark_unknown(run_transaction, call, "An earlier attempt may have acted, and the tool has changed since.")
        return
    try:
        prepared_call = prepared_call_cache.get_or_prepare_call(run_transaction, call, tool)
    except InvalidArgumentsError as error:
        abort_call(
            run_transaction, call, "failed", f"The tool no longer accepts these arguments, so it did not run: {error}"
        )
        return
    if prepared_call.denial:
        deny_call(run_transaction, call, prepared_call.denial)
    elif prepared_call.preview_error and is_preview_error_final(run_transaction, call):
        abort_call(run_transaction, call, "failed", prepared_call.preview_error)
    elif prepared_call.digest != call.digest or is_tool_changed:
        call.gated = is_gated
        run_transaction.log_event("call.previewed", call, **prepared_call.apply_to_call(call))
        reason = (
            "The tool has changed since this was proposed."
            if is_tool_changed
            else "Its effect is no longer the one first shown."
        )
        if (is_gated or call.demands) and (call.status == "approved" or call.approvals):
            return_to_review(run_transaction, call, reason)
        elif call.status == "pending":
            call.note = call.note or reason
        reapply_rules(run_transaction, call)
