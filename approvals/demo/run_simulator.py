"""Simulates one sample run in memory, using the state transitions of real runs."""

from datetime import datetime, timedelta
from random import Random
from typing import Any
from uuid import UUID

from approvals.actions.runs import decisions
from approvals.actions.runs.submission import Task, build_run
from approvals.actions.runs.user_messages import UserMessage
from approvals.agent import responses
from approvals.agent.providers.stream import ModelResponse
from approvals.audit.actor import MODEL_ACTOR, Actor
from approvals.demo import scenarios, seed_policy
from approvals.gate.call_transitions import abort_call, record_tool_result
from approvals.gate.policy import Policy
from approvals.gate.preparation import PreparedCall
from approvals.gate.rule_enforcement import apply_rules_to_proposal
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.run_transitions import close_turn, end_run
from approvals.models import Call, Person
from approvals.models.json_text import dump_json
from approvals.rules.evaluation import is_eligible_reviewer
from approvals.search.time_ids import build_time_id
from tools import Tool
from tools.results import build_result_content

NO_TOOL_CONTEXT: Any = None


class SimulationContext:
    """The policy, setups, people and end time shared by all simulated runs."""

    def __init__(self, policy: Policy, setup_digests: dict[str, str], end_time: datetime) -> None:
        people = {person.username: person for person in policy.people.values()}
        self.policy, self.setup_digests, self.end_time = policy, setup_digests, end_time
        self.submitters = [people[name] for name in seed_policy.SUBMITTER_NAMES]
        self.reviewers = [people[name] for name in seed_policy.REVIEWER_NAMES]


