"""Comparison of people, tokens, agents, rules and read-only marks with a replay of the site's chain.

These rows determine who and what may approve a call. No finding quotes a row's text, which may be forged.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from approvals.audit.run_verification import ROW_CHUNK_SIZE
from approvals.audit.serialization import serialize_row
from approvals.models import SITE_CHAIN, Agent, Event, Person, ReadOnlyMark, Rule, Token

Json = dict[str, Any]
# Row type ("person", "token", ...) -> row name or id -> field values.
RecordedPolicy = defaultdict[str, dict[object, Json]]

CREATE_KINDS = ("person.added", "token.created", "agent.created", "rule.created", "tool.marked")
UPDATE_KINDS = (
    *("person.changed", "person.deactivated", "person.reactivated", "person.linked"),
    *("agent.changed", "rule.changed"),
)
DELETE_KINDS = ("token.revoked", "agent.deleted", "rule.deleted", "tool.unmarked")
INSTALLED_KIND = "site.installed"


def list_policy_mismatches() -> Iterator[str]:
    """Yield a message for each policy row that differs from the state replayed from the site's chain.

    The caller must have verified that chain in the same snapshot.
    """
    recorded_policy = _replay_policy_events()
    for row_type, rows in _read_policy_rows().items():
        for row_key, actual_row in rows.items():
            if (expected_row := recorded_policy[row_type].pop(row_key, None)) is None:
                # People are never deleted, so deactivating a forged person clears the finding.
                if actual_row.get("is_active", True):
                    yield f"The {row_type} with the id {actual_row['id']} is not in the audit trail."
            elif changed_fields := [
                field_name
                for field_name in expected_row
                if field_name in actual_row and expected_row[field_name] != actual_row[field_name]
            ]:
                field_names = ", ".join(changed_fields)
                yield (
                    f"The {row_type} “{expected_row['name']}” differs from its last state in the audit trail: "
                    f"{field_names}."
                )
        # A missing token or read-only mark grants no permission, so it is not reported.
        for expected_row in recorded_policy[row_type].values() if row_type not in ("token", "tool") else ():
            yield f"The {row_type} “{expected_row['name']}” was deleted or renamed outside Sayso."


def _read_policy_rows() -> dict[str, dict[Any, Json]]:
    tokens = Token.objects.select_related("person")
    return {
        "person": {person.username: serialize_row(person) | {"id": person.pk} for person in Person.objects.all()},
        "token": {
            token.pk: {"id": token.pk, "owner": token.person.username, "fingerprint": token.fingerprint}
            for token in tokens
        },
        "agent": {agent.name: serialize_row(agent) | {"id": agent.pk} for agent in Agent.objects.all()},
        "rule": {rule.pk: serialize_row(rule) | {"id": rule.pk} for rule in Rule.objects.select_related("agent")},
        "tool": {mark.tool: serialize_row(mark) | {"id": mark.pk} for mark in ReadOnlyMark.objects.all()},
    }


def _replay_policy_events() -> RecordedPolicy:
    recorded_policy: RecordedPolicy = defaultdict(dict)
    events = Event.objects.filter(
        run_id=SITE_CHAIN, kind__in=[INSTALLED_KIND, *CREATE_KINDS, *UPDATE_KINDS, *DELETE_KINDS]
    )
    for event in events.order_by("seq").iterator(ROW_CHUNK_SIZE):
        if event.kind == INSTALLED_KIND:
            _apply_policy_event(recorded_policy, "agent.created", event.data | {"name": event.data["agent"]})
        else:
            _apply_policy_event(recorded_policy, event.kind, event.data)
    return recorded_policy


def _apply_policy_event(recorded_policy: RecordedPolicy, kind: str, data: Json) -> None:
    row_type, row_name = kind.partition(".")[0], data["name"]
    old_values, new_values = data.get("before", {}), data.get("after", {})
    recorded_rows = recorded_policy[row_type]
    row_key = {"rule": data.get("rule"), "token": (old_values | new_values).get("id")}.get(row_type, row_name)
    if "username" in old_values:
        _rename_person(recorded_policy, old_values["username"], row_name)
    if kind in DELETE_KINDS:
        recorded_rows.pop(row_key, None)
    elif kind in CREATE_KINDS:
        recorded_rows[row_key] = (
            {"name": row_name} | ({"is_active": True, "sso_identity": ""} if row_type == "person" else {}) | new_values
        )
    elif row_key in recorded_rows:
        recorded_rows[row_key] |= {"name": row_name} | new_values


def _rename_person(recorded_policy: RecordedPolicy, old_username: str, new_username: str) -> None:
    if old_username in recorded_policy["person"]:
        recorded_policy["person"][new_username] = recorded_policy["person"].pop(old_username)
    for token in recorded_policy["token"].values():
        if token["owner"] == old_username:
            token["owner"] = new_username
