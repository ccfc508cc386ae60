"""Rule evaluation for one call, and approval requirements. Performs no I/O."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from operator import attrgetter
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from approvals.models import Person, Role, Rule
from approvals.models.groups import has_common_group, is_same_group
from approvals.rules.cel.values import GroupName
from approvals.rules.expressions import ConditionEvaluator
from approvals.rules.schemas import Json, SchemaNode

CONDITION_VARIABLES = ("input", "tool", "agent", "submitter", "preview")


class RuleMatch(TypedDict):
    id: int
    version: int
    name: str
    action: str
    error: NotRequired[str]


class ApprovalRequirement(TypedDict):
    """The approvals that one review rule requires. `rule` is 0 in `DEFAULT_REQUIREMENT`, which any reviewer meets."""

    rule: int
    name: str
    group: str
    approvals: int
    exclude_submitter: bool
    expires_after: int | None


class Approval(TypedDict):
    person: int
    name: str
    at: str


DEFAULT_REQUIREMENT = ApprovalRequirement(
    rule=0, name="", group="", approvals=1, exclude_submitter=False, expires_after=None
)


@dataclass
class RuleEvaluation:
    action: Literal["allow", "review", "deny"]
    matches: list[RuleMatch] = field(default_factory=list)
    requirements: list[ApprovalRequirement] = field(default_factory=list)
    # The matching rules that determined `action`.
    deciding_rules: list[Rule] = field(default_factory=list)
    # Why an allow rule whose condition is true did not auto-approve the call.
    review_reason: str = ""


class ConditionResult(NamedTuple):
    is_match: bool
    error: str = ""
    review_reason: str = ""


def list_applicable_rules(rules: Iterable[Rule], tool_name: str, agent_id: int) -> list[Rule]:
    return [rule for rule in rules if rule.agent_id in (None, agent_id) and rule.matches_tool(tool_name)]


def build_condition_variables(
    *, tool: str, arguments: Json, input_schema: SchemaNode, preview: Json | None, agent: str, submitter: Person
) -> Json:
    """Return the CEL variables that a condition can reference."""
    return {
        "input": input_schema.coerce_numbers(arguments),
        "tool": tool,
        "agent": agent,
        "submitter": {
            "name": submitter.username,
            "groups": list(map(GroupName, submitter.groups)),
            "roles": submitter.roles,
        },
        "preview": preview["facts"] if preview else {},
    }


def may_reference_preview(rule: Rule) -> bool:
    """Return True if the condition of `rule` contains the word `preview`, even as part of a string literal."""
    return bool(re.search(r"\bpreview\b", rule.when))


def evaluate_rule_condition(rule: Rule, evaluator: ConditionEvaluator) -> ConditionResult:
    """Evaluate the condition of `rule`. An allow rule matches no negative argument that it bounds only from above."""
    is_match, error = evaluator(rule.when)
    if is_match and not error and rule.action == "allow":
        path, error = evaluator.find_unbounded_argument(rule.when)
        if path:
            reason = f"The rule “{rule.name}” sets only an upper limit for {path}, which is negative here."
            return ConditionResult(False, review_reason=reason)
    return ConditionResult(is_match, error)


def evaluate_rules(rules: Sequence[Rule], variables: Json, *, is_gated: bool) -> RuleEvaluation:
    """Evaluate the applicable `rules` of a call on its `variables`. Deny overrides review, which overrides allow."""
    rules_by_action: dict[str, list[Rule]] = {"allow": [], "review": [], "deny": []}
    matches: list[RuleMatch] = []
    requirements: list[ApprovalRequirement] = []
    evaluator, review_reason = ConditionEvaluator(variables), ""
    for rule in sorted(rules, key=attrgetter("id")):
        if rule.action == "allow" and not is_gated:
            continue
        is_match, error, reason = evaluate_rule_condition(rule, evaluator)
        if not is_match:
            review_reason = review_reason or reason
            continue
        matches.append(RuleMatch(id=rule.pk, version=rule.version, name=rule.name, action=rule.action))
        if error:
            matches[-1]["error"] = error
        action = "review" if error and rule.action == "allow" else rule.action
        rules_by_action[action].append(rule)
        if action == "review":
            requirements = merge_requirements(
                requirements, [build_requirement(rule) if rule.action == "review" else DEFAULT_REQUIREMENT]
            )
    if rules_by_action["deny"]:
        return RuleEvaluation("deny", matches, [], rules_by_action["deny"])
    if requirements or (is_gated and not rules_by_action["allow"]):
        requirements = requirements or [DEFAULT_REQUIREMENT]
        return RuleEvaluation("review", matches, requirements, rules_by_action["review"], review_reason)
    return RuleEvaluation("allow", matches, [], rules_by_action["allow"])


def merge_requirements(
    requirements: Sequence[ApprovalRequirement], additional_requirements: Sequence[ApprovalRequirement]
) -> list[ApprovalRequirement]:
    """Return the union of `requirements` and `additional_requirements`, omitting those implied by a stricter one.

    A call therefore keeps a requirement even if its rule is later relaxed or deleted.
    """
    merged_requirements = list(requirements)
    for new_requirement in additional_requirements:
        if not any(_is_at_least_as_strict(requirement, new_requirement) for requirement in merged_requirements):
            merged_requirements = [
                *(
                    requirement
                    for requirement in merged_requirements
                    if not _is_at_least_as_strict(new_requirement, requirement)
                ),
                new_requirement,
            ]
    # A group's requirement implies the default one, which would open the call to every reviewer.
    if any(requirement["group"] for requirement in merged_requirements):
        return [requirement for requirement in merged_requirements if requirement != DEFAULT_REQUIREMENT]
    return merged_requirements


def is_eligible_reviewer(person: Person | None, requirement: ApprovalRequirement, submitter_id: int) -> bool:
    return (
        person is not None
        and person.has_role(Role.REVIEWER)
        and (not requirement["group"] or has_common_group([requirement["group"]], person.groups))
        and not (requirement["exclude_submitter"] and person.pk == submitter_id)
    )


def list_effective_requirements(requirements: Sequence[ApprovalRequirement]) -> list[ApprovalRequirement]:
    """Return the `requirements` that determine who may decide. Release 0.1.0 stored the default beside a group's."""
    return merge_requirements(requirements, []) or [DEFAULT_REQUIREMENT]


