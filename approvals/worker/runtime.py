"""Starts and gracefully stops the scheduler, lease and periodic jobs of one worker process."""

import logging
import threading
import time

from django.conf import settings
from django.db import Error, connection

from approvals.agent.worker_state import WorkerState
from approvals.db.connections import enable_connection_pool
from approvals.gate.preparation import timed_out_previews
from approvals.worker import lease, sweep, wait_monitor
from approvals.worker.periodic_jobs import start_periodic_job
from approvals.worker.scheduler import Scheduler

logger = logging.getLogger(__name__)
POOL_SIZE_BY_VENDOR = {"postgresql": 6, "sqlite": 1}
# Python cannot stop a thread. Above this many hung tools, the process exits so that it is restarted.
MAX_HUNG_TOOLS = 200


class WorkerRuntime:
    def __init__(self) -> None:
        self.state = WorkerState()
        self.scheduler, self.lease = Scheduler(self.state), lease.WorkerLease(self.state.id)
        self.stop_event = threading.Event()

    def start_worker(self) -> None:
        self.lease.renew_lease()
        connection.close()
        enable_connection_pool(POOL_SIZE_BY_VENDOR[connection.vendor])
        start_periodic_job(self.lease.heartbeat_interval_seconds, self.lease.renew_lease)
        start_periodic_job(0.5, self._poll_database, wake_event=self.scheduler.poll_requested)
        start_periodic_job(0.4, wait_monitor.WaitMonitor(self.scheduler).poll_waits)
        start_periodic_job(1, self._recover_runs)
        start_periodic_job(1, sweep.process_due_calls)
        start_periodic_job(1, sweep.apply_new_rules)
        start_periodic_job(3600, lease.delete_expired_workers)
        start_periodic_job(3600, wait_monitor.delete_stale_partial_responses)

    def stop_worker(self) -> None:
        """Requeue runs in an interruptible wait, and wait up to `SAYSO_GRACE_SECONDS` for gated calls to finish.

        The process must exit afterwards.
        """
        self.state.is_stopping, deadline = True, time.monotonic() + settings.SAYSO_GRACE_SECONDS
        while (drivers := list(self.scheduler.drivers.values())) and time.monotonic() < deadline:
            for driver in drivers:
                if wait := driver.current_wait:
                    wait.interrupt_wait()
            time.sleep(0.05)
        for driver in drivers:
            logger.warning(
                "run %s: still executing after SAYSO_GRACE_SECONDS=%g", driver.run_id, settings.SAYSO_GRACE_SECONDS
            )
        try:
            self.lease.release_lease()
        except Error as error:
            logger.warning(
                "Could not release the lease of worker %s; it expires within %s seconds: %s",
                self.state.id,
                settings.SAYSO_LEASE_SECONDS,
                error,
            )

    def _poll_database(self) -> None:
        self.state.rate_limits.load_rate_limits()
        self.scheduler.poll_due_runs()

    def _recover_runs(self) -> None:
        lease.delete_dead_local_workers()
        sweep.recover_orphaned_runs(self.lease.get_live_worker_ids)
        self.scheduler.recover_abandoned_runs()
        self.enforce_hung_tool_limit()

    def enforce_hung_tool_limit(self) -> None:
        hung_tool_count = len(self.state.hung_tool_futures) + len(timed_out_previews)
        if hung_tool_count > MAX_HUNG_TOOLS and not self.stop_event.is_set():
            logger.error(
                "Stopping the worker: %s hung tools exceed MAX_HUNG_TOOLS=%s.", hung_tool_count, MAX_HUNG_TOOLS
            )
            self.stop_event.set()
