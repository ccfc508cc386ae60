"""The pause switch. While Sayso is paused, no gated call starts, but decisions are still accepted."""

from approvals.actions.permissions import require_role
from approvals.actions.validation import validate_text
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.restore_gaps import read_restore_gaps
from approvals.gate.errors import ConflictError
from approvals.models import Role, Site

MAX_REASON_CHARACTERS = 500


def set_pause_state(is_paused: bool, reason: str = "", *, actor: Actor) -> bool:
    """Set the pause switch to `is_paused` with `reason`, and return True if the state changed.

    Workers detect a resume without a wake-up message.
    """
    require_role(actor, Role.ADMIN)
    reason = validate_text("reason", reason, MAX_REASON_CHARACTERS)
    with policy_transaction():
        site = Site.objects.get()
        old_values = {"paused": site.paused, "reason": site.pause_reason}
        if site.paused == is_paused and (not is_paused or reason in ("", site.pause_reason)):
            return False
        if not is_paused and read_restore_gaps().unacknowledged_ranges:
            raise ConflictError(
                "Cannot resume: the database has a restore gap, so calls could execute twice. Run `sayso restored`."
            )
        if not is_paused and site.confirmation_salt:
            raise ConflictError(
                "Cannot resume: an admin must first confirm the restore, through the link from `sayso restored`."
            )
        Site.objects.update(paused=is_paused, pause_reason=reason if is_paused else "")
        new_values = {"paused": is_paused, "reason": reason}
        record_site_event(
            "site.paused" if is_paused else "site.resumed", actor=actor, before=old_values, after=new_values
        )
    return True
