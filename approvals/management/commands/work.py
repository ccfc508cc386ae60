"""The `work` command: runs one worker process."""

import gc
import logging
import os
import threading
from typing import Any

from agentsite.celery import app
from agentsite.supervisor import install_stop_signal_handlers
from approvals.audit import keyring
from approvals.management.base import SaysoCommand
from approvals.tasks import get_worker_runtime
from approvals.worker.periodic_jobs import start_periodic_job
from tools import registry


class Command(SaysoCommand):
    help = "Run one Celery worker. `up` starts it, and restarts it if it exits."

    def handle(self, **options: Any) -> None:
        stop_event: threading.Event = get_worker_runtime().stop_event
        install_stop_signal_handlers(stop_event)
        # With another installation's keys, the worker would quarantine every run as damaged.
        keyring.require_audit_keys()
        registry.get_local_tools()
        gc.freeze()
        gc.set_threshold(5000, 2, 10)
        get_worker_runtime().start_worker()
        # On a thread, so that runs continue and SIGTERM is handled while Celery waits for its broker.
        start_periodic_job(1, consume_broker_messages)
        while not stop_event.wait(0.25):
            pass
        get_worker_runtime().stop_worker()
        logging.shutdown()
        # No tool may run after the grace period, and a tool's threads would block a normal exit.
        os._exit(0)


def consume_broker_messages() -> None:
    # The solo pool suffices: the task returns immediately, and the scheduler has its own threads.
    app.WorkController(
        pool="solo",
        concurrency=1,
        prefetch_multiplier=100,
        hostname=f"sayso@{get_worker_runtime().state.id}",
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
