"""A pool of daemon threads for functions that may never return.

ThreadPoolExecutor has a fixed size and joins its threads at exit, so hung tools would exhaust it and then block
shutdown. These threads are created on demand, reused and never joined.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

IDLE_TIMEOUT_SECONDS = 60

_idle_queues: list[SimpleQueue[Any]] = []


def run_in_thread[T](function: Callable[..., T], *arguments: object) -> Future[T]:
    future: Future[T] = Future()
    try:
        job_queue = _idle_queues.pop()
    except IndexError:
        job_queue = SimpleQueue()
        threading.Thread(target=_process_jobs, args=[job_queue], daemon=True).start()
    job_queue.put((future, function, arguments))
    return future


def _process_jobs(job_queue: SimpleQueue[Any]) -> None:
    while True:
        try:
            job = job_queue.get(timeout=IDLE_TIMEOUT_SECONDS)
        except Empty:
            try:
                _idle_queues.remove(job_queue)
            except ValueError:
                continue  # `run_in_thread` has just popped this queue, and will put a job on it
            return
        _run_job(*job)
        del job
        _idle_queues.append(job_queue)


def _run_job(future: Future[Any], function: Callable[..., object], arguments: tuple[object, ...]) -> None:
    try:
        result = function(*arguments)
    except BaseException as error:  # a tool may call sys.exit()
        future.set_exception(error)
    else:
        future.set_result(result)
