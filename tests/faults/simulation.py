"""Simulated workers that execute one step at a time, and a fake bank that records the actual side effects."""

import os
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from django.utils import timezone

from approvals.agent.driver import RunDriver
from approvals.agent.planner import RunToolsStep
from approvals.agent.worker_state import WorkerState
from approvals.models import Worker
from tools import Tool, ToolContext, ToolError, previews

PaymentOutcome = Literal["well", "declined", "time_out"]


class FakeBank:
    def __init__(self):
        self.fee, self.side_effects = 0, []

    def build_tools(self):
        def send_payment(context: ToolContext, amount: int, ending: PaymentOutcome = "well") -> str:
            """Send money."""
            if ending == "declined":
                raise ToolError("Declined.")
            self.side_effects.append((context.idempotency_key, amount))
            if ending == "time_out":
                raise TimeoutError
            return "Sent."

        def preview_payment(amount: int):
            return previews.fields({"Amount": amount, "Fee": self.fee})

        return [
            Tool(send_payment, name="send"),
            Tool(send_payment, name="send_shown", preview=preview_payment),
            Tool(send_payment, name="send_keyed", idempotent=True),
        ]

    def count_side_effects(self):
        """Return the number of side effects by idempotency key, which is the call's ID."""
        return Counter(idempotency_key for idempotency_key, _ in self.side_effects)


@dataclass
class SimulatedJob:
    """A run driver and the step that it executes next."""

    driver: RunDriver
    step: object
    has_executed: bool = False

    @property
    def gated_attempt(self):
        is_gated = isinstance(self.step, RunToolsStep) and self.step.attempts[0].is_gated
        return self.step.attempts[0] if is_gated else None

    def execute_tool(self):
        """Execute the tool of `gated_attempt` immediately. The next step stores the result."""
        future = self.gated_attempt.start_execution()
        future.exception(30)
        self.gated_attempt.start_execution, self.has_executed = lambda: future, True

    def block_tool(self):
        """Make `gated_attempt` exceed its deadline in the next step. Return a callback that then executes the tool."""
        attempt, original_start, future = self.gated_attempt, self.gated_attempt.start_execution, Future()

        def start_blocked_attempt():
            attempt.result_future = future
            return future

        def finish_attempt():
            tool_future = original_start()
            error = tool_future.exception(30)
            future.set_exception(error) if error else future.set_result(tool_future.result())

        attempt.start_execution = start_blocked_attempt
        return finish_attempt


@dataclass
class SimulatedWorker:
    state: WorkerState = field(default_factory=WorkerState)
    jobs: dict = field(default_factory=dict)
    # One callback for each blocked tool call; see `SimulatedJob.block_tool`.
    unblock_callbacks: list = field(default_factory=list)

    def __post_init__(self):
        create_worker_lease(self.state.id)

    def release_lease(self):
        Worker.objects.filter(id=self.state.id).delete()


def create_worker_lease(worker_id):
    """Store a lease for `worker_id` that outlasts the test, unless it has one."""
    lease_fields = {"host": "host1", "pid": 7, "lease_until": timezone.now() + timedelta(days=1)}
    return Worker.objects.get_or_create(id=worker_id, defaults=lease_fields)[0]


def get_example_count(default_count):
    """Return the number of Hypothesis examples: FAULT_EXAMPLES if it is set, else `default_count`."""
    return int(os.environ.get("FAULT_EXAMPLES", default_count))
