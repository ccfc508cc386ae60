"""Account provisioning for OpenID Connect sign-in. People are identified by issuer and subject, never by name."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils import timezone

from approvals.actions.accounts import invitations, people
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.gate.errors import ConflictError, NotAllowedError
from approvals.models import Person
from approvals.models.groups import has_common_group

SSO_ACTOR = Actor("(single sign-on)")


def sync_person_from_claims(claims: Mapping[str, Any], invitation_digest: str = "") -> Person:
    """Return the person that `claims` identify, creating or linking them and updating their groups and roles."""
    identity, groups = f"{claims['iss']} {claims['sub']}", people.normalize_group_names(_get_groups_claim(claims))
    granted_roles = [
        role for role, role_groups in settings.SAYSO_OIDC_ROLES.items() if has_common_group(role_groups, groups)
    ]
    with policy_transaction():
        person = Person.objects.filter(sso_identity=identity).first()
        if invitation_digest:
            if person:
                raise ConflictError(f"This identity belongs to {person} already.")
            person = _link_identity(invitations.consume_invitation(invitation_digest), identity)
        elif not person:
            person = _link_identity(_create_person_from_claims(claims, granted_roles), identity)
        if not person.is_active:
            return person
        people.save_person_fields(
            person,
            "person.changed",
            SSO_ACTOR,
            roles=granted_roles + [role for role in person.roles if role not in settings.SAYSO_OIDC_ROLES],
            groups=groups if settings.SAYSO_OIDC_GROUPS_CLAIM else person.groups,
            email=person.email or _get_email_claim(claims),
        )
        if person.roles:
            # Tokens are checked against the cached policy, which Django's own update of `last_login` does not reload.
            person.last_login = timezone.now()
            person.save(update_fields=["last_login"])
        else:
            people.revoke_credentials(person, SSO_ACTOR)
    # Raised after the transaction, so that the removal of the roles is not rolled back.
    if not person.roles:
        raise NotAllowedError("None of your groups grants a role in Sayso any more.")
    return person


def _create_person_from_claims(claims: Mapping[str, Any], roles: list[str]) -> Person:
    if not roles:
        raise NotAllowedError(
            "You have no account here, and none of your groups gives one. Ask an admin to invite you."
        )
    preferred_name = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    username = "".join(
        character if character.isalnum() or character in "@.+-_" else "-"
        for character in Person.normalize_username(preferred_name)
    )
    if people.find_person_by_name(username := username[:150]):
        raise ConflictError(
            f"An account called {username} exists. If it is yours, an admin can give you a link to connect it."
        )
    return people.create_person(username, roles, actor=SSO_ACTOR)


def _link_identity(person: Person, identity: str) -> Person:
    """Link `person` to `identity`, and disable their password."""
    person.sso_identity = identity
    person.set_unusable_password()
    person.save(update_fields=["sso_identity", "password"])
    record_site_event("person.linked", actor=SSO_ACTOR, name=person.username, after={"sso_identity": identity})
    return person


def _get_groups_claim(claims: Mapping[str, Any]) -> list[str]:
    """Return the group names from the entry of `claims` that SAYSO_OIDC_GROUPS_CLAIM names.

    The setting is tried as a literal key first, since a URL contains dots, then as a path: `realm_access.roles`.
    """
    claim_name = settings.SAYSO_OIDC_GROUPS_CLAIM
    claim_value: object = claims
    for segment in [claim_name] if claim_name in claims else claim_name.split("."):
        claim_value = claim_value.get(segment, []) if isinstance(claim_value, Mapping) else []
    group_names = claim_value if isinstance(claim_value, list) else [claim_value]
    # No rule can reference a longer group name, so drop it instead of refusing the sign-in.
    return [
        group_name
        for group_name in group_names
        if isinstance(group_name, str) and len(group_name) <= people.MAX_GROUP_CHARACTERS
    ]


def _get_email_claim(claims: Mapping[str, Any]) -> str:
    try:
        validate_email(email := str(claims.get("email", "")))
    except ValidationError:
        return ""
    return "" if claims.get("email_verified") in (False, "false") or len(email) > 254 else email
