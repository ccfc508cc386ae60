"""Actions for two-factor authentication with TOTP codes."""

from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, validate_totp_code

from approvals.actions.accounts import people, tokens
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.models import Person, SignInPolicy


def is_totp_required() -> bool:
    return SignInPolicy.objects.filter(totp_required=True).exists()


def get_enrolled_person_ids() -> set[int]:
    return set(Authenticator.objects.filter(type=Authenticator.Type.TOTP).values_list("user_id", flat=True))


def is_totp_enrolled(person: Person) -> bool:
    return Authenticator.objects.filter(type=Authenticator.Type.TOTP, user=person).exists()


def is_enrollment_required(person: Person) -> bool:
    """Return True if `person` must enroll in TOTP. With single sign-on, the provider enforces the second factor."""
    return not person.sso_identity and is_totp_required() and not is_totp_enrolled(person)


def enable_totp(secret: str, code: str, *, actor: Actor) -> tuple[Person, list[str]]:
    """Verify `code`, enroll `actor` with `secret` and end their sessions. Return the person and recovery codes."""
    if not validate_totp_code(secret, code):
        raise InvalidInputError(
            {"code": "The authentication code is invalid or expired. Check the authenticator device’s clock."}
        )
    with policy_transaction():
        if is_totp_enrolled(person := people.get_person(actor.id)):
            raise ConflictError(f"Two-step sign-in is already enabled for {person}.")
        # Validating the code again marks it as used, which prevents replay.
        TOTP.activate(person, secret).validate_code(code)
        recovery_codes = RecoveryCodes.activate(person).get_unused_codes()
        people.end_sessions(person)
        record_site_event("totp.enabled", actor=actor, name=person.username)
    return person, recovery_codes


def disable_totp(*, actor: Actor) -> None:
    with policy_transaction():
        if is_totp_required():
            raise ConflictError(
                "An admin requires two-step sign-in for all accounts. To replace your authenticator, request a reset."
            )
        if Authenticator.objects.filter(user=(person := people.get_person(actor.id))).delete()[0]:
            record_site_event("totp.disabled", actor=actor, name=person.username)


def reset_totp(person_id: int, *, actor: Actor) -> None:
    """Recover the account `person_id`: delete its authenticators, end its sessions and revoke its tokens."""
    with people.admin_transaction(actor):
        Authenticator.objects.filter(user=(person := people.get_person(person_id))).delete()
        record_site_event("totp.reset", actor=actor, name=person.username)
        people.end_sessions(person)
        tokens.revoke_all_tokens(person, actor)


def set_totp_required(is_required: bool, *, actor: Actor) -> None:
    """Make TOTP mandatory if `is_required` is True, else optional.

    Making it mandatory ends the sessions of unenrolled people, because enrollment is checked only at sign-in.
    """
    with people.admin_transaction(actor):
        if is_required == is_totp_required():
            return
        if is_required:
            unenrolled_people = Person.objects.filter(sso_identity="").exclude(pk__in=get_enrolled_person_ids())
            if actor.person in unenrolled_people:
                raise ConflictError(f"{actor.name} has no two-step sign-in. Enable it for your own account first.")
            for person in unenrolled_people:
                people.end_sessions(person)
        SignInPolicy.objects.update_or_create(id=1, defaults={"totp_required": is_required})
        old_values, new_values = {"totp_required": not is_required}, {"totp_required": is_required}
        record_site_event("sign_in_policy.changed", actor=actor, name="sign-in", before=old_values, after=new_values)
