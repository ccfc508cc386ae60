"""Runs periodic jobs on background threads."""

import logging
import threading
import time
from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connections

logger = logging.getLogger(__name__)
MIN_INTERVAL_SECONDS = 0.05


def start_periodic_job(
    interval_seconds: float, job: Callable[[], object], wake_event: threading.Event | None = None
) -> None:
    """Run `job` on a new thread, immediately and then every `interval_seconds`, even if it raises.

    Setting `wake_event` ends the current interval early.
    """
    job_name, wake_event = getattr(job, "__qualname__", "periodic_job"), wake_event or threading.Event()

    def run_job_loop() -> None:
        is_database_down = False
        while True:
            try:
                job()
                is_database_down = False
            except Exception as error:
                if not isinstance(error, OperationalError | InterfaceError):
                    logger.exception("Periodic job %s failed", job_name)
                elif not is_database_down:
                    logger.warning("Periodic job %s is waiting for the database: %s", job_name, error)
                    is_database_down = True
                connections.close_all()
            if wake_event.wait(min(interval_seconds, 1) if is_database_down else interval_seconds):
                time.sleep(MIN_INTERVAL_SECONDS)
                wake_event.clear()

    threading.Thread(target=run_job_loop, name=job_name, daemon=True).start()
