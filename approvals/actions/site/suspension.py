"""The suspension of sign-ins, tokens, runs and notifications from a restore until an admin confirms it.

A restored password or role may have been revoked since the backup. An admin therefore also needs the confirmation
link, which only `sayso restored` prints.
"""

import secrets

from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac

from approvals.actions.accounts import people
from approvals.actions.site.lost_revocations import replay_revocations
from approvals.actions.site.pause import set_pause_state
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.policy_journal import list_lost_events
from approvals.gate.errors import ConflictError, NotAllowedError
from approvals.gate.policy import get_current_policy
from approvals.models import Event, Person, Role, Site
from approvals.models.person import new_session_salt

SUSPENDED_KIND, CONFIRMED_KIND = "site.suspended", "site.restore_confirmed"


def suspend_site(pause_reason: str, *, actor: Actor) -> None:
    """Pause and suspend Sayso, end all sessions and links, and replay the revocations that the database lost."""
    with policy_transaction():
        set_pause_state(True, pause_reason, actor=actor)
        Site.objects.update(restored_at=timezone.now(), confirmation_salt=secrets.token_hex(16))
        # The salt also ends a sign-in in progress, and the deletion one that waits for its TOTP code.
        Person.objects.update(session_salt=new_session_salt())
        Session.objects.all().delete()
        for person in Person.objects.filter(invitation__isnull=False):
            people.withdraw_invitation(person, actor)
        replay_revocations(list_lost_events(SUSPENDED_KIND))
        record_site_event(SUSPENDED_KIND, actor=actor)


def build_confirmation_link() -> str:
    return f"{settings.SAYSO_URL}/accounts/restored/{_compute_confirmation_secret()}/"


def is_confirmation_secret(secret: str) -> bool:
    return get_current_policy().is_suspended and constant_time_compare(secret, _compute_confirmation_secret())


def is_sign_in_suspended(person: Person, confirmation_secret: str) -> bool:
    """Return True during a suspension, unless `person` is an admin with the valid `confirmation_secret`."""
    return get_current_policy().is_suspended and not (
        person.has_role(Role.ADMIN) and is_confirmation_secret(confirmation_secret)
    )


def list_unconfirmed_changes() -> list[Event]:
    """Return the known policy changes that were lost since the last confirmation, oldest first."""
    return [event for event in list_lost_events(CONFIRMED_KIND) if not event.kind.startswith("site.")]


def confirm_restore(*, actor: Actor) -> None:
    """End the suspension. Sayso stays paused. `actor` must be an admin who signed in during the suspension."""
    with people.admin_transaction(actor):
        if not (actor.person and actor.via == "page" and actor.person.is_session_current()):
            raise NotAllowedError("Confirming a restore requires a sign-in through the link from `sayso restored`.")
        if not Site.objects.exclude(confirmation_salt="").update(confirmation_salt=""):
            raise ConflictError("No restore is waiting for confirmation.")
        record_site_event(CONFIRMED_KIND, actor=actor)


def _compute_confirmation_secret() -> str:
    # Keyed with django.key, so that the database alone does not reveal the link.
    return salted_hmac("sayso.restore", Site.objects.get().confirmation_salt, algorithm="sha256").hexdigest()
