"""A bounded pool of database connections."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from tools.errors import ToolError
from tools.sql import limits


class ConnectionPool:
    """A fixed number of connection slots, granted in the order of the requests.

    A released connection passes directly to the next waiting caller, so the pool holds no idle connection that could
    go stale. The caller opens its own connection if it receives none, and so gets the server's error without delay.
    """

    def __init__(self, size: int) -> None:
        self.size = self._free_slot_count = size
        self._lock = threading.Lock()
        self._waiters: deque[Future[Any]] = deque()

    def acquire_slot(self) -> Any:
        """Wait for a slot. Return the connection that its previous holder released, or None."""
        with self._lock:
            if self._free_slot_count:
                self._free_slot_count -= 1
                return None
            self._waiters.append(waiter := Future[Any]())
        try:
            return waiter.result(limits.POOL_TIMEOUT_SECONDS)
        except TimeoutError:
            with self._lock:
                if waiter.done():
                    return waiter.result()
                self._waiters.remove(waiter)
        raise ToolError(
            f"Timed out after {limits.POOL_TIMEOUT_SECONDS} seconds waiting for a database connection: all "
            f"{self.size} connections of the pool are in use. The statement was not executed. Retry later."
        )

    def release_slot(self, connection: Any) -> None:
        """Release a slot with `connection`, which has no session state, or with None. Close it if no caller waits."""
        with self._lock:
            if self._waiters:
                self._waiters.popleft().set_result(connection)
                return
            if connection:
                connection.close()
            self._free_slot_count += 1
