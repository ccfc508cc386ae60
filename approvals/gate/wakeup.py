"""Wake-up messages to workers through the broker. A lost message only adds latency, because workers also poll."""

import logging
import threading
import time
from functools import cache
from queue import SimpleQueue
from uuid import UUID

from celery import current_app

logger = logging.getLogger(__name__)
WAKE_TASK_NAME = "sayso.look_at"
# Run ids queued within this interval after a message are batched into the next message.
BATCH_INTERVAL_SECONDS = 0.02


def wake_workers(run_id: UUID) -> None:
    """Queue a wake-up message for `run_id`. Never blocks or raises, even if the broker is down."""
    _get_wakeup_queue().put(run_id)


@cache
def _get_wakeup_queue() -> SimpleQueue[UUID]:
    wakeup_queue: SimpleQueue[UUID] = SimpleQueue()
    threading.Thread(target=_publish_wakeups, args=[wakeup_queue], name="wake", daemon=True).start()
    return wakeup_queue


def _publish_wakeups(wakeup_queue: SimpleQueue[UUID]) -> None:
    is_broker_down = False
    while True:
        run_ids = [wakeup_queue.get(), *(wakeup_queue.get() for _ in range(wakeup_queue.qsize()))]
        try:
            current_app.send_task(WAKE_TASK_NAME, [[str(run_id) for run_id in run_ids]], ignore_result=True)
            is_broker_down = False
        except Exception as error:
            if not is_broker_down:
                logger.warning("Could not publish to the broker; workers fall back to polling for runs: %s", error)
            is_broker_down = True
        time.sleep(1 if is_broker_down else BATCH_INTERVAL_SECONDS)