def can_decide_call(person: Person | None, requirements: Sequence[ApprovalRequirement], submitter_id: int) -> bool:
    return any(
        is_eligible_reviewer(person, requirement, submitter_id)
        for requirement in list_effective_requirements(requirements)
    )


def count_missing_approvals(
    requirement: ApprovalRequirement, approvals: Sequence[Approval], people: Mapping[int, Person], submitter_id: int
) -> int:
    """Return how many more approvals `requirement` needs, counting only `approvals` by currently eligible `people`."""
    approver_ids = {
        approval["person"]
        for approval in approvals
        if is_eligible_reviewer(people.get(approval["person"]), requirement, submitter_id)
    }
    return max(0, requirement["approvals"] - len(approver_ids))


def parse_amount(arguments: Json, path: str) -> Decimal | None:
    """Return the value at the dotted `path` in `arguments` as a Decimal, or None unless it is finite and
    non-negative.

    A negative amount would reduce the daily sum.
    """
    value: Any = arguments
    try:
        for segment in path.split("."):
            value = value[segment]
        amount = Decimal(str(value))
    except KeyError, TypeError, InvalidOperation:
        return None
    return amount if amount.is_finite() and amount >= 0 else None


def find_limit_violation(rule: Rule, arguments: Json, run_call_count: int, daily_total: Decimal) -> str:
    """Return a message if auto-approving a call with `arguments` would exceed a limit of `rule`, else "".

    `run_call_count` and `daily_total` are the rule's usage so far in the run and on the current day.
    """
    if run_call_count >= rule.max_per_run:
        return f"The rule “{rule.name}” has already allowed its {rule.max_per_run} calls in this run."
    if rule.daily_limit is None:
        return ""
    if (amount := parse_amount(arguments, rule.daily_sum_of)) is None:
        return f"The rule “{rule.name}” adds up {rule.daily_sum_of}, which is no amount of zero or more here."
    if amount > rule.daily_limit - daily_total:
        return f"The rule “{rule.name}” allows {rule.daily_limit:,} a day, and {daily_total:,} of it is used."
    return ""


def _is_at_least_as_strict(requirement: ApprovalRequirement, other_requirement: ApprovalRequirement) -> bool:
    """Return True if `requirement` implies `other_requirement` and both have the same rule and expiry."""
    return (
        (requirement["rule"], requirement["expires_after"])
        == (other_requirement["rule"], other_requirement["expires_after"])
        and (not other_requirement["group"] or is_same_group(other_requirement["group"], requirement["group"]))
        and requirement["approvals"] >= other_requirement["approvals"]
        and requirement["exclude_submitter"] >= other_requirement["exclude_submitter"]
    )


def build_requirement(rule: Rule) -> ApprovalRequirement:
    return ApprovalRequirement(
        rule=rule.pk,
        name=rule.name,
        group=rule.group,
        approvals=rule.approvals,
        exclude_submitter=rule.exclude_submitter,
        expires_after=rule.expires_after,
    )
