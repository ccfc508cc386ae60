"""A limit on the number of concurrent memory-intensive reads in one process."""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from tools.errors import ToolError


class SlotPool:
    def __init__(self, slot_count: int, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._slots, self._lock = threading.Semaphore(slot_count), threading.Lock()
        self._slots_by_owner = WeakValueDictionary[Hashable, threading.Semaphore]()

    @contextmanager
    def acquire_slot(self, file_name: str, owner: Hashable = None) -> Iterator[None]:
        """Hold a slot for reading `file_name`. Raise ToolError if none is free within `timeout_seconds`.

        An `owner` holds or awaits one slot at a time, so that its backlog does not delay other owners.
        """
        deadline = time.monotonic() + self.timeout_seconds
        with self._lock:
            owner_slots = [] if owner is None else [self._slots_by_owner.setdefault(owner, threading.Semaphore())]
        with ExitStack() as stack:
            for semaphore in (*owner_slots, self._slots):
                if not semaphore.acquire(timeout=max(0, deadline - time.monotonic())):
                    raise ToolError(
                        f"{file_name} was not read: other files were still being read after "
                        f"{self.timeout_seconds} seconds. Try again."
                    )
                stack.callback(semaphore.release)
            yield
