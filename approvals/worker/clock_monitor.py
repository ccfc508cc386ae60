"""Detects that the clock was set back, and moves every stored due time back by the same step.

Due times are wall-clock times, because they outlive processes. Leases use the database's clock: see `LeaseMonitor`.
"""

import logging
import socket
import time
from collections import defaultdict
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from approvals.audit.actor import SYSTEM_ACTOR
from approvals.audit.events import policy_transaction, record_site_event
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, ClockReading, Invitation, Message, ModelRateLimit, Run
from approvals.worker.sweep import apply_operation_to_runs

logger = logging.getLogger(__name__)
POLL_INTERVAL_SECONDS = 1
MIN_STEP = timedelta(seconds=1)
# Only one host compares its clock, or skew would count as a step. Another replaces it after this much inactivity.
HOST_TIMEOUT = timedelta(seconds=5)
# The due times outside runs and calls. Add every new one here.
DUE_TIME_FIELDS = ((ModelRateLimit, "expires_at"), (Message, "due_at"))
EXPIRY_FIELDS = ((Invitation, "expires_at"), (Session, "expire_date"))
# A larger step suggests a clock that is not yet set, as after a boot. Expiry is irreversible, and moving it would
# expire every call, invitation and session as soon as the clock is corrected.
MAX_EXPIRY_STEP = timedelta(days=1)


class ClockMonitor:
    def __init__(self) -> None:
        self.host = socket.gethostname()
        # The newest `ClockReading.read_at`, and the monotonic time at which this process first saw it.
        self._read_at: datetime | None = None
        self._seen_at = 0.0

    def poll_clock(self) -> None:
        """Store a new reading of the clock. If it is earlier than expected, correct the due times."""
        reading, _ = ClockReading.objects.get_or_create(id=1, defaults={"host": self.host, "read_at": timezone.now()})
        if reading.read_at != self._read_at:
            self._read_at, self._seen_at = reading.read_at, time.monotonic()
        if reading.host != self.host and self._get_reading_age() < HOST_TIMEOUT:
            return
        _reschedule_runs(reading)
        reading_age, now, seen_at = self._get_reading_age(), timezone.now(), time.monotonic()
        unchanged_reading = ClockReading.objects.filter(read_at=reading.read_at)
        with transaction.atomic():
            if not unchanged_reading.update(host=self.host, read_at=now):
                return
            if (step := reading.read_at + reading_age - now) >= MIN_STEP:
                _correct_due_times(reading, step, now - reading_age - timedelta(seconds=POLL_INTERVAL_SECONDS))
        self._read_at, self._seen_at = now, seen_at
        if step >= MIN_STEP:
            _reschedule_runs(reading)

    def _get_reading_age(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self._seen_at)


def _correct_due_times(reading: ClockReading, step: timedelta, earliest_step_time: datetime) -> None:
    """Subtract `step` from the due times, and store those of runs and calls in `reading` for `_reschedule_runs`.

    A run or call whose wait began after `earliest_step_time` already used the new clock, and is left unchanged.
    """
    logger.warning("The clock was set back by %.0f seconds. Correcting the due times.", step.total_seconds())
    # The new policy version also rejects run transactions that read the clock before the step.
    with policy_transaction():
        record_site_event("site.clock_set_back", actor=SYSTEM_ACTOR, seconds=round(step.total_seconds()))
        is_expiry_moved = step <= MAX_EXPIRY_STEP
        for model, field_name in [*DUE_TIME_FIELDS, *(EXPIRY_FIELDS if is_expiry_moved else ())]:
            due_rows = model._default_manager.filter(**{f"{field_name}__isnull": False})
            due_rows.update(**{field_name: F(field_name) - step})
        _correct_cache_expiry(step)
        new_clock_range = (earliest_step_time, timezone.now())
        queued_runs = Run.objects.filter(status="queued", due_at__isnull=False).exclude(due_at__range=new_clock_range)
        pending_calls = Call.objects.filter(due_at__isnull=False).exclude(parked_at__range=new_clock_range)
        due_times_by_run_id = defaultdict(list)
        for run_id, due_at in [
            *queued_runs.values_list("id", "due_at"),
            *(pending_calls.values_list("run_id", "expires_at") if is_expiry_moved else ()),
        ]:
            due_times_by_run_id[str(run_id)].append(str(due_at))
        reading.step, reading.outdated_due_times = step, list(due_times_by_run_id.items())
        reading.save(update_fields=["step", "outdated_due_times"])


def _correct_cache_expiry(step: timedelta) -> None:
    """Subtract `step` from the expiry of the cache's entries, which hold the sign-in rate limits."""
    expiry_sql = "expires + %s::interval" if connection.vendor == "postgresql" else "datetime(expires, %s)"
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {settings.CACHES['default']['LOCATION']} SET expires = {expiry_sql}",
            [f"-{step.total_seconds():.0f} seconds"],
        )


def _reschedule_runs(reading: ClockReading) -> None:
    """Subtract `reading.step` from `reading.outdated_due_times`. Idempotent, so it is repeated if interrupted."""
    due_times_by_run_id = {UUID(run_id): due_times for run_id, due_times in reading.outdated_due_times}
    # The row is not sealed, so a negative `step` must not be able to extend a call's expiry.
    if not due_times_by_run_id or reading.step < MIN_STEP:
        return

    def reschedule_run(run_transaction: RunTransaction) -> None:
        run, outdated_due_times = run_transaction.run, due_times_by_run_id[run_transaction.run.id]
        if run.due_at and str(run.due_at) in outdated_due_times:
            run.due_at -= reading.step
        for call in run_transaction.calls:
            if call.due_at and call.expires_at and str(call.expires_at) in outdated_due_times:
                call.due_at, call.expires_at = call.due_at - reading.step, call.expires_at - reading.step
                run_transaction.log_event("call.rescheduled", call, expires_at=str(call.expires_at))

    apply_operation_to_runs(due_times_by_run_id, reschedule_run)
    ClockReading.objects.filter(step=reading.step).update(outdated_due_times=[])
