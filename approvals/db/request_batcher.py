"""Batching of concurrent database requests, so that threads share one statement and one flush to disk."""

import threading
from collections.abc import Callable, Sequence

from approvals.db.connections import is_holding_connection

MAX_BATCH_SIZE = 64


class _BatchRequest[Item, Result]:
    def __init__(self, item: Item) -> None:
        self.item, self.is_processed, self.wakeup_lock = item, False, threading.Lock()
        self.result: Result
        self.wakeup_lock.acquire()


class RequestBatcher[Item, Result]:
    """A batcher without added delay: each batch contains the requests that arrived during the previous batch."""

    def __init__(self, process_batch: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self.process_batch, self._lock = process_batch, threading.Lock()
        self._queue: list[_BatchRequest[Item, Result]] = []

    def __call__(self, item: Item) -> Result:
        if is_holding_connection():
            return self.process_batch([item])[0]
        request: _BatchRequest[Item, Result] = _BatchRequest(item)
        with self._lock:
            self._queue.append(request)
            is_leader = self._queue[0] is request
        if not is_leader:
            request.wakeup_lock.acquire()
        if not request.is_processed:
            self._process_next_batch()
        if isinstance(request.result, BaseException):
            raise request.result
        return request.result

    def _process_next_batch(self) -> None:
        """Process one batch on the leader's thread, then wake the batch's other threads and the next leader."""
        batch = self._queue[:MAX_BATCH_SIZE]
        results: Sequence[object]
        try:
            results = self.process_batch([request.item for request in batch])
        except BaseException as error:
            results = [error] * len(batch)
        with self._lock:
            del self._queue[: len(batch)]
            next_leader = self._queue[:1]
        for request, result in zip(batch, results, strict=True):
            request.result, request.is_processed = result, True  # type: ignore[assignment]
        for request in (*next_leader, *batch[1:]):
            request.wakeup_lock.release()
