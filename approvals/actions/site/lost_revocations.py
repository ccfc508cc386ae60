"""Replay of the revocations that a restore removed from the database. The replay never grants access."""

import logging
from collections.abc import Iterable
from typing import Any

from allauth.mfa.models import Authenticator
from django.db import transaction

from approvals.actions.accounts import people, tokens, totp
from approvals.actions.config import agents, channels, read_only_marks, rules
from approvals.audit.actor import SYSTEM_ACTOR
from approvals.audit.events import record_site_event
from approvals.gate.errors import ActionError, NotFoundError
from approvals.models import Agent, Channel, Event, Person, Rule, Token

logger = logging.getLogger(__name__)
Json = dict[str, Any]
AGENT_LIST_GRANTS = ("tools", "databases", "folders", "hosts")
AGENT_FLAG_GRANTS = ("all_user_tools", "web_search", "code_execution")


def replay_revocations(lost_events: Iterable[Event]) -> None:
    """Revoke again whatever `lost_events` revoked or replaced. Requires a `policy_transaction`."""
    person_ids_by_name = dict(Person.objects.values_list("username", "id"))
    for event in lost_events:
        try:
            with transaction.atomic():
                if event.kind.startswith(("person.", "password.", "totp.")):
                    _replay_person_event(event.kind, event.data, person_ids_by_name)
                else:
                    _replay_config_event(event.kind, event.data)
        except NotFoundError:
            continue  # The row is newer than the backup, or already deleted.
        except (ActionError, ValueError, TypeError, KeyError) as error:
            # One invalid row or entry must not roll back the suspension.
            logger.error("Cannot replay the lost event %s: %r", event, error)


def _replay_person_event(kind: str, data: Json, person_ids_by_name: dict[str, int]) -> None:
    old_values, new_values = data.get("before", {}), data.get("after", {})
    person = people.get_person(person_ids_by_name.get(old_values.get("username", data["name"])))
    # Events after a rename refer to the person by the new name.
    person_ids_by_name[data["name"]] = person.pk
    match kind:
        case "person.deactivated":
            people.save_person_fields(person, kind, SYSTEM_ACTOR, is_active=False)
            people.revoke_credentials(person, SYSTEM_ACTOR)
        case "person.changed":
            fields = _intersect_lists(person, ("roles", "groups"), new_values)
            email = person.email if new_values.get("email", person.email) == person.email else ""
            people.save_person_fields(person, kind, SYSTEM_ACTOR, email=email, **fields)
        # After each of these events, the backup's password alone no longer signed the person in.
        case "password.set" | "password.revoked" | "person.linked" | "totp.enabled" if person.has_usable_password():
            person.set_unusable_password()
            person.save(update_fields=["password"])
            record_site_event("password.revoked", actor=SYSTEM_ACTOR, name=person.username)
        case "totp.reset" | "totp.disabled" if totp.is_totp_enrolled(person):
            totp.reset_totp(person.pk, actor=SYSTEM_ACTOR)
        case "totp.recovery_code_used":
            if Authenticator.objects.filter(user=person, type=Authenticator.Type.RECOVERY_CODES).delete()[0]:
                record_site_event("totp.recovery_codes_revoked", actor=SYSTEM_ACTOR, name=person.username)


def _replay_config_event(kind: str, data: Json) -> None:
    name, old_values, new_values = data.get("name", ""), data.get("before", {}), data.get("after", {})
    match kind:
        # The name is compared too, because a token that was created after the restore may have the same id.
        case "token.revoked" if Token.objects.filter(id=old_values["id"], name=name).exists():
            tokens.revoke_token(old_values["id"], actor=SYSTEM_ACTOR)
        case "rule.deleted" | "rule.changed" if rules.get_rule(data["rule"]).action == Rule.Action.ALLOW:
            rules.delete_rule(data["rule"], actor=SYSTEM_ACTOR)
        case "agent.changed":
            _narrow_agent_grants(agents.get_agent(name), new_values)
        case "agent.deleted":
            agents.delete_agent(name, actor=SYSTEM_ACTOR)
        case "tool.unmarked":
            read_only_marks.unmark_read_only(name, actor=SYSTEM_ACTOR)
        case "channel.removed" | "channel.changed" if set(new_values) != {"topics"}:
            for channel in Channel.objects.filter(name=old_values.get("name", name)):
                channels.delete_channel(channel.pk, actor=SYSTEM_ACTOR)
        case "sign_in_policy.changed" if new_values["totp_required"]:
            totp.set_totp_required(True, actor=SYSTEM_ACTOR)


def _narrow_agent_grants(agent: Agent, new_values: Json) -> None:
    fields = _intersect_lists(agent, AGENT_LIST_GRANTS, new_values)
    fields |= {field_name: False for field_name in AGENT_FLAG_GRANTS if new_values.get(field_name) is False}
    if new_groups := new_values.get("groups"):
        # An empty list would admit every submitter.
        fields["groups"] = [group for group in agent.groups if group in new_groups] or new_groups
    agents.update_agent(agent.name, fields, actor=SYSTEM_ACTOR)


def _intersect_lists(row: Person | Agent, field_names: Iterable[str], new_values: Json) -> Json:
    """Return the list fields `field_names` of `row` that are in `new_values`, without the entries that it lacks."""
    return {
        field_name: [entry for entry in getattr(row, field_name) if entry in new_values[field_name]]
        for field_name in field_names
        if field_name in new_values
    }
