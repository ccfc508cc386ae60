"""Assigns due runs to this worker's threads."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable
from functools import partial
from uuid import UUID

from django.conf import settings
from django.db import models
from django.db.models import F, Q, Subquery, Window
from django.db.models.functions import RowNumber
from django.db.models.lookups import Exact
from django.utils import timezone

from approvals.agent.driver import RunDriver
from approvals.agent.worker_state import WorkerState
from approvals.audit.chain import DamagedRecordError
from approvals.db.compiled_queries import CompiledQuery, QueryParameter
from approvals.db.connections import acquire_connection
from approvals.gate.errors import NotFoundError
from approvals.models import Run, Site
from approvals.worker import sweep
from approvals.worker.sweep import MAX_SUSPECT_RUNS_BY_TAKEOVERS
from tools import threads

logger = logging.getLogger(__name__)

_due_runs_query = CompiledQuery(
    lambda: (
        Run.objects.filter(status="queued")
        .filter(
            Q(due_at__lte=QueryParameter("now", models.DateTimeField()))
            | Q(Exact(Subquery(Site.objects.values("paused")), False), due_at=None)
        )
        .annotate(rank=Window(RowNumber(), partition_by="submitter", order_by=[Exact(F("turn"), 0), "takeovers", "id"]))
        .filter(rank__lte=QueryParameter("max_rank", models.IntegerField()))
        .values_list("id", "submitter", "turn", "takeovers", "rank")
    )
)


class Scheduler:
    def __init__(self, worker_state: WorkerState) -> None:
        self.worker_state, self.capacity = worker_state, settings.SAYSO_WORKER_THREADS
        # Resumed runs may exceed `capacity` by `reserve_thread_count`, and submitters with fewer than
        # `low_load_threshold` active runs by twice that.
        self.reserve_thread_count, self.low_load_threshold = max(2, self.capacity // 5), max(1, self.capacity // 50)
        self.drivers: dict[UUID, RunDriver] = {}
        # Runs whose driver failed. The sweep takes them over as if this worker had died.
        self.abandoned_run_ids: set[UUID] = set()
        self.poll_requested = threading.Event()
        self._suspect_run_takeovers: dict[UUID, int] = {}
        self._rescheduled_run_ids: set[UUID] = set()
        self._has_backlog = False
        self._lock = threading.Lock()

    def schedule_runs(self, run_ids: Iterable[UUID]) -> None:
        """Start `run_ids` in order, up to `capacity`. At capacity or with a backlog, trigger `poll_due_runs`
        instead.
        """
        with self._lock:
            for run_id in run_ids:
                if run_id in self.drivers:
                    self._rescheduled_run_ids.add(run_id)
                elif self._has_backlog or len(self.drivers) >= self.capacity:
                    self.poll_requested.set()
                else:
                    self._start_driver(run_id)

    def poll_due_runs(self) -> None:
        """Start due runs from the database: resumed runs first, then round-robin by submitter."""
        self._clear_recovered_suspect_runs()
        due_runs = _due_runs_query(now=timezone.now(), max_rank=self.capacity + 2 * self.reserve_thread_count)
        with self._lock:
            run_counts = Counter(driver.submitter_id for driver in self.drivers.values())
            self._has_backlog = False
            for run_id, submitter_id, turn, takeovers, _ in sorted(
                due_runs, key=lambda row: (not row[2], run_counts[row[1]] + row[4])
            ):
                reserve_factor = 2 if run_counts[submitter_id] < self.low_load_threshold else 1 if turn else 0
                if run_id in self.drivers or not self._is_within_suspect_limit(takeovers):
                    continue
                if len(self.drivers) >= self.capacity + reserve_factor * self.reserve_thread_count:
                    self._has_backlog = True
                    continue
                run_counts[submitter_id] += 1
                if takeovers in MAX_SUSPECT_RUNS_BY_TAKEOVERS:
                    self._suspect_run_takeovers[run_id] = takeovers
                self._start_driver(run_id, submitter_id)

    def recover_abandoned_runs(self) -> None:
        for run_id in list(self.abandoned_run_ids):
            sweep.apply_operation_to_runs([run_id], partial(sweep.recover_abandoned_run, self.worker_state.id))
            self.abandoned_run_ids.discard(run_id)

    def _clear_recovered_suspect_runs(self) -> None:
        """Remove the runs whose `takeovers` was reset to 0 from `_suspect_run_takeovers`, even if they are running."""
        if not (suspect_run_ids := list(self._suspect_run_takeovers)):
            return
        with acquire_connection():
            recovered_run_ids = list(
                Run.objects.filter(id__in=suspect_run_ids, takeovers=0).values_list("id", flat=True)
            )
        with self._lock:
            for run_id in recovered_run_ids:
                self._suspect_run_takeovers.pop(run_id, None)

    def _is_within_suspect_limit(self, takeovers: int) -> bool:
        if takeovers not in MAX_SUSPECT_RUNS_BY_TAKEOVERS:
            return True
        return (
            len(self._suspect_run_takeovers)
            < MAX_SUSPECT_RUNS_BY_TAKEOVERS[max([takeovers, *self._suspect_run_takeovers.values()])]
        )

    def _start_driver(self, run_id: UUID, submitter_id: int | None = None) -> None:
        if not self.worker_state.is_stopping and run_id not in self.abandoned_run_ids:
            driver = self.drivers[run_id] = RunDriver(run_id, self.worker_state)
            driver.submitter_id = submitter_id
            threads.run_in_thread(self._run_driver, driver)

    def _run_driver(self, driver: RunDriver) -> None:
        run_id = driver.run_id
        try:
            try:
                driver.drive_run()
            except DamagedRecordError as error:
                sweep.quarantine_run(run_id, error)
        except NotFoundError:
            pass  # the broker message predates a database restore
        except Exception:
            logger.exception("run %s: unhandled exception in the agent loop", run_id)
            self.abandoned_run_ids.add(run_id)
        finally:
            with self._lock:
                del self.drivers[run_id]
                if self._suspect_run_takeovers.pop(run_id, None) or self._has_backlog:
                    self.poll_requested.set()
                if run_id in self._rescheduled_run_ids:
                    self._rescheduled_run_ids.remove(run_id)
                    self._start_driver(run_id)
