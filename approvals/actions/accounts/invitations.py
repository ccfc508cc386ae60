"""Actions for invitation links, the first-account link and passwords."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.password_validation import validate_password
from django.core import signing
from django.core.exceptions import ValidationError
from django.utils import timezone

from approvals.actions.accounts import people, tokens
from approvals.actions.validation import validate_text
from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.db.encryption import encrypt_text
from approvals.gate.errors import ConflictError, InvalidInputError, NotFoundError
from approvals.models import Invitation, Message, Person, Role, Token

LINK_LIFETIME = timedelta(days=7)
MAX_PASSWORD_CHARACTERS = 1000
INVALID_LINK_MESSAGE = "This link has been used, replaced or withdrawn, or it has expired. An admin can make a new one."
_first_person_signer = signing.TimestampSigner(salt="sayso.first-person", sep=".")


def invite_person(person_id: int, *, by_email: bool = False, actor: Actor) -> str:
    """Return a URL at which the person `person_id` can set a password.

    The invitation replaces any earlier one. The old password stays valid until the invitation is accepted.
    """
    secret = secrets.token_hex(32)
    invitation_url = f"{settings.SAYSO_URL}/accounts/join/{secret}/"
    with people.admin_transaction(actor):
        person = people.get_person(person_id)
        if not person.is_active:
            raise ConflictError(f"Cannot invite {person}: the account is deactivated.")
        if person.sso_identity:
            raise ConflictError(f"Cannot invite {person}: a password would bypass the account's single sign-on.")
        people.delete_invitation(person)
        expires_at = timezone.now() + LINK_LIFETIME
        Invitation.objects.create(person=person, digest=Token.compute_digest(secret), expires_at=expires_at)
        if by_email:
            body = (
                f"Your name in Sayso is {person}. "
                f"This link works once, for {LINK_LIFETIME.days} days:\n\n{invitation_url}\n"
            )
            subject = "Your link to sign in to Sayso"
            Message.objects.create(person=person, purpose="invitation", subject=subject, locked_body=encrypt_text(body))
        record_site_event(
            "person.invited", actor=actor, name=person.username, after={"expires_at": expires_at.isoformat()}
        )
    return invitation_url


def revoke_invitation(person_id: int, *, actor: Actor) -> None:
    with people.admin_transaction(actor):
        people.withdraw_invitation(people.get_person(person_id), actor)


def get_invited_person(digest: str) -> Person:
    invited_people = Person.objects.filter(
        invitation__digest=digest, invitation__expires_at__gt=timezone.now(), is_active=True
    )
    if not (person := invited_people.first()):
        raise NotFoundError(INVALID_LINK_MESSAGE)
    return person


def accept_invitation(digest: str, password: str) -> Person:
    password_hash = _validate_and_hash_password(password, get_invited_person(digest))
    with policy_transaction():
        person = consume_invitation(digest)
        _store_password(person, password_hash, Actor.from_person(person, "link"))
    return person


def consume_invitation(digest: str) -> Person:
    """Delete the invitation `digest` and return its person. Requires a `policy_transaction`.

    An invitation that replaces a password recovers the account, so it also revokes the person's tokens.
    """
    people.delete_invitation(person := get_invited_person(digest))
    if person.has_usable_password() or person.last_login:
        tokens.revoke_all_tokens(person, Actor.from_person(person, "link"))
    return person


def change_password(password: str, *, actor: Actor) -> Person:
    """Set the password of `actor` to `password`. Invalidates all their sessions; the caller renews the current one."""
    password_hash = _validate_and_hash_password(password, people.get_person(actor.id))
    with policy_transaction():
        _store_password(person := people.get_person(actor.id), password_hash, actor)
    return person


def build_first_person_link() -> str:
    """Return a URL that creates the first account.

    The URL is signed instead of stored, so that the URL of every `sayso up` process is valid until a person
    exists.
    """
    return f"{settings.SAYSO_URL}/accounts/first/{_first_person_signer.sign(secrets.token_hex(4))}/"


def require_first_person_link(secret: str) -> None:
    if Person.objects.exists():
        raise NotFoundError("The first-account link is no longer valid, because an account already exists.")
    try:
        _first_person_signer.unsign(secret, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        raise NotFoundError(
            "The first-account link has an invalid or expired signature. `sayso up` prints a new link at each start."
        ) from None


def create_first_person(secret: str, name: str, password: str, email: str = "") -> Person:
    password_hash = _validate_and_hash_password(password, Person(username=name, email=email))
    with policy_transaction():
        require_first_person_link(secret)
        person = people.create_person(name, Role.values, email=email, actor=SYSTEM_ACTOR)
        _store_password(person, password_hash, Actor.from_person(person, "link"))
    return person


def _validate_and_hash_password(password: str, person: Person) -> str:
    """Validate `password` for `person` and return its hash. Hashing is slow, so call it outside the transaction."""
    validate_text("password", password, MAX_PASSWORD_CHARACTERS, required=True)
    try:
        validate_password(password, person)
    except ValidationError as error:
        raise InvalidInputError({"password": " ".join(error.messages)}) from None
    return make_password(password)


def _store_password(person: Person, password_hash: str, actor: Actor) -> None:
    if person.sso_identity:
        raise ConflictError(f"Cannot set a password for {person}: the account uses single sign-on.")
    person.password = password_hash
    person.save(update_fields=["password"])
    people.delete_invitation(person)
    record_site_event("password.set", actor=actor, name=person.username)