class RunSimulator:
    def __init__(self, context: SimulationContext, run_index: int, start_time: datetime) -> None:
        self.context, self.random = context, Random(run_index)
        self.scenario = scenarios.RunScenario(self.random, scenarios.FIRST_ORDER_NUMBER + run_index)
        # Skewed, so that a few people submit most of the tasks.
        self.submitter = context.submitters[int(len(context.submitters) * self.random.random() ** 3)]
        [agent_name] = self.random.choices(
            list(seed_policy.AGENTS), [weight for _, weight in seed_policy.AGENTS.values()]
        )
        user_message = UserMessage(self.scenario.build_prompt(), ())
        run = build_run(Task(user_message.prompt, agent_name), user_message.prompt, self.submitter, context.policy)
        self.run_transaction = run_transaction = RunTransaction(run, [], context.policy)
        run_transaction.now = run.created_at = start_time
        run.id, run.setup_digest = self._generate_time_id(), context.setup_digests[agent_name]
        run_transaction.log_event(
            "run.submitted",
            actor=Actor.from_person(self.submitter),
            message=user_message.message,
            attachments=[],
            request="",
        )
        run_transaction.log_event("run.started", setup=run.setup_digest, model=run.model, max_turns=run.max_turns)

    def simulate_run(self, call_count: int, *, should_end_waiting: bool) -> RunTransaction:
        """Simulate `call_count` calls and return the sealed transaction, with all calls in `modified_calls`.

        If `should_end_waiting` is True, the last call stays pending.
        """
        run_transaction = self.run_transaction
        turns = self.scenario.build_turns(call_count, is_review_required=should_end_waiting)
        for tool_uses in turns:
            is_last_turn = tool_uses is turns[-1]
            for call, (tool, _) in zip(self._propose_calls(tool_uses), tool_uses, strict=True):
                if call.status == "pending" and not (is_last_turn and should_end_waiting):
                    self._review_call(call, can_end_run=is_last_turn)
                if call.status == "approved":
                    self._execute_call(call, tool)
            close_turn(run_transaction)
        if should_end_waiting:
            run_transaction.run.status = "waiting"
        elif not run_transaction.run.has_ended:
            self._finish_run()
        run_transaction.seal_run()
        return run_transaction

    def _advance_clock(self, seconds: float) -> None:
        """Advance the simulated time by up to `seconds`, never past `context.end_time`."""
        self.run_transaction.now += min(
            timedelta(seconds=seconds), (self.context.end_time - self.run_transaction.now) / 2
        )

    def _generate_time_id(self) -> UUID:
        return build_time_id(self.run_transaction.now, self.random.getrandbits(62))

    def _record_response(self, content: list[dict[str, Any]], stop_reason: str) -> None:
        self._advance_clock(1 + 6 * self.random.random())
        usage = {
            "input_tokens": self.random.randrange(100, 900),
            "cache_read_input_tokens": 1500 * self.run_transaction.run.turn,
            "output_tokens": self.random.randrange(40, 500),
        }
        request_id = f"req_{self.random.getrandbits(64):016x}"
        responses.record_model_response(
            self.run_transaction, ModelResponse(content, stop_reason, usage, request_id=request_id)
        )

    def _propose_calls(self, tool_uses: list[scenarios.ToolUse]) -> list[Call]:
        run_transaction, run = self.run_transaction, self.run_transaction.run
        tool_use_blocks = [
            {
                "type": "tool_use",
                "id": f"toolu_{self.random.getrandbits(64):016x}",
                "name": tool.name,
                "input": arguments,
            }
            for tool, arguments in tool_uses
        ]
        self._record_response(
            [{"type": "text", "text": f"This is the next step for {self.scenario.order}."}, *tool_use_blocks],
            "tool_use",
        )
        call_ids = sorted(self._generate_time_id() for _ in tool_uses)
        for position, (tool, arguments) in enumerate(tool_uses):
            call = Call(
                id=call_ids[position], created_at=run_transaction.now, run_id=run.id, turn=run.turn, position=position
            )
            call.tool_use_id, call.tool = str(tool_use_blocks[position]["id"]), tool.name
            call.agent_name, call.submitter_id, call.gated = run.agent_name, run.submitter_id, not tool.read_only
            run_transaction.calls.append(call)
            preview = tool.preview(arguments, NO_TOOL_CONTEXT)
            event_data = PreparedCall(
                tool, arguments, dump_json(arguments), dump_json(preview.data) if preview else ""
            ).apply_to_call(call)
            run_transaction.log_event(
                "call.proposed", call, actor=MODEL_ACTOR, tool=call.tool, gated=call.gated, **event_data
            )
            apply_rules_to_proposal(run_transaction, call)
        return run_transaction.calls

    def _review_call(self, call: Call, *, can_end_run: bool) -> None:
        run_transaction, random_value = self.run_transaction, self.random.random()
        assert call.expires_at
        if can_end_run and random_value < 0.05 and call.expires_at < self.context.end_time:
            run_transaction.now = call.expires_at
            abort_call(run_transaction, call, "expired", "Nobody responded to this call in time, so it did not run.")
            end_run(run_transaction, "stopped", f"Its call to {call.tool} expired, as nobody responded in time.")
            return
        self._advance_clock(min(self.random.lognormvariate(6.3, 2.2), 5 * seed_policy.SECONDS_PER_DAY))
        first_reviewer, second_reviewer = self._sample_reviewers(call)
        if can_end_run and random_value > 0.98:
            actor = Actor.from_person(self.submitter)
            end_run(run_transaction, "cancelled", f"{actor.name} cancelled the run.", actor=actor)
        elif 0.5 < random_value < 0.5 + 0.01 * len(call.tool):
            decisions.reject_call(
                run_transaction,
                call,
                Actor.from_person(first_reviewer),
                self.random.choice(scenarios.REJECTION_COMMENTS),
            )
        else:
            decisions.approve_call(
                run_transaction,
                call,
                first_reviewer,
                Actor.from_person(first_reviewer),
                self.random.choice(scenarios.APPROVAL_COMMENTS),
            )
            if call.status == "pending":
                self._advance_clock(600)
                decisions.approve_call(run_transaction, call, second_reviewer, Actor.from_person(second_reviewer), "")

    def _sample_reviewers(self, call: Call) -> list[Person]:
        strictest_requirement, submitter_id = call.demands[-1], self.submitter.pk
        return self.random.sample(
            [
                person
                for person in self.context.reviewers
                if is_eligible_reviewer(person, strictest_requirement, submitter_id)
            ],
            2,
        )

    def _execute_call(self, call: Call, tool: Tool) -> None:
        run_transaction = self.run_transaction
        call.status, call.attempts, call.started_at = "running", 1, run_transaction.now
        if call.gated:
            run_transaction.log_event("call.started", call, attempt=1, digest=call.digest)
        self._advance_clock(self.random.random())
        if self.random.random() < 0.02:
            abort_call(run_transaction, call, "failed", "The order system is not answering.", attempt=1)
        else:
            record_tool_result(run_transaction, call, build_result_content(tool(**call.input)), attempt=1)

    def _finish_run(self) -> None:
        if self.random.random() < 0.005:
            error_message = "The model's API refused the request."
            self.run_transaction.log_event("model.failed", error=error_message, request_id=None, passing=False)
            end_run(self.run_transaction, "failed", error_message)
        else:
            self._record_response([{"type": "text", "text": self.scenario.build_answer()}], "end_turn")
