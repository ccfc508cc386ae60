"""Drives one run under this worker's lease: executes a step, commits the result, and plans the next step."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError

from approvals.agent import proposals, responses
from approvals.agent.model_request import build_request_body, fit_outcome_to_transcript
from approvals.agent.planner import RunToolsStep, Step, StepKind, StepPlanner
from approvals.agent.providers import messages_api, scripted
from approvals.agent.providers.stream import ModelResponse
from approvals.agent.worker_state import InterruptibleWait, WorkerState
from approvals.db.versioned_write import VersionConflictError
from approvals.gate import execution
from approvals.gate.execution import Attempt
from approvals.gate.run_history import RunHistory
from approvals.gate.run_transaction import RunTransaction, run_in_transaction
from approvals.gate.setups import store_setup

logger = logging.getLogger(__name__)
RECONNECT_DELAY_SECONDS = 0.5


class RunDriver:
    def __init__(self, run_id: UUID, worker_state: WorkerState) -> None:
        self.run_id, self.worker_state, self.history = run_id, worker_state, RunHistory()
        self.planner = StepPlanner(worker_state, self.history)
        self.submitter_id: int | None = None
        # The wait in progress, if it is interruptible.
        self.current_wait: InterruptibleWait | None = None
        self._cached_transaction: RunTransaction | None = None

    def drive_run(self) -> None:
        step = self.acquire_run()
        while step:
            step = self.execute_step(step)

    def acquire_run(self) -> Step:
        # The lease is committed before any preview, so that a preview that kills the worker counts as a takeover.
        return self._commit_result_and_plan_step(self._acquire_lease, has_uncommitted_result=True)

    def execute_step(self, step: Step) -> Step:
        self.planner.prepared_call_cache.clear_entries()
        if isinstance(step, RunToolsStep):
            return self._run_tools(step.attempts)
        return self._call_model() if step is StepKind.CALL_MODEL else self._commit_result_and_plan_step(lambda _: None)

    def _commit_result_and_plan_step(
        self, record_result: Callable[[RunTransaction], object], has_uncommitted_result: bool = False
    ) -> Step:
        """Apply `record_result`, plan the next step, and commit both atomically. Retries on conflicts and outages."""

        def attempt_commit() -> Step:
            # Cleared first, so that the run is reloaded after any exception.
            run_transaction, self._cached_transaction = self._cached_transaction, None
            if not run_transaction:
                run_transaction = RunTransaction.load_run(self.run_id)
                self.history.load_new_events(run_transaction.run)
            run_transaction.begin_transaction()
            record_result(run_transaction)
            step = self.planner.plan_next_step(run_transaction, has_uncommitted_result=has_uncommitted_result)
            run_transaction.commit_transaction()
            self.history.append_events(run_transaction.run, run_transaction.events)
            self._cached_transaction = run_transaction
            return step

        while True:
            with suppress(VersionConflictError):
                return _retry_on_database_error(
                    attempt_commit, self.run_id, self.planner.prepared_call_cache.clear_entries
                )

    def _acquire_lease(self, run_transaction: RunTransaction) -> None:
        run, self.submitter_id = run_transaction.run, run_transaction.run.submitter_id
        is_due = run.due_at <= run_transaction.now if run.due_at else not run_transaction.policy.is_paused
        if run.status != "queued" or not is_due or self.worker_state.is_stopping:
            return
        run.status, run.worker_id, run.due_at = "running", self.worker_state.id, None
        # If the agent is missing, the planner ends the run before any model request.
        if not run.setup_digest and (agent := run_transaction.policy.agents.get(run.agent_id)):
            run.setup_digest = store_setup(agent, run_transaction.policy)
            run_transaction.log_event("run.started", setup=run.setup_digest, model=run.model, max_turns=run.max_turns)

    def _call_model(self) -> Step:
        assert self._cached_transaction
        run, message_count = self._cached_transaction.run, len(self.history.messages)
        wait = self._begin_wait(run.turn + 1)
        result: ModelResponse | messages_api.ModelRequestError
        try:
            if run.scripted:
                result = scripted.build_scripted_response(self.history.messages)
            else:
                request_body = _retry_on_database_error(
                    partial(build_request_body, run, self.history.messages), self.run_id
                )
                result = messages_api.request_model_response(request_body, wait)
        except messages_api.ModelRequestError as error:
            result = error
        self._end_wait(wait)
        call_ids = proposals.generate_call_ids(result) if isinstance(result, ModelResponse) else []

        def record_result(run_transaction: RunTransaction) -> None:
            if run_transaction.run.worker_id != self.worker_state.id or len(self.history.messages) != message_count:
                return
            if isinstance(result, ModelResponse):
                if responses.record_model_response(run_transaction, result):
                    proposals.propose_calls(run_transaction, result, call_ids, self.planner.prepared_call_cache)
            elif not wait.is_interrupted:
                responses.record_model_error(run_transaction, result, self.worker_state)

        return self._commit_result_and_plan_step(record_result)

    def _run_tools(self, attempts: list[Attempt]) -> Step:
        is_gated = attempts[0].is_gated
        # A gated call has side effects, so it is never interrupted.
        wait = InterruptibleWait(0) if is_gated else self._begin_wait(0)
        result_futures = _run_attempts_concurrently(attempts, wait)
        self._end_wait(wait)

        def record_outcomes(run_transaction: RunTransaction) -> None:
            for attempt, result_future in zip(attempts, result_futures, strict=True):
                if result_future or not wait.is_interrupted:
                    size_limited_future = result_future and fit_outcome_to_transcript(
                        result_future, self.history.messages, run_transaction.calls
                    )
                    execution.record_outcome(run_transaction, attempt, size_limited_future)

        try:
            return self._commit_result_and_plan_step(record_outcomes, has_uncommitted_result=is_gated)
        finally:
            for attempt, result_future in zip(attempts, result_futures, strict=True):
                if not result_future:
                    self._register_late_result_callback(attempt)

    def _begin_wait(self, turn: int) -> InterruptibleWait:
        self.current_wait = wait = InterruptibleWait(turn)
        wait.is_interrupted = self.worker_state.is_stopping
        return wait

    def _end_wait(self, wait: InterruptibleWait) -> None:
        self.current_wait = None
        if wait.is_interrupted:
            self._cached_transaction = None  # another transaction has probably modified the run

    def _register_late_result_callback(self, attempt: Attempt) -> None:
        def handle_late_result(result_future: Future[Any]) -> None:
            self.worker_state.hung_tool_futures.discard(result_future)
            if attempt.is_gated:
                record_outcome = partial(execution.record_outcome, attempt=attempt, outcome=result_future)
                _retry_on_database_error(partial(run_in_transaction, record_outcome, self.run_id), self.run_id)

        assert attempt.result_future
        self.worker_state.hung_tool_futures.add(attempt.result_future)
        attempt.result_future.add_done_callback(handle_late_result)


def _run_attempts_concurrently(attempts: list[Attempt], wait: InterruptibleWait) -> list[Future[Any] | None]:
    """Return the completed future of each of `attempts`, or None if it timed out or `wait` was interrupted."""
    wakeup_queue: SimpleQueue[object] = SimpleQueue()
    wait.on_interrupt = partial(wakeup_queue.put, None)
    result_futures = []
    for attempt in attempts:
        result_futures.append(result_future := attempt.start_execution())
        result_future.add_done_callback(wakeup_queue.put)
    for attempt, result_future in zip(attempts, result_futures, strict=True):
        while (
            not (result_future.done() or wait.is_interrupted)
            and (remaining_seconds := attempt.deadline - time.monotonic()) > 0
        ):
            with suppress(Empty):
                wakeup_queue.get(timeout=remaining_seconds)
    return [result_future if result_future.done() else None for result_future in result_futures]


def _retry_on_database_error[T](
    operation: Callable[[], T], run_id: UUID, before_retry: Callable[[], None] = lambda: None
) -> T:
    has_warned = False
    while True:
        try:
            return operation()
        except (OperationalError, InterfaceError) as error:
            if not has_warned:
                logger.warning("run %s: waiting for the database: %s", run_id, error)
            has_warned = True
            time.sleep(RECONNECT_DELAY_SECONDS)
            before_retry()
