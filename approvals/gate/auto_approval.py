"""The state of a run that prevents allow rules from auto-approving its calls. It is kept in `run.memory`:

| Key | Value |
|---|---|
| `rejected` | The reviewer's comment, by the duplicate key of each call rejected since the submitter last wrote |
| `suspended_by` | The distinct approval requirements of the calls whose rejection suspended auto-approval |
| `resumed` | True once a reviewer has cleared any part of a suspension |
| `attempted` | The duplicate keys of the calls that failed but may have had their effect |
"""

from collections.abc import Iterable

from approvals.db.connections import acquire_connection
from approvals.gate.run_history import RunHistory
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, Person, Run
from approvals.models.call import compute_duplicate_key
from approvals.rules.evaluation import ApprovalRequirement, can_decide_call

SUSPENDED_REASON = (
    "A rule would allow this call, but a reviewer rejected another call of this run. "
    "Rules approve nothing more in it until a reviewer lifts that on the run's page."
)
ATTEMPTED_REASON = "The same call already failed in this run, and may have taken effect. No rule approves it again."


def find_review_reason(run_transaction: RunTransaction, call: Call) -> str:
    """Return why the gated `call` needs a reviewer regardless of the allow rules, or ""."""
    run = run_transaction.run
    if not run_transaction.policy.people[run.submitter_id].is_active:
        return f"The account of {run.submitter_name}, who gave this task, is deactivated. No rule approves its calls."
    return ATTEMPTED_REASON if call.likeness in run.memory.get("attempted", ()) else ""


def find_suspension_reason(run: Run) -> str:
    return SUSPENDED_REASON if list_suspending_requirements(run) else ""


def list_suspending_requirements(run: Run) -> list[list[ApprovalRequirement]]:
    """Return the requirements of each rejected call that suspends auto-approval in `run`; [] if it is not suspended."""
    # Release 0.1.0 stored only `rejected`, without requirements.
    is_suspended_by_older_release = "rejected" in run.memory and "resumed" not in run.memory
    return run.memory.get("suspended_by") or ([[]] if is_suspended_by_older_release else [])


def record_rejection(run: Run, call: Call, comment: str) -> None:
    """Suspend auto-approval in `run`, and store `comment` as the reason to reject duplicates of `call`."""
    requirement_lists = list_suspending_requirements(run)
    run.update_memory(
        rejected=run.memory.get("rejected", {}) | dict.fromkeys(_list_duplicate_keys(call), comment[:200]),
        suspended_by=requirement_lists if call.demands in requirement_lists else [*requirement_lists, call.demands],
    )


def clear_rejected_calls(run: Run) -> None:
    """Let duplicates of the rejected calls of `run` go to review again. Auto-approval stays suspended."""
    run.update_memory(suspended_by=list_suspending_requirements(run), rejected=None)


def clear_suspension(run: Run, person: Person) -> None:
    """Remove from the suspension of `run` the rejected calls that `person` could have decided."""
    remaining_requirement_lists = [
        requirements
        for requirements in list_suspending_requirements(run)
        if not can_decide_call(person, requirements, run.submitter_id)
    ]
    run.update_memory(suspended_by=remaining_requirement_lists, resumed=True)


def record_attempted_calls(run: Run, calls: Iterable[Call]) -> None:
    """Prevent the auto-approval of duplicates of `calls` for the rest of `run`."""
    duplicate_keys = {duplicate_key for call in calls for duplicate_key in _list_duplicate_keys(call)}
    run.update_memory(attempted=sorted(duplicate_keys.union(run.memory.get("attempted", ()))))


def recover_state_from_history(run: Run, history: RunHistory) -> None:
    """Add the rejections and failed attempts in `history` that release 0.1.0 did not keep in `run.memory`."""
    if history.has_rejection and not ("resumed" in run.memory or list_suspending_requirements(run)):
        run.update_memory(suspended_by=[[]])
    if history.failed_call_ids:
        failed_calls = Call.objects.filter(run=run.id, id__in=history.failed_call_ids, may_have_acted=True)
        with acquire_connection():
            record_attempted_calls(run, failed_calls.only("tool", "likeness", "original_json"))


def _list_duplicate_keys(call: Call) -> list[str]:
    return [call.likeness, *([compute_duplicate_key(call.tool, call.original_input)] if call.original_json else [])]
