"""Monitors long waits: stores partial model responses for display, and interrupts the waits of cancelled runs."""

import time
from uuid import UUID

from approvals.db.connections import acquire_connection
from approvals.models import PartialResponse, Run
from approvals.worker.scheduler import Scheduler
from tools.results import sanitize_text

LONG_WAIT_SECONDS = 0.3


class WaitMonitor:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        # The turn and chunk count of each stored `PartialResponse`, by run id.
        self._saved_progress: dict[UUID, tuple[int, int]] = {}

    def poll_waits(self) -> None:
        cutoff_time = time.monotonic() - LONG_WAIT_SECONDS
        drivers = list(self.scheduler.drivers.values())
        long_waits = {
            driver.run_id: wait for driver in drivers if (wait := driver.current_wait) and wait.started_at < cutoff_time
        }
        if not long_waits and not self._saved_progress:
            return
        progress_by_run_id = {
            run_id: (wait.turn, len(wait.text_chunks)) for run_id, wait in long_waits.items() if wait.text_chunks
        }
        changed_run_ids = [
            run_id
            for run_id, run_progress in progress_by_run_id.items()
            if run_progress != self._saved_progress.get(run_id)
        ]
        partial_responses = [
            PartialResponse(run_id, long_waits[run_id].turn, sanitize_text("".join(long_waits[run_id].text_chunks)))
            for run_id in changed_run_ids
        ]
        with acquire_connection():
            owned_run_ids = Run.objects.filter(status="running", worker_id=self.scheduler.worker_state.id).values_list(
                "id", flat=True
            )
            for run_id in long_waits.keys() - set(owned_run_ids):
                long_waits[run_id].interrupt_wait()
            PartialResponse.objects.bulk_create(
                partial_responses, update_conflicts=True, unique_fields=["run_id"], update_fields=["turn", "text"]
            )
            if finished_run_ids := self._saved_progress.keys() - progress_by_run_id.keys():
                PartialResponse.objects.filter(run_id__in=finished_run_ids).delete()
        self._saved_progress = progress_by_run_id


def delete_stale_partial_responses() -> None:
    with acquire_connection():
        PartialResponse.objects.exclude(run_id__in=Run.objects.filter(status="running").values("id")).delete()
