"""State shared by the threads of one worker process."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from approvals.agent.rate_limits import RateLimits


@dataclass
class WorkerState:
    id: UUID = field(default_factory=uuid4)
    # While True, the worker starts no runs and requeues each active run after its current step.
    is_stopping: bool = False
    rate_limits: RateLimits = field(default_factory=RateLimits)
    # Tool calls that are past their deadline and still occupy a thread.
    hung_tool_futures: set[Future[Any]] = field(default_factory=set)


class InterruptibleWait:
    """A wait for a model response or for read-only calls, which another thread may monitor and interrupt."""

    def __init__(self, turn: int) -> None:
        self.started_at, self.turn = time.monotonic(), turn
        # The response text streamed so far.
        self.text_chunks: list[str] = []
        self.is_interrupted = False
        self.on_interrupt: Callable[[], object] | None = None

    def interrupt_wait(self) -> None:
        self.is_interrupted = True
        if callback := self.on_interrupt:
            callback()
