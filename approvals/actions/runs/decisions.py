"""Actions that approve, reject or edit pending calls."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from uuid import UUID

from approvals.actions.permissions import require_role
from approvals.actions.validation import MAX_COMMENT_CHARACTERS, validate_text
from approvals.audit.actor import Actor
from approvals.gate.auto_approval import record_rejection
from approvals.gate.call_transitions import abort_call, return_later_calls_to_review, set_decider
from approvals.gate.errors import ActionError, ConflictError, InvalidInputError, NotAllowedError, NotFoundError
from approvals.gate.preparation import PreparedCall, get_granted_tool, is_preview_error_final, prepare_call
from approvals.gate.rule_enforcement import (
    WITHHELD_PREVIEW_ERROR,
    apply_rules_to_proposal,
    deny_call,
    drop_ineligible_approvals,
    has_required_approvals,
    reapply_rules,
    revoke_blocked_auto_approval,
)
from approvals.gate.run_transaction import RUN_NOT_FOUND_MESSAGE, RunTransaction, run_in_transaction
from approvals.gate.run_transitions import advance_run
from approvals.models import Call, Person, Role
from approvals.rules.evaluation import Approval, can_decide_call
from tools import ToolError
from tools.errors import InvalidArgumentsError

MAX_BATCH_SIZE = 1000


@dataclass(frozen=True)
class Decision:
    call_id: UUID
    verdict: Literal["approve", "reject"]
    # The digest of the call that the reviewer saw.
    digest: str
    comment: str = ""
    # Arguments to change before approving.
    edit: dict[str, Any] | None = None
    # Set if the reviewer only asked to preview `edit`. Without it, an edit that changes nothing approves the call.
    is_change_required: bool = False


def apply_decision(decision: Decision, *, actor: Actor) -> Call:
    """Apply `decision` and return the call, which stays pending if it needs more approvals or has a new preview."""
    require_role(actor, Role.REVIEWER)
    outcomes = run_in_transaction(partial(_apply_run_decisions, [decision], actor), call_id=decision.call_id)
    outcome = outcomes[decision.call_id]
    if isinstance(outcome, ActionError):
        raise outcome
    return outcome


def apply_decision_batch(decisions: Sequence[Decision], *, actor: Actor) -> dict[UUID, Call | ActionError]:
    """Apply `decisions` independently, and return the call or the error for each call id.

    Decisions on one run share a transaction, so a rejection does not discard an approval from the same batch.
    """
    require_role(actor, Role.REVIEWER)
    if len(decisions) > MAX_BATCH_SIZE:
        raise InvalidInputError({"": f"The batch has {len(decisions):,} decisions; the maximum is {MAX_BATCH_SIZE:,}."})
    if len({decision.call_id for decision in decisions}) < len(decisions):
        raise InvalidInputError({"": "The batch contains more than one decision for the same call ID."})
    run_ids_by_call = dict(
        Call.objects.filter(id__in=[decision.call_id for decision in decisions]).values_list("id", "run_id")
    )
    decisions_by_run = defaultdict(list)
    for decision in decisions:
        decisions_by_run[run_ids_by_call.get(decision.call_id)].append(decision)
    outcomes: dict[UUID, Call | ActionError] = {
        decision.call_id: NotFoundError(RUN_NOT_FOUND_MESSAGE) for decision in decisions_by_run.pop(None, [])
    }
    for run_id, run_decisions in decisions_by_run.items():
        try:
            outcomes |= run_in_transaction(partial(_apply_run_decisions, run_decisions, actor), run_id)
        except ActionError as error:
            outcomes |= {decision.call_id: error for decision in run_decisions}
    return outcomes


def require_call_status(run_transaction: RunTransaction, call_id: UUID, expected_status: str) -> Call:
    """Return the call `call_id`. Raise ConflictError, naming any decider, unless it has `expected_status`."""
    call = run_transaction.find_call(call_id) or Call.objects.get(id=call_id)
    if call.status == expected_status and call in run_transaction.calls:
        return call
    decision_verb = call.status if call.status in ("rejected", "denied") else "approved"
    decider_text = f"the rule “{call.decided_by}”" if call.decider == "rule" else call.decided_by
    decision_text = f" It was {decision_verb} by {decider_text}." if call.decided_by else ""
    raise ConflictError(f"The call's status is {call.status}, but must be {expected_status}.{decision_text}")


def require_eligible_reviewer(run_transaction: RunTransaction, call: Call, person: Person) -> None:
    if not can_decide_call(person, call.demands, run_transaction.run.submitter_id):
        raise NotAllowedError(
            f"{person} is not an eligible reviewer: the rules ask for somebody else to decide the call."
        )


def approve_call(run_transaction: RunTransaction, call: Call, person: Person, actor: Actor, comment: str) -> None:
    """Add the approval of `person`, and set `call` to approved if all its requirements are then met."""
    drop_ineligible_approvals(run_transaction, call)
    other_approvals = [approval for approval in call.approvals if approval["person"] != person.pk]
    call.approvals = [*other_approvals, Approval(person=person.pk, name=actor.name, at=run_transaction.now.isoformat())]
    call.comment = comment or call.comment
    if is_fully_approved := has_required_approvals(run_transaction, call):
        call.status, call.due_at = "approved", None
        set_decider(run_transaction, call, "person", (approval["name"] for approval in call.approvals))
    run_transaction.log_event(
        "call.approved" if is_fully_approved else "call.endorsed",
        call,
        actor=actor,
        digest=call.digest,
        comment=comment,
    )


def _apply_run_decisions(
    decisions: Sequence[Decision], actor: Actor, run_transaction: RunTransaction
) -> dict[UUID, Call | ActionError]:
    person, outcomes = run_transaction.require_viewer(actor), {}
    # IDs ascend in proposal order, so a rejection returns to review only calls approved before this batch.
    for decision in sorted(decisions, key=lambda decision: decision.call_id):
        try:
            outcomes[decision.call_id] = _apply_call_decision(run_transaction, decision, person, actor)
        except ActionError as error:
            outcomes[decision.call_id] = error  # type: ignore[assignment]
    advance_run(run_transaction)
    return dict(outcomes)


def _apply_call_decision(run_transaction: RunTransaction, decision: Decision, person: Person, actor: Actor) -> Call:
    comment = validate_text("comment", decision.comment, MAX_COMMENT_CHARACTERS)
    call = require_call_status(run_transaction, decision.call_id, "pending")
    if call.is_question:
        raise ConflictError(f"The {call.tool} call is a question: it requires the submitter's answer, not a decision.")
    if call.expires_at and call.expires_at <= run_transaction.now:
        raise ConflictError(f"The {call.tool} call has expired (at {call.expires_at:%Y-%m-%d %H:%M %Z}).")
    if decision.digest != call.digest:
        raise ConflictError(
            f"The {call.tool} call has changed, so the decision's digest is outdated. Review the call again."
        )
    reapply_rules(run_transaction, call)
    require_call_status(run_transaction, call.id, "pending")
    require_eligible_reviewer(run_transaction, call, person)
    if decision.verdict == "reject":
        reject_call(run_transaction, call, actor, comment)
    elif (
        decision.edit
        and (prepared_call := _prepare_edited_call(run_transaction, call, decision.edit)).input_json != call.input_json
    ):
        _apply_edit(run_transaction, call, prepared_call, person, actor, comment)
    elif decision.is_change_required:
        raise InvalidInputError(
            {"": "After validation, the edited arguments mean the same as before. Change one or cancel the edit."}
        )
    # A group change can satisfy the requirements; an existing approver must then approve again to complete them.
    elif any(approval["person"] == person.pk for approval in call.approvals) and not has_required_approvals(
        run_transaction, call
    ):
        raise ConflictError(f"{person} has already approved the {call.tool} call, which needs somebody else as well.")
    else:
        approve_call(run_transaction, call, person, actor, comment)
    return call


def reject_call(run_transaction: RunTransaction, call: Call, actor: Actor, comment: str) -> None:
    # Rejecting a retry must not overwrite who approved the attempt that may have had its effect.
    if not call.may_have_acted:
        call.comment = comment
        set_decider(run_transaction, call, "person", [actor.name])
    record_rejection(run_transaction.run, call, comment)
    comment_suffix = f" Their reason: {comment}" if comment else ""
    rejection_message = f"A reviewer rejected this call, so it did not run.{comment_suffix}"
    abort_call(run_transaction, call, "rejected", rejection_message, actor=actor, digest=call.digest, comment=comment)
    for other_call in run_transaction.calls:
        revoke_blocked_auto_approval(run_transaction, other_call)


def _prepare_edited_call(run_transaction: RunTransaction, call: Call, edit: dict[str, Any]) -> PreparedCall:
    if call.may_have_acted:
        raise InvalidInputError(
            {"": f"Cannot edit the arguments of the {call.tool} call: an earlier attempt may have taken effect."}
        )
    try:
        prepared_call = prepare_call(
            run_transaction, call.id, get_granted_tool(run_transaction, call.tool), call.input | edit
        )
    except InvalidArgumentsError as error:
        raise InvalidInputError(error.problems) from None
    except ToolError as error:
        raise InvalidInputError({"": str(error)}) from None
    # A mistyped edit must not end the call.
    if prepared_call.is_denied_by_preview_error:
        raise InvalidInputError({"": WITHHELD_PREVIEW_ERROR})
    if prepared_call.preview_error and is_preview_error_final(run_transaction, call):
        raise InvalidInputError({"": prepared_call.preview_error})
    return prepared_call


def _apply_edit(
    run_transaction: RunTransaction, call: Call, prepared_call: PreparedCall, person: Person, actor: Actor, comment: str
) -> None:
    previous_digest, call.original_json = call.digest, call.original_json or call.input_json
    call.gated = call.gated or run_transaction.policy.is_gated(prepared_call.tool)
    run_transaction.log_event(
        "call.edited",
        call,
        actor=actor,
        **prepared_call.apply_to_call(call),
        digest_before=previous_digest,
        comment=comment,
    )
    return_later_calls_to_review(run_transaction, call, "was edited")
    if prepared_call.denial:
        deny_call(run_transaction, call, prepared_call.denial)
        return
    apply_rules_to_proposal(run_transaction, call, is_edited=True)
    can_approve = can_decide_call(person, call.demands, run_transaction.run.submitter_id)
    if call.status == "pending" and can_approve and not prepared_call.tool.has_preview:
        approve_call(run_transaction, call, person, actor, comment)
