"""The one definition of "waits for me", which the queue, the `attention` filter and notifications share."""

from collections.abc import Mapping

from approvals.models import Call, Person, Role
from approvals.rules.evaluation import can_decide_call, count_missing_approvals

# The fields of a call that `is_awaiting_person` reads.
AWAITING_FIELDS = ("status", "is_question", "submitter_id", "demands_json", "approvals_json")


def is_awaiting_person(person: Person, call: Call, people: Mapping[int, Person]) -> bool:
    """Return True if an answer, a resolution or an approval by `person` would advance `call`.

    `people` must contain the approvers of `call`, with their current roles and groups.
    """
    if call.status not in ("pending", "unknown"):
        return False
    if call.is_question:
        return person.pk == call.submitter_id and person.has_role(Role.SUBMITTER)
    if call.status == "unknown" or not call.approvals:
        return can_decide_call(person, call.demands, call.submitter_id)
    unmet_requirements = [
        requirement
        for requirement in call.demands
        if count_missing_approvals(requirement, call.approvals, people, call.submitter_id)
    ]
    # A group change can meet every requirement. Any eligible reviewer, even an approver, must then approve once more.
    if not unmet_requirements:
        return can_decide_call(person, call.demands, call.submitter_id)
    has_approved = any(approval["person"] == person.pk for approval in call.approvals)
    return not has_approved and can_decide_call(person, unmet_requirements, call.submitter_id)
