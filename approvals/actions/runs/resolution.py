"""Actions that resolve an unknown call or answer an agent's question."""

from typing import Literal
from uuid import UUID

from approvals.actions.permissions import require_role
from approvals.actions.runs.decisions import approve_call, require_call_status, require_eligible_reviewer
from approvals.actions.validation import MAX_COMMENT_CHARACTERS, validate_text
from approvals.audit.actor import Actor
from approvals.gate.auto_approval import clear_rejected_calls, record_attempted_calls
from approvals.gate.call_transitions import finalize_call, return_later_calls_to_review, return_to_review
from approvals.gate.errors import ConflictError, NotAllowedError
from approvals.gate.live_attempts import has_live_attempt
from approvals.gate.rule_enforcement import reapply_rules
from approvals.gate.run_transaction import RunTransaction, run_in_transaction
from approvals.gate.run_transitions import advance_run
from approvals.models import Call, Person, Role
from tools.results import MAX_RESULT_CHARACTERS

ResolutionOutcome = Literal["happened", "did_not_happen", "run_again"]


def resolve_call(
    call_id: UUID, outcome: ResolutionOutcome, *, attempt: int | None = None, comment: str = "", actor: Actor
) -> Call:
    require_role(actor, Role.REVIEWER)
    comment = validate_text("comment", comment, MAX_COMMENT_CHARACTERS)
    comment_suffix = f" They added: {comment}" if comment else ""

    def apply_resolution(run_transaction: RunTransaction) -> Call:
        person, call = run_transaction.require_viewer(actor), require_call_status(run_transaction, call_id, "unknown")
        require_eligible_reviewer(run_transaction, call, person)
        if attempt not in (None, call.attempts):
            raise ConflictError(f"attempt={attempt} is a past attempt; the unknown attempt is {call.attempts}.")
        if outcome == "run_again" and run_transaction.run.has_ended:
            raise ConflictError(
                f"Cannot retry the {call.tool} call: its run has ended. Resolve the call as happened or not happened."
            )
        if outcome == "run_again" and has_live_attempt(call):
            raise ConflictError(
                f"Cannot retry the {call.tool} call: attempt {call.attempts} is still running on a live worker. "
                "Retry after that attempt has ended or its worker has stopped."
            )
        run_transaction.log_event(
            "call.resolved", call, actor=actor, outcome=outcome, attempt=call.attempts, comment=comment
        )
        if outcome == "happened":
            result_text = (
                f"The tool's own result was lost, but a person confirmed that this call took effect.{comment_suffix}"
            )
            finalize_call(run_transaction, call, "succeeded", result_text, actor=actor)
        elif outcome == "did_not_happen":
            result_text = f"This call was interrupted, and a person confirmed that it had no effect.{comment_suffix}"
            finalize_call(run_transaction, call, "failed", result_text, actor=actor)
            return_later_calls_to_review(run_transaction, call, "did not happen")
            # The attempt may yet have its effect, and the model is likely to repeat the call.
            if has_live_attempt(call):
                record_attempted_calls(run_transaction.run, [call])
        else:
            _approve_retry(run_transaction, call, person, actor, comment)
        advance_run(run_transaction)
        return call

    return run_in_transaction(apply_resolution, call_id=call_id)


def _approve_retry(run_transaction: RunTransaction, call: Call, person: Person, actor: Actor, comment: str) -> None:
    return_to_review(
        run_transaction, call, f"Attempt {call.attempts} may have acted. {actor.name} asked to run it again."
    )
    reapply_rules(run_transaction, call)
    if call.status != "pending":
        raise ConflictError(
            f"Cannot retry: a rule now denies the {call.tool} call. Resolve the call as happened or not happened."
        )
    approve_call(run_transaction, call, person, actor, comment)


def answer_question(call_id: UUID, answer: str, *, actor: Actor) -> Call:
    require_role(actor, Role.SUBMITTER)
    answer = validate_text("answer", answer, MAX_RESULT_CHARACTERS, required=True)

    def record_answer(run_transaction: RunTransaction) -> Call:
        if run_transaction.require_viewer(actor).pk != run_transaction.run.submitter_id:
            raise NotAllowedError(
                f"Only the submitter, {run_transaction.run.submitter_name}, can answer the run's questions."
            )
        if not (call := require_call_status(run_transaction, call_id, "pending")).is_question:
            raise ConflictError(f"The {call.tool} call is not a question: it requires a reviewer's decision.")
        run_transaction.log_event("call.answered", call, actor=actor, answer=answer)
        finalize_call(run_transaction, call, "succeeded", answer)
        run_transaction.run.turns_since_person = 0
        clear_rejected_calls(run_transaction.run)
        advance_run(run_transaction)
        return call

    return run_in_transaction(record_answer, call_id=call_id)
