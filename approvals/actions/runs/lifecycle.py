"""Actions that cancel a run, continue an ended run, or resume auto-approval in a run."""

from collections.abc import Sequence
from uuid import UUID

from approvals.actions.permissions import require_role
from approvals.actions.runs.submission import require_agent_access, require_run_capacity
from approvals.actions.runs.user_messages import Attachment, UserMessage
from approvals.audit.actor import Actor
from approvals.gate.auto_approval import clear_rejected_calls, clear_suspension, list_suspending_requirements
from approvals.gate.errors import ConflictError, NotAllowedError
from approvals.gate.run_transaction import RunTransaction, run_in_transaction
from approvals.gate.run_transitions import end_run, enqueue_run, find_first_open_call
from approvals.models import Person, Role, Run
from approvals.rules.evaluation import can_decide_call


def can_cancel_run(run: Run, person: Person) -> bool:
    return can_continue_run(run, person) or (run.is_visible_to(person) and person.has_role(Role.REVIEWER, Role.ADMIN))


def can_continue_run(run: Run, person: Person) -> bool:
    """Return True if `person` submitted `run` and still has the submitter role.

    No other person may add a message, because `exclude_submitter` must exclude the person who requested the call.
    """
    return run.submitter_id == person.pk and person.has_role(Role.SUBMITTER)


def can_resume_auto_approval(run: Run, person: Person) -> bool:
    """Return True if `person` could have decided a call whose rejection suspends auto-approval in `run`."""
    return any(
        can_decide_call(person, requirements, run.submitter_id) for requirements in list_suspending_requirements(run)
    )


def cancel_run(run_id: UUID, *, actor: Actor) -> Run:
    def apply_cancellation(run_transaction: RunTransaction) -> Run:
        if not can_cancel_run(run_transaction.run, run_transaction.require_viewer(actor)):
            raise NotAllowedError(f"Only the submitter, a reviewer or an admin can cancel run {run_id}.")
        if not run_transaction.run.has_ended:
            end_run(run_transaction, "cancelled", f"{actor.name} cancelled the run.", actor=actor)
        elif run_transaction.run.status != "cancelled":
            raise ConflictError(f"Run {run_id} has already ended with status {run_transaction.run.status}.")
        return run_transaction.run

    return run_in_transaction(apply_cancellation, run_id)


def submit_follow_up(run_id: UUID, prompt: str, attachments: Sequence[Attachment] = (), *, actor: Actor) -> Run:
    user_message = UserMessage(prompt, attachments)

    def append_follow_up(run_transaction: RunTransaction) -> Run:
        _reopen_run(run_transaction, actor)
        user_message.require_transcript_capacity(run_id)
        _close_server_tool_calls(run_transaction)
        user_message.save_attachments(run_transaction.run.workspace)
        run_transaction.run.turns_since_person = 0
        clear_rejected_calls(run_transaction.run)
        run_transaction.log_event(
            "run.followed_up", actor=actor, message=user_message.message, attachments=user_message.saved_attachments
        )
        return run_transaction.run

    with user_message.discard_attachments_on_error(Run(id=run_id).workspace):
        return run_in_transaction(append_follow_up, run_id)


def renew_run_budget(run_id: UUID, *, actor: Actor) -> Run:
    """Reopen the run `run_id`, which stopped at its budget, with a new budget of the same amount."""

    def apply_budget_renewal(run_transaction: RunTransaction) -> Run:
        is_over_budget = run_transaction.run.memory.get("over_budget")
        _reopen_run(run_transaction, actor)
        if not is_over_budget:
            raise ConflictError(f"Cannot renew the budget: run {run_id} did not stop at its budget.")
        return run_transaction.run

    return run_in_transaction(apply_budget_renewal, run_id)


def resume_auto_approval(run_id: UUID, *, actor: Actor) -> Run:
    """Clear the rejections in the run `run_id` of the calls that `actor` could have decided.

    Once none remains, allow rules auto-approve new proposals. Pending calls stay pending.
    """
    require_role(actor, Role.REVIEWER)

    def apply_resumption(run_transaction: RunTransaction) -> Run:
        run, person = run_transaction.run, run_transaction.require_viewer(actor)
        if not list_suspending_requirements(run):
            raise ConflictError(f"Cannot resume auto-approval: it is not suspended in run {run_id}.")
        if not can_resume_auto_approval(run, person):
            raise NotAllowedError(
                f"Only a reviewer who could have decided the rejected calls can resume auto-approval in run {run_id}."
            )
        clear_suspension(run, person)
        event_kind = "run.suspension_reduced" if list_suspending_requirements(run) else "run.auto_approval_resumed"
        run_transaction.log_event(event_kind, actor=actor)
        return run

    return run_in_transaction(apply_resumption, run_id)


def _reopen_run(run_transaction: RunTransaction, actor: Actor) -> None:
    run, person = run_transaction.run, run_transaction.require_viewer(actor)
    if not can_continue_run(run, person):
        raise NotAllowedError(f"Only the submitter, {run.submitter_name}, can continue run {run.id}.")
    if not run.has_ended:
        raise ConflictError(
            f"Cannot continue run {run.id}: its status is {run.status}. Wait until the run ends, or cancel the run."
        )
    if call := find_first_open_call(run_transaction):
        raise ConflictError(f"Cannot continue run {run.id}: the outcome of its {call.tool} call is not known yet.")
    if not (agent := run_transaction.policy.agents.get(run.agent_id)):
        raise ConflictError(f"Cannot continue run {run.id}: agent {run.agent_name!r} was deleted.")
    require_agent_access(agent, person)
    require_run_capacity(person)
    if run.memory.get("over_budget"):
        run.update_memory(over_budget=None, budget_from=[run.cost_micros or 0, run.tokens])
        run_transaction.log_event("run.budget_renewed", actor=actor, cost_micros=run.cost_micros, tokens=run.tokens)
    run.reason, run.answer, run.ended_at = "", "", None
    run.update_memory(faults=None, room=None, retrying=None)
    enqueue_run(run_transaction, run_transaction.now)


def _close_server_tool_calls(run_transaction: RunTransaction) -> None:
    """Log an error result for each open server tool call. The API rejects new text while such a call has no result."""
    result_blocks = []
    for tool_use_id, tool_name in run_transaction.run.memory.get("server_calls", {}).items():
        block_type = "tool_search_tool_result" if tool_name.startswith("tool_search") else f"{tool_name}_tool_result"
        error_content = {"type": f"{block_type}_error", "error_code": "unavailable"}
        result_blocks.append({"type": block_type, "tool_use_id": tool_use_id, "content": error_content})
    if result_blocks:
        run_transaction.run.update_memory(server_calls=None)
        run_transaction.log_event("run.server_calls_closed", message={"role": "assistant", "content": result_blocks})
