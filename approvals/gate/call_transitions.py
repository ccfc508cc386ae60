"""Call status transitions, shared by the actions and the agent loop."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.gate.auto_approval import record_attempted_calls
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call
from approvals.rules.evaluation import DEFAULT_REQUIREMENT
from tools.results import ResultContent, Unsuccessful

DEFAULT_EXPIRY_SECONDS = 7 * 24 * 3600
REMINDER_FRACTION = 0.75  # of the time from review to expiry


def send_to_review(run_transaction: RunTransaction, call: Call, note: str = "") -> None:
    """Make `call` pending with `note`. Keep its approvals and, if `call.may_have_acted` is set, its decider."""
    call.status, call.note, call.demands = "pending", note, call.demands or [DEFAULT_REQUIREMENT]
    if not call.may_have_acted:
        call.decider, call.decided_by, call.decided_at, call.comment = "", "", None, ""
    call.parked_at, run_transaction.run.reviewed = run_transaction.now, True
    schedule_expiry(run_transaction, call)
    run_transaction.log_event(
        "call.parked", call, demands=call.demands, rules=call.rules, note=note, expires_at=str(call.expires_at)
    )


def ask_submitter(run_transaction: RunTransaction, call: Call) -> None:
    call.status, call.is_question, call.parked_at = "pending", True, run_transaction.now
    schedule_expiry(run_transaction, call)
    run_transaction.log_event("call.asked", call)


def schedule_expiry(run_transaction: RunTransaction, call: Call, *, only_if_earlier: bool = False) -> None:
    expiry_seconds = [requirement["expires_after"] for requirement in call.demands if requirement["expires_after"]]
    timeout = timedelta(seconds=min(expiry_seconds, default=DEFAULT_EXPIRY_SECONDS))
    if not (only_if_earlier and call.expires_at and call.expires_at <= run_transaction.now + timeout):
        call.expires_at, call.due_at = run_transaction.now + timeout, run_transaction.now + timeout * REMINDER_FRACTION


def set_decider(run_transaction: RunTransaction, call: Call, decider: str, decider_names: Iterable[str]) -> None:
    call.decider, call.decided_by, call.decided_at = decider, ", ".join(decider_names), run_transaction.now


def return_to_review(run_transaction: RunTransaction, call: Call, reason: str) -> None:
    """Discard the approvals of `call` and send it to review with `reason` as its note."""
    call.approvals = []
    send_to_review(run_transaction, call, reason)


def return_later_calls_to_review(run_transaction: RunTransaction, call: Call, outcome_description: str) -> None:
    """Return the gated calls after `call` to review if they have approvals, which assumed that `call` succeeds."""
    if not call.gated:
        return
    for later_call in run_transaction.calls[call.position + 1 :]:
        if later_call.gated and (
            later_call.status == "approved" or (later_call.status == "pending" and later_call.approvals)
        ):
            return_to_review(
                run_transaction, later_call, f"An earlier call of this turn, {call.tool}, {outcome_description}."
            )


def finalize_call(
    run_transaction: RunTransaction,
    call: Call,
    status: str,
    result: ResultContent,
    *,
    actor: Actor = SYSTEM_ACTOR,
    **event_data: object,
) -> None:
    """Set the terminal `status` of `call` and the `result` that is sent to the model."""
    call.status, call.result, call.finished_at, call.due_at = status, result, run_transaction.now, None
    run_transaction.log_event(f"call.{status}", call, actor=actor, message=None, **event_data)


def record_tool_result(run_transaction: RunTransaction, call: Call, result: ResultContent, **event_data: Any) -> None:
    """Finalize `call` with the `result` that its tool returned: failed if `Unsuccessful`, else succeeded."""
    if not isinstance(result, Unsuccessful):
        finalize_call(run_transaction, call, "succeeded", result, **event_data)
        return
    call.may_have_acted = call.gated
    if call.gated:
        record_attempted_calls(run_transaction.run, [call])
    finalize_call(run_transaction, call, "failed", result, **event_data)
    return_later_calls_to_review(run_transaction, call, "failed")


def abort_call(
    run_transaction: RunTransaction,
    call: Call,
    status: str,
    reason: str,
    *,
    actor: Actor = SYSTEM_ACTOR,
    **event_data: object,
) -> None:
    """Finalize the unexecuted `call` with `status` and `reason`, or mark it unknown if `call.may_have_acted`."""
    if call.may_have_acted:
        mark_unknown(
            run_transaction, call, f"An earlier attempt may have acted, and it was not run again. {reason}", actor
        )
        return
    finalize_call(run_transaction, call, status, reason, actor=actor, **event_data)
    if not run_transaction.run.has_ended:
        return_later_calls_to_review(run_transaction, call, "failed" if status == "failed" else f"was {status}")


def mark_unknown(run_transaction: RunTransaction, call: Call, reason: str, actor: Actor = SYSTEM_ACTOR) -> None:
    call.status, call.note, call.may_have_acted, call.due_at = "unknown", reason, True, None
    run_transaction.run.reviewed = True
    run_transaction.log_event("call.unknown", call, actor=actor, attempt=call.attempts, why=reason)
