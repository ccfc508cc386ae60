"""Detection of attempts that are still executing after their result was counted as lost."""

from approvals.db.connections import acquire_connection
from approvals.models import Call, Worker

# The suffix of the note of an unknown call whose approved retry starts once its previous attempt has ended.
DEFERRED_RETRY_NOTE = "The call is tried again only after that attempt has ended."


def has_live_attempt(call: Call) -> bool:
    """Return True if the latest attempt of the gated `call` has no outcome and its worker's lease is valid."""
    if not (call.gated and call.worker_id):
        return False
    with acquire_connection():
        return Worker.objects.filter_alive().filter(id=call.worker_id).exists()


def has_deferred_retry(call: Call) -> bool:
    return call.status == "unknown" and call.note.endswith(DEFERRED_RETRY_NOTE)
