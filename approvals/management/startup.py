"""The startup checks, periodic jobs and shutdown step of the `up` command."""

from concurrent.futures import wait

from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore

from approvals.actions.accounts.invitations import build_first_person_link
from approvals.actions.site import restores
from approvals.actions.site.keys import require_shared_keys
from approvals.audit import keyring
from approvals.models import Person
from approvals.notifications import outbox
from approvals.search import indexer
from approvals.worker import clock_monitor, lease
from approvals.worker.periodic_jobs import start_periodic_job
from tools import threads

CHECKPOINT_INTERVAL_SECONDS = 3


def validate_installation() -> None:
    """Raise `KeyMismatchError` if the key files do not match the database. Pause Sayso if a restore is detected."""
    keyring.require_audit_keys()
    restores.detect_restore()
    require_shared_keys()


def start_periodic_jobs() -> None:
    """Start the periodic jobs in the `up` process, where they do not contend with a worker's runs for the GIL."""
    outbox.start_outbox_jobs()
    start_periodic_job(clock_monitor.POLL_INTERVAL_SECONDS, clock_monitor.ClockMonitor().poll_clock)
    start_periodic_job(1, lease.LeaseMonitor().poll_leases)
    start_periodic_job(24 * 3600, SessionStore.clear_expired)
    start_periodic_job(CHECKPOINT_INTERVAL_SECONDS, restores.sign_checkpoint)
    start_periodic_job(indexer.INDEX_INTERVAL_SECONDS, indexer.index_pending_changes)


def sign_final_checkpoint() -> None:
    """Sign the child processes' last changes, waiting at most `CHECKPOINT_INTERVAL_SECONDS` for the database."""
    wait([threads.run_in_thread(restores.sign_checkpoint)], CHECKPOINT_INTERVAL_SECONDS)


def build_welcome_message() -> str:
    url_line = f"Sayso is at {settings.SAYSO_URL}"
    if Person.objects.exists():
        return url_line
    return f"{url_line}\nCreate the first account with this one-time link: {build_first_person_link()}"
