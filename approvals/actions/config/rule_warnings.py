"""Warnings about rules that are valid but may not behave as intended."""

from collections import defaultdict
from collections.abc import Iterable

from approvals.actions.config.rules import list_rule_tools
from approvals.gate.policy import Policy
from approvals.models import Person, Role, Rule
from approvals.rules.condition_validation import predict_evaluation_errors
from approvals.rules.evaluation import build_requirement, is_eligible_reviewer

ERROR_EFFECT_BY_ACTION = {"allow": "go to review", "review": "count as matching", "deny": "be denied"}


def list_rule_warnings(rule: Rule, policy: Policy) -> list[str]:
    """Return the warnings for `rule`. May connect to MCP servers."""
    tools = list_rule_tools(rule)
    warnings = [describe_reviewer_shortage(rule, policy.people.values())]
    if not tools:
        warnings.append(f"No tool matches {rule.tool} yet.")
    elif rule.action == "allow" and not any(map(policy.is_gated, tools)):
        warnings.append(f"The allow rule has no effect: every tool that matches {rule.tool} is read-only.")
    schemas_by_tool = {tool.name: tool.schema for tool in tools if rule.action != "allow" or policy.is_gated(tool)}
    tool_names_by_error = defaultdict(list)
    for tool_name, error in predict_evaluation_errors(rule.when, schemas_by_tool).items():
        tool_names_by_error[error].append(tool_name)
    for error, tool_names in tool_names_by_error.items():
        tools_text = ", ".join(tool_names[:5]) + (f" and {len(tool_names) - 5} more" if len(tool_names) > 5 else "")
        warnings.append(
            f"Calls of {tools_text} will {ERROR_EFFECT_BY_ACTION[rule.action]}, as the condition fails on them. {error}"
        )
    return list(filter(None, warnings))


def describe_reviewer_shortage(rule: Rule, people: Iterable[Person]) -> str:
    """Return a warning if too few of `people` are eligible to approve under `rule`, else ""."""
    if rule.action != "review":
        return ""
    reviewers = [person for person in people if is_eligible_reviewer(person, build_requirement(rule), submitter_id=0)]
    requirement_text = f"{rule.approvals} reviewer{'s' * (rule.approvals > 1)}" + (
        f" from {rule.group}" if rule.group else ""
    )
    if len(reviewers) < rule.approvals:
        count_text = {0: "is none", 1: "is only 1"}.get(len(reviewers), f"are only {len(reviewers)}")
        return f"Too few people can meet this rule: it needs {requirement_text}, and there {count_text}."
    submitter_names = [person.username for person in reviewers if person.has_role(Role.SUBMITTER)]
    if rule.exclude_submitter and len(reviewers) == rule.approvals and submitter_names:
        return (
            f"Too few people can meet this rule in a run of {' or '.join(submitter_names)}: "
            f"it needs {requirement_text} besides them."
        )
    return ""
