"""Advances a run as far as possible without blocking, and selects the next blocking step."""

import random
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from itertools import islice, takewhile
from uuid import UUID

from approvals.agent.worker_state import WorkerState
from approvals.gate import authorization, execution
from approvals.gate.call_transitions import ask_submitter
from approvals.gate.execution import Attempt
from approvals.gate.prepared_call_cache import PreparedCallCache, is_slow_to_prepare
from approvals.gate.run_history import RunHistory
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.run_transitions import close_turn, end_run, enqueue_run
from approvals.models import Agent, Call, Run
from tools.builtin.person import ask_person

MAX_CONCURRENT_READS = 32


class StepKind(Enum):
    CALL_MODEL = auto()
    # Commit the pending changes, then plan again.
    REPLAN = auto()


@dataclass
class RunToolsStep:
    attempts: list[Attempt]


Step = StepKind | RunToolsStep | None


class StepPlanner:
    def __init__(self, worker_state: WorkerState, history: RunHistory) -> None:
        self.worker_state, self.history, self.prepared_call_cache = worker_state, history, PreparedCallCache()
        self._attempts_by_call_id: dict[UUID, Attempt] = {}

    def plan_next_step(self, run_transaction: RunTransaction, *, has_uncommitted_result: bool = False) -> Step:
        """Return the next step of the run in `run_transaction`, or None if this worker no longer has its lease.

        If `has_uncommitted_result` is True, return `REPLAN` before any preview, which would delay the commit.
        """
        if unstarted_attempts := self._list_unstarted_attempts(run_transaction.calls):
            return RunToolsStep(unstarted_attempts)
        while run_transaction.run.worker_id == self.worker_state.id:
            close_turn(run_transaction)
            open_calls = [call for call in run_transaction.calls if not call.is_terminal]
            if open_calls and open_calls[0].status == "running":
                execution.handle_lost_result(run_transaction, open_calls[0], "The worker lost track of this call.")
            elif self.worker_state.is_stopping:
                enqueue_run(run_transaction, run_transaction.now)
            elif run_transaction.policy.is_suspended:
                enqueue_run(run_transaction, None)
            elif not open_calls:
                if self._authorize_model_request(run_transaction):
                    return StepKind.CALL_MODEL
            elif has_uncommitted_result and any(map(is_slow_to_prepare, open_calls)):
                return StepKind.REPLAN
            elif open_calls[0].status != "approved":
                self._wait_for_person(run_transaction, open_calls)
            elif open_calls[0].gated and run_transaction.policy.is_paused:
                enqueue_run(run_transaction, None)
            elif attempts := self._claim_calls(run_transaction, open_calls):
                return RunToolsStep(attempts)
        return None

    def _list_unstarted_attempts(self, calls: list[Call]) -> list[Attempt]:
        """Return the attempts of `calls` whose claim was committed although the database's acknowledgement was lost."""
        own_claims = [
            (call, self._attempts_by_call_id.get(call.id)) for call in calls if call.worker_id == self.worker_state.id
        ]
        return [
            attempt
            for call, attempt in own_claims
            if attempt and not attempt.result_future and (call.status, call.attempts) == ("running", attempt.number)
        ]

    def _claim_calls(self, run_transaction: RunTransaction, open_calls: list[Call]) -> list[Attempt]:
        read_only_calls = takewhile(lambda call: call.status == "approved" and not call.gated, open_calls)
        attempts: list[Attempt] = []
        for call in list(islice(read_only_calls, MAX_CONCURRENT_READS)) or open_calls[:1]:
            tool = authorization.authorize_execution(run_transaction, call, self.prepared_call_cache, self.history)
            if tool and tool is not ask_person:
                attempts.append(execution.claim_call(run_transaction, call, tool))
                continue
            if tool and not attempts:
                ask_submitter(run_transaction, call)
            break
        self._attempts_by_call_id = {attempt.call_id: attempt for attempt in attempts}
        return attempts

    def _wait_for_person(self, run_transaction: RunTransaction, open_calls: list[Call]) -> None:
        for call in open_calls:
            if call.status in ("pending", "approved") and not call.is_question:
                authorization.refresh_preview(run_transaction, call, self.prepared_call_cache)
        if not open_calls[0].is_terminal:
            run = run_transaction.run
            run.status, run.worker_id, run.due_at, run.takeovers = "waiting", None, None, 0

    def _authorize_model_request(self, run_transaction: RunTransaction) -> bool:
        """Return True if `run_transaction.run` may send a model request. Otherwise end or requeue the run."""
        run = run_transaction.run
        if not (agent := run_transaction.policy.agents.get(run.agent_id)):
            end_run(run_transaction, "failed", "The run's agent has been removed.")
        elif run.turns_since_person >= run.max_turns:
            end_run(run_transaction, "stopped", f"The run reached its limit of {run.max_turns:,} turns.")
        elif stop_reason := _describe_exhausted_budget(run, agent):
            run.update_memory(over_budget=True)
            end_run(run_transaction, "stopped", stop_reason)
        elif remaining_seconds := self.worker_state.rate_limits.get_remaining_seconds(run.model):
            enqueue_run(run_transaction, run_transaction.now + timedelta(seconds=remaining_seconds + random.random()))
        else:
            return True
        return False


def _describe_exhausted_budget(run: Run, agent: Agent) -> str:
    baseline_cost_micros, baseline_tokens = run.memory.get("budget_from", (0, 0))
    if run.cost_micros is None:
        if run.tokens - baseline_tokens >= agent.token_budget:
            return f"The run used its budget of {agent.token_budget:,} tokens, as the model's price is unknown."
    elif run.cost_micros - baseline_cost_micros >= agent.budget * 10**6:
        return f"The run used its budget of ${agent.budget:,}."
    return ""
