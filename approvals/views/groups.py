"""The existing group names, which forms offer."""

from approvals.gate.policy import get_current_policy
from approvals.models.groups import deduplicate_group_names, fold_group_name

MAX_DESCRIBED_GROUPS = 10


def list_known_groups() -> list[str]:
    """Return the sorted names of the groups that have a member or that a rule references, one spelling of each."""
    policy = get_current_policy()
    member_groups = sorted(group for person in policy.people.values() for group in person.groups)
    group_names = deduplicate_group_names([*member_groups, *(rule.group for rule in policy.rules)])
    return sorted(group_names, key=fold_group_name)


def describe_known_groups(group_names: list[str]) -> str:
    """Return a help text that lists the first `MAX_DESCRIBED_GROUPS` of `group_names`."""
    if not group_names:
        return "There are no groups yet."
    omitted_count = len(group_names[MAX_DESCRIBED_GROUPS:])
    omitted_text = f" and {omitted_count:,} more" if omitted_count else ""
    return f"Existing groups: {', '.join(group_names[:MAX_DESCRIBED_GROUPS])}{omitted_text}."
