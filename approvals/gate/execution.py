"""Call execution: claims a call, runs its tool and records the outcome of the attempt."""

import logging
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from approvals.db.connections import acquire_connection
from approvals.gate.auto_approval import record_attempted_calls
from approvals.gate.call_transitions import abort_call, mark_unknown, record_tool_result, return_to_review
from approvals.gate.live_attempts import has_deferred_retry
from approvals.gate.preparation import build_tool_context
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.run_transitions import advance_run, enqueue_run
from approvals.models import Call
from tools import PreviewChanged, Tool, ToolContext, ToolError, registry, threads
from tools.results import ResultContent, Unsuccessful, build_result_content, truncate_text
from tools.secrets import describe_exception, redact_secrets

logger = logging.getLogger(__name__)
MAX_IDEMPOTENT_ATTEMPTS = 3
# The `(call ID, attempt number)` of each attempt whose tool is executing in this process.
executing_attempts: set[tuple[UUID, int]] = set()


class AttemptNotStartedError(Exception):
    """Raised if the claim is older than SAYSO_LEASE_SECONDS at tool start, as the call may already be unknown."""


@dataclass
class Attempt:
    call_id: UUID
    number: int
    is_gated: bool
    # True if an earlier attempt may have had its effect.
    may_have_acted_before: bool
    tool: Tool
    arguments: dict[str, Any]
    context: ToolContext
    claimed_at: datetime
    deadline: float = 0
    result_future: Future[ResultContent] | None = None
    monotonic_claimed_at: float = field(default_factory=time.monotonic)

    def start_execution(self) -> Future[ResultContent]:
        self.deadline = time.monotonic() + self.tool.deadline
        self.result_future = threads.run_in_thread(self._run_tool)
        return self.result_future

    def _run_tool(self) -> ResultContent:
        # The wall clock can be set back, and the monotonic clock stops while the machine is suspended.
        claim_ages = (timezone.now() - self.claimed_at).total_seconds(), time.monotonic() - self.monotonic_claimed_at
        if self.is_gated and max(claim_ages) > settings.SAYSO_LEASE_SECONDS:
            raise AttemptNotStartedError
        executing_attempts.add(attempt_key := (self.call_id, self.number))
        try:
            return build_result_content(self.tool.run(self.arguments, self.context))
        finally:
            executing_attempts.discard(attempt_key)


def claim_call(run_transaction: RunTransaction, call: Call, tool: Tool) -> Attempt:
    """Mark `call` as running and return its attempt. Start the attempt only after `run_transaction` commits."""
    call.status, call.attempts, call.worker_id = "running", call.attempts + 1, run_transaction.run.worker_id
    call.started_at, call.note = run_transaction.now, ""
    if call.gated or call.id not in run_transaction.modified_calls:
        run_transaction.log_event("call.started", call, attempt=call.attempts, digest=call.digest)
    context = build_tool_context(run_transaction, call.id, call.preview)
    return Attempt(
        call.id, call.attempts, call.gated, call.may_have_acted, tool, call.input, context, run_transaction.now
    )


def record_outcome(run_transaction: RunTransaction, attempt: Attempt, outcome: Future[ResultContent] | None) -> None:
    """Record the `outcome` of `attempt`; None means a timeout. Checks the attempt number, not the lease."""
    call = run_transaction.find_call(attempt.call_id)
    if call and call.status == "running" and call.attempts == attempt.number:
        run_transaction.run.takeovers = 0
        _finish_attempt(run_transaction, call, attempt, outcome)
    elif outcome and attempt.is_gated:
        _record_late_outcome(run_transaction, attempt, outcome)
    advance_run(run_transaction)


def handle_lost_result(run_transaction: RunTransaction, call: Call, reason: str) -> None:
    """Re-approve `call` if a retry is safe, else mark it unknown. `reason` says why it has no result."""
    tool = registry.get_local_tools().get(call.tool)
    is_idempotent = tool and tool.idempotent and tool.fingerprint == call.tool_fingerprint
    if call.gated and not (
        is_idempotent and call.attempts < MAX_IDEMPOTENT_ATTEMPTS and not run_transaction.run.has_ended
    ):
        logger.warning("run %s: the outcome of call %s is unknown: %s", call.run_id, call.id, reason)
        mark_unknown(run_transaction, call, reason)
    else:
        call.status, call.note, call.may_have_acted = "approved", reason, call.gated
        # The late result of a read is discarded, so nothing else would clear its worker.
        call.worker_id = call.worker_id if call.gated else None
        run_transaction.log_event("call.interrupted", call, attempt=call.attempts, why=reason)


