"""Actions that create, update and delete rules."""

from approvals.actions.config.field_updates import FieldValues, assign_fields, record_field_changes
from approvals.actions.permissions import require_role
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.serialization import serialize_row
from approvals.gate.errors import ConflictError, InvalidInputError, NotFoundError
from approvals.gate.policy import get_current_policy
from approvals.models import Agent, Role, Rule
from approvals.rules.condition_validation import find_condition_error, find_sum_path_error
from tools import Tool, registry

READER_ROLES = (Role.ADMIN, Role.AUDITOR, Role.REVIEWER)
# The fields that apply to only one rule action.
FIELDS_BY_ACTION = {
    "allow": ("max_per_run", "daily_sum_of", "daily_limit"),
    "review": ("group", "approvals", "exclude_submitter", "expires_after"),
}


def get_rule(rule_id: int) -> Rule:
    if not (rule := Rule.objects.select_related("agent").filter(id=rule_id).first()):
        raise NotFoundError(f"Rule {rule_id} does not exist.")
    return rule


def list_rule_tools(rule: Rule) -> list[Tool]:
    """Return the known tools that `rule` matches, preferring those granted to its agent. May connect to MCP servers."""
    matching_tools = [
        tool for name, tool in sorted(registry.get_all_tools([rule.tool]).items()) if rule.matches_tool(name)
    ]
    # An agent may be granted a tool after its rule is written.
    return [tool for tool in matching_tools if rule.agent and rule.agent.grants_tool(tool.name)] or matching_tools


def build_rule(fields: FieldValues, rule: Rule | None = None) -> Rule:
    """Return `rule`, or a new rule, with `fields` applied and validated but not saved. `fields["agent"]` is a name."""
    rule, fields = rule or Rule(), dict(fields)
    if "agent" in fields:
        agent_name = fields.pop("agent")
        rule.agent = get_current_policy().find_agent(agent_name) if agent_name else None
        if agent_name and not rule.agent:
            raise InvalidInputError({"agent": f"Agent {agent_name[:100]!r} does not exist."})
    field_errors = assign_fields(rule, fields)
    field_errors = _reset_unused_fields(rule, fields) | field_errors
    if (rule.daily_limit is None) == bool(rule.daily_sum_of):
        missing_field = "daily_limit" if rule.daily_sum_of else "daily_sum_of"
        field_errors.setdefault(missing_field, "daily_sum_of and daily_limit must be set together.")
    schemas = {} if "tool" in field_errors else {tool.name: tool.schema for tool in list_rule_tools(rule)}
    validation_messages = {
        "when": find_condition_error(rule.when, schemas),
        "daily_sum_of": find_sum_path_error(rule.daily_sum_of, schemas),
    }
    if field_errors := {field: message for field, message in validation_messages.items() if message} | field_errors:
        raise InvalidInputError(field_errors)
    return rule


def create_rule(fields: FieldValues, *, actor: Actor) -> Rule:
    require_role(actor, Role.ADMIN)
    rule = build_rule(fields)
    with policy_transaction():
        _save_rule(rule)
        record_site_event(
            "rule.created", actor=actor, name=rule.name, after=serialize_row(rule), **_build_rule_event_data(rule)
        )
    return rule


def update_rule(rule_id: int, fields: FieldValues, *, version: int | None = None, actor: Actor) -> Rule:
    """Save `fields` as a new version of the rule `rule_id`. Raise ConflictError if `version` is set and outdated."""
    require_role(actor, Role.ADMIN)
    rule = get_rule(rule_id)
    old_values, expected_version = serialize_row(rule), rule.version if version is None else version
    if (new_values := serialize_row(build_rule(fields, rule))) == old_values:
        return rule
    with policy_transaction():
        if get_rule(rule_id).version != expected_version:
            raise ConflictError(
                f"Somebody else has changed rule {rule_id} since version {expected_version}. Reload the rule."
            )
        rule.version, rule.applied, rule.last_error = expected_version + 1, False, ""
        _save_rule(rule)
        record_field_changes(
            "rule.changed", rule.name, old_values, new_values, actor=actor, **_build_rule_event_data(rule)
        )
    return rule


def delete_rule(rule_id: int, *, actor: Actor) -> None:
    """Delete the rule `rule_id`. Pending calls keep the approval requirements that the rule added."""
    require_role(actor, Role.ADMIN)
    with policy_transaction():
        rule = get_rule(rule_id)
        record_site_event(
            "rule.deleted", actor=actor, name=rule.name, before=serialize_row(rule), **_build_rule_event_data(rule)
        )
        rule.delete()


def _save_rule(rule: Rule) -> None:
    if rule.agent_id and not Agent.objects.filter(id=rule.agent_id).exists():
        raise InvalidInputError({"agent": f"Agent '{rule.agent}' does not exist."})
    rule.save()


def _build_rule_event_data(rule: Rule) -> dict[str, int]:
    return {"rule": rule.pk, "version": rule.version}


def _reset_unused_fields(rule: Rule, submitted_fields: FieldValues) -> dict[str, str]:
    """Reset the fields that do not apply to `rule.action`, and return an error for each one in `submitted_fields`.

    A submitted default is accepted. Ignoring `approvals: 2` on an allow rule would imply a review that never
    happens.
    """
    field_errors, default_rule = {}, Rule()
    for action, field_names in FIELDS_BY_ACTION.items():
        for field_name in field_names if action != rule.action else ():
            if field_name in submitted_fields and getattr(rule, field_name) != getattr(default_rule, field_name):
                field_errors[field_name] = f"{field_name} requires action={action!r}."
            setattr(rule, field_name, getattr(default_rule, field_name))
    return field_errors
