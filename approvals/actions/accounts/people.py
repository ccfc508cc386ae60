"""Actions that create, update and deactivate people."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError

from approvals.actions.accounts.tokens import revoke_all_tokens
from approvals.actions.permissions import require_role
from approvals.actions.validation import validate_text
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.gate.errors import ConflictError, InvalidInputError, NotAllowedError, NotFoundError
from approvals.models import Invitation, Message, Person, Role, Topic
from approvals.models.groups import deduplicate_group_names
from approvals.models.person import new_session_salt

MAX_GROUP_CHARACTERS = 150
MAX_GROUPS = 500
AUDITED_FIELDS = ("username", "email", "roles", "groups", "muted", "is_active", "sso_identity")


def find_person_by_name(name: str) -> Person | None:
    # Compared in Python, because SQLite case-folds only ASCII letters.
    normalized_name = Person.normalize_username(name.strip()).casefold()
    usernames = Person.objects.values_list("username", flat=True)
    matching_username = next((username for username in usernames if username.casefold() == normalized_name), None)
    return Person.objects.get(username=matching_username) if matching_username else None


def create_person(
    name: str, roles: Sequence[str], groups: Sequence[str] = (), *, email: str = "", actor: Actor
) -> Person:
    person = Person(username=name, email=email, roles=roles, groups=groups)
    person.set_unusable_password()
    with admin_transaction(actor):
        _validate_person(person, is_new_name=True)
        person.save()
        new_values = {"email": person.email, "roles": person.roles, "groups": person.groups}
        record_site_event("person.added", actor=actor, name=person.username, after=new_values)
    return person


def update_person(
    person_id: int,
    *,
    name: str,
    email: str,
    roles: Sequence[str],
    groups: Sequence[str],
    expected_version: str | None = None,
    actor: Actor,
) -> Person:
    """Update the person `person_id`. Raise ConflictError if `expected_version` is set and outdated.

    The version comes from `compute_person_version`, and prevents a stale form from reverting another admin's
    change.
    """
    with admin_transaction(actor):
        person = get_person(person_id)
        if expected_version not in (None, compute_person_version(person)):
            raise ConflictError(f"The account {person} was changed after the form was loaded. Reload the page.")
        if Role.ADMIN not in roles:
            _require_another_admin(person, actor)
        return save_person_fields(
            person, "person.changed", actor, username=name, email=email, roles=roles, groups=groups
        )


def compute_person_version(person: Person) -> str:
    return hashlib.sha256(repr([person.username, person.email, person.roles, person.groups]).encode()).hexdigest()[:16]


def update_notification_preferences(email: str, muted_topics: Iterable[str], *, actor: Actor) -> Person:
    with policy_transaction():
        return save_person_fields(
            get_person(actor.id),
            "person.changed",
            actor,
            email=email,
            muted=sorted(set(muted_topics) & set(Topic.values)),
        )


def deactivate_person(person_id: int, *, actor: Actor) -> Person:
    """Deactivate the person `person_id`, and permanently revoke their sessions, tokens and invitation."""
    with admin_transaction(actor):
        person = get_person(person_id)
        _require_another_admin(person, actor)
        save_person_fields(person, "person.deactivated", actor, is_active=False)
        revoke_credentials(person, actor)
    return person


def reactivate_person(person_id: int, *, actor: Actor) -> Person:
    with admin_transaction(actor):
        return save_person_fields(get_person(person_id), "person.reactivated", actor, is_active=True)


@contextmanager
def admin_transaction(actor: Actor) -> Iterator[None]:
    """Open a `policy_transaction`, and check again under its lock that `actor` is an admin."""
    require_role(actor, Role.ADMIN)
    with policy_transaction():
        if actor.person and not get_person(actor.id).has_role(Role.ADMIN):
            raise NotAllowedError(f"{actor.name} no longer has the admin role.")
        yield


def get_person(person_id: int | None) -> Person:
    if not (person_id and (person := Person.objects.filter(pk=person_id).first())):
        raise NotFoundError(f"Person {person_id} does not exist.")
    return person


def save_person_fields(person: Person, event_kind: str, actor: Actor, **fields: Any) -> Person:
    """Validate and save `fields` on `person`, and record changes as `event_kind`. Requires a `policy_transaction`."""
    old_values = {field_name: getattr(person, field_name) for field_name in AUDITED_FIELDS}
    for field_name, value in fields.items():
        setattr(person, field_name, value)
    _validate_person(person, is_new_name=person.username.casefold() != old_values["username"].casefold())
    if changed_values := {
        field_name: value
        for field_name in AUDITED_FIELDS
        if (value := getattr(person, field_name)) != old_values[field_name]
    }:
        person.save(update_fields=list(changed_values))
        record_site_event(
            event_kind,
            actor=actor,
            name=person.username,
            before={field_name: old_values[field_name] for field_name in changed_values},
            after=changed_values,
        )
    # The link may have been mailed to the previous address.
    if old_values["email"] not in ("", person.email):
        withdraw_invitation(person, actor)
    return person


def end_sessions(person: Person) -> None:
    person.session_salt = new_session_salt()
    person.save(update_fields=["session_salt"])


def revoke_credentials(person: Person, actor: Actor) -> None:
    end_sessions(person)
    withdraw_invitation(person, actor)
    revoke_all_tokens(person, actor)


def withdraw_invitation(person: Person, actor: Actor) -> None:
    if delete_invitation(person):
        record_site_event("person.uninvited", actor=actor, name=person.username)


def delete_invitation(person: Person) -> bool:
    """Delete the invitation of `person` and its unsent email, without an event. Return True if there was one."""
    Message.objects.filter(person=person, purpose="invitation").exclude(status="sent").delete()
    return bool(Invitation.objects.filter(person=person).delete()[0])


def normalize_group_names(names: Iterable[str]) -> list[str]:
    group_names = deduplicate_group_names(
        " ".join(validate_text("groups", name, MAX_GROUP_CHARACTERS).split()) for name in names
    )
    if len(group_names) > MAX_GROUPS:
        raise InvalidInputError({"groups": f"A person may be in at most {MAX_GROUPS} groups."})
    return sorted(group_names)


def _validate_person(person: Person, *, is_new_name: bool) -> None:
    if unknown_roles := set(person.roles) - set(Role.values):
        raise InvalidInputError({"roles": f"roles contains the unknown role {min(unknown_roles)!r}."})
    person.roles, person.groups = sorted(set(person.roles)), normalize_group_names(person.groups)
    person.username = Person.normalize_username(validate_text("name", person.username, 150, required=True))
    person.email = validate_text("email", person.email, 254)
    if is_new_name and (existing_person := find_person_by_name(person.username)) and existing_person != person:
        raise InvalidInputError({"name": f"This name is taken: the account {existing_person} already exists."})
    try:
        person.full_clean(exclude=["password"], validate_unique=False, validate_constraints=False)
    except ValidationError as error:
        form_field_names = {"username": "name", NON_FIELD_ERRORS: ""}
        raise InvalidInputError(
            {
                form_field_names.get(field_name, field_name): " ".join(messages)
                for field_name, messages in error.message_dict.items()
            }
        ) from None


def _require_another_admin(person: Person, actor: Actor) -> None:
    if not person.has_role(Role.ADMIN):
        return
    # An admin who never accepted their invitation cannot sign in, so they do not prevent a lockout.
    other_people = Person.objects.exclude(pk=person.pk)
    if not any(
        other_person.has_role(Role.ADMIN) and (other_person.can_sign_in or other_person.pk == actor.id)
        for other_person in other_people
    ):
        raise ConflictError(
            f"{person} is the last admin who can sign in. Assign the admin role to another person first."
        )