def release_abandoned_claims(run_transaction: RunTransaction, worker_id: UUID) -> None:
    """Clear `worker_id`, which is this process, from the running calls whose tool is not executing.

    After an agent loop error they never get an outcome, and would count as live attempts until the worker exits.
    """
    for call in run_transaction.calls:
        is_own_claim = (call.status, call.worker_id) == ("running", worker_id)
        if is_own_claim and (call.id, call.attempts) not in executing_attempts:
            call.worker_id = None


def _finish_attempt(
    run_transaction: RunTransaction, call: Call, attempt: Attempt, outcome: Future[ResultContent] | None
) -> None:
    if outcome:
        call.worker_id = None
    error = outcome.exception() if outcome else None
    if outcome and not error:
        record_tool_result(run_transaction, call, outcome.result(), attempt=attempt.number)
        return
    error_message = (
        _format_attempt_error(error) if error else f"The tool did not finish within {attempt.tool.deadline:g} seconds."
    )
    if isinstance(error, AttemptNotStartedError):
        _release_claim(run_transaction, call, attempt)
    elif isinstance(error, PreviewChanged) and call.gated and not call.may_have_acted:
        return_to_review(run_transaction, call, error_message)
    elif isinstance(error, ToolError | PreviewChanged) or not call.gated:
        abort_call(run_transaction, call, "failed", error_message, attempt=attempt.number)
    else:
        handle_lost_result(run_transaction, call, error_message)
        if call.status == "approved" and run_transaction.run.status == "running":
            enqueue_run(run_transaction, run_transaction.now + timedelta(seconds=call.attempts))
    if run_transaction.run.has_ended and call.status == "pending":
        abort_call(run_transaction, call, "cancelled", f"This call did not run. {error_message}")


def _release_claim(run_transaction: RunTransaction, call: Call, attempt: Attempt) -> None:
    """Undo the claim of an `attempt` that never started, so that `call` is authorized again."""
    call.status = "pending" if call.status == "pending" else "approved"
    call.note, call.may_have_acted = _format_attempt_error(AttemptNotStartedError()), attempt.may_have_acted_before
    run_transaction.log_event("call.interrupted", call, attempt=attempt.number, why=call.note)
    if run_transaction.run.has_ended:
        abort_call(run_transaction, call, "cancelled", "This call did not run, as the run ended first.")


def _record_late_outcome(run_transaction: RunTransaction, attempt: Attempt, outcome: Future[ResultContent]) -> None:
    if not (call := run_transaction.find_call(attempt.call_id)):
        with acquire_connection():
            call = Call.objects.get(id=attempt.call_id)
    is_latest_attempt = call.attempts == attempt.number
    if is_latest_attempt and not call.worker_id:
        return  # Already recorded: the commit succeeded, but its acknowledgement was lost.
    error = outcome.exception()
    event_data: dict[str, Any] = {
        "attempt": attempt.number,
        "result": _format_attempt_error(error) if error else outcome.result(),
        "is_error": bool(error),
    }
    if is_latest_attempt and not call.is_terminal:
        call.worker_id = None
        if not error:
            record_tool_result(run_transaction, call, outcome.result(), attempt=attempt.number, late=True)
        elif isinstance(error, AttemptNotStartedError):
            _release_claim(run_transaction, call, attempt)
        elif isinstance(error, ToolError | PreviewChanged) and not attempt.may_have_acted_before:
            call.may_have_acted = False
            abort_call(run_transaction, call, "failed", _format_attempt_error(error), attempt=attempt.number, late=True)
        else:
            run_transaction.log_event("call.late_error", call, **event_data)
            if has_deferred_retry(call):
                handle_lost_result(run_transaction, call, _format_attempt_error(error))
            else:
                call.note = f"{call.note} Later it ended with: {_format_attempt_error(error)}"
        return
    if not error and isinstance(outcome.result(), Unsuccessful):
        record_attempted_calls(run_transaction.run, [call])
    outcome_description = "an error" if error else "success"
    warning_message = (
        f"Attempt {attempt.number} at {call.tool} reported {outcome_description} after Sayso had gone on without it."
    )
    logger.warning("run %s: %s", call.run_id, warning_message)
    run_transaction.run.flag = warning_message
    run_transaction.log_event("call.late_result", **event_data).call_id = call.id
    run_transaction.extra_writes["clear_worker_id"] = partial(
        Call.objects.filter(id=call.id, attempts=attempt.number).update, worker_id=None
    )


def _format_attempt_error(error: BaseException) -> str:
    if isinstance(error, AttemptNotStartedError):
        return "Its worker was held up and never started the tool."
    if isinstance(error, PreviewChanged):
        return "The effect changed just before the tool would have acted."
    return (
        truncate_text(redact_secrets(str(error)) if isinstance(error, ToolError) else describe_exception(error)).strip()
        or "The tool failed."
    )
