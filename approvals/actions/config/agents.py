"""Actions that create, update and delete agents."""

import hashlib
import re
from collections.abc import Collection, Iterable

from approvals.actions.config.field_updates import FieldValues, assign_fields, record_field_changes
from approvals.actions.config.rules import delete_rule
from approvals.actions.permissions import require_role
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.serialization import serialize_row
from approvals.gate.errors import ConflictError, InvalidInputError, NotFoundError
from approvals.models import Agent, Role
from approvals.models.agent import DEFAULT_AGENT, DEMO_AGENT
from tools import files, sql
from tools.builtin.http import validate_host_grant

TOOL_PATTERN = re.compile(r"[A-Za-z0-9_*-]{1,100}")


def get_agent(name: str) -> Agent:
    if not (agent := Agent.objects.filter(name=name).first() if name.isprintable() else None):
        raise NotFoundError(f"Agent {name!r} does not exist.")
    return agent


def compute_agent_version(agent: Agent) -> str:
    """Return a hash of all fields of `agent`, for detecting concurrent edits."""
    return hashlib.sha256(ascii(serialize_row(agent)).encode()).hexdigest()


def create_agent(fields: FieldValues, *, actor: Actor) -> Agent:
    require_role(actor, Role.ADMIN)
    agent = Agent()
    _assign_and_validate_fields(agent, fields)
    with policy_transaction():
        if Agent.objects.filter(name__iexact=agent.name).exists():
            raise InvalidInputError({"name": f"An agent named {agent.name!r} already exists."})
        agent.save()
        record_site_event("agent.created", actor=actor, name=agent.name, after=serialize_row(agent))
    return agent


def update_agent(name: str, fields: FieldValues, *, expected_version: str | None = None, actor: Actor) -> Agent:
    """Update `fields` of the agent `name`. Raise ConflictError if `expected_version` is set and outdated.

    The version comes from `compute_agent_version`, and prevents a stale form from restoring a revoked grant.
    """
    require_role(actor, Role.ADMIN)
    if fields.get("name", name) != name:
        raise InvalidInputError(
            {"name": f"name must remain {name!r}, because rules and API clients reference an agent by name."}
        )
    with policy_transaction():
        agent = get_agent(name)
        if expected_version not in (None, compute_agent_version(agent)):
            raise ConflictError(f"Somebody else has changed agent {name!r} since the form was loaded. Reload the page.")
        old_values = serialize_row(agent)
        _assign_and_validate_fields(agent, fields)
        if (new_values := serialize_row(agent)) != old_values:
            agent.save()
            record_field_changes("agent.changed", name, old_values, new_values, actor=actor)
    return agent


def delete_agent(name: str, *, actor: Actor) -> None:
    """Delete the agent `name` and its rules. Its runs are kept, and its unfinished runs start no further call."""
    require_role(actor, Role.ADMIN)
    if name == DEFAULT_AGENT:
        raise ConflictError(
            f"Agent {name!r} cannot be deleted: it runs the tasks that specify no agent. Remove its tools instead."
        )
    with policy_transaction():
        agent = get_agent(name)
        for rule in agent.rules.all():
            delete_rule(rule.pk, actor=actor)
        record_site_event("agent.deleted", actor=actor, name=name, before=serialize_row(agent))
        agent.delete()


def _assign_and_validate_fields(agent: Agent, fields: FieldValues) -> None:
    # Existing grants stay valid even if their setting was removed, so that they do not block other edits.
    known_databases = {*agent.databases, *sql.get_database_urls()}
    granted_folders, granted_hosts = {*agent.folders}, {*agent.hosts}
    field_errors = assign_fields(agent, fields)
    agent.databases = list(dict.fromkeys(name.lower() for name in agent.databases))
    agent.folders = list(dict.fromkeys(name.lower().removesuffix("/") for name in agent.folders))
    validation_messages = {
        "tools": _find_tool_pattern_error(agent.tools),
        "databases": _find_unknown_grant_error(agent.databases, known_databases, "database", "SAYSO_SQL_"),
        "folders": _find_unknown_grant_error(
            agent.folders, granted_folders | {*files.get_shared_folders()}, "folder", "SAYSO_FOLDER_"
        ),
        "hosts": _find_host_grant_error(agent.hosts, granted_hosts),
        "model": f"model={agent.model!r} is valid only for agent {DEMO_AGENT!r}."
        if agent.scripted and agent.name != DEMO_AGENT
        else "",
    }
    if field_errors := {field: message for field, message in validation_messages.items() if message} | field_errors:
        raise InvalidInputError(field_errors)


def _find_tool_pattern_error(patterns: Iterable[str]) -> str:
    invalid_pattern = next((pattern for pattern in patterns if not TOOL_PATTERN.fullmatch(pattern)), None)
    return f"Tool pattern “{invalid_pattern}” must match {TOOL_PATTERN.pattern}." if invalid_pattern else ""


def _find_unknown_grant_error(
    names: Iterable[str], known_names: Collection[str], grant_kind: str, setting_prefix: str
) -> str:
    if not (name := next((name for name in names if name not in known_names), None)):
        return ""
    choices_hint = f" Valid names: {', '.join(sorted(known_names))}." if known_names else ""
    # Do not echo the value: a URL entered by mistake may contain a password.
    if not re.fullmatch(r"\w+", name):
        return f"A {grant_kind} grant must be the <NAME> of a {setting_prefix}<NAME> setting.{choices_hint}"
    return f"Unknown {grant_kind} “{name}”. Set {setting_prefix}{name.upper()} and restart Sayso.{choices_hint}"


def _find_host_grant_error(host_grants: Iterable[str], existing_grants: Collection[str]) -> str:
    for grant_number, host_grant in enumerate(host_grants, 1):
        try:
            if host_grant not in existing_grants:
                validate_host_grant(host_grant)
        except ValueError as error:
            return f"Host {grant_number}: {error}"
    return ""
