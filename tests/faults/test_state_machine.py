"""A Hypothesis state machine that interleaves user actions, two workers and faults against the real agent loop."""

from contextlib import suppress
from functools import partial
from unittest import mock

from django.db import OperationalError
from django.utils import timezone
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from approvals.actions.runs import lifecycle
from approvals.actions.runs.resolution import resolve_call
from approvals.agent import driver
from approvals.audit.actor import Actor
from approvals.audit.verification import AuditTrailVerification
from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, Event, Run, Site
from approvals.worker import sweep
from tests import environment
from tests.faults.invariants import AUTO_APPROVED_AMOUNT, InvariantChecker
from tests.faults.simulation import FakeBank, SimulatedJob, SimulatedWorker, create_worker_lease, get_example_count
from tests.support.mock_api import build_tool_turn, merge_turns
from tools import registry

payments = st.builds(
    build_tool_turn,
    st.sampled_from(["send_shown", "send", "send_keyed"]),
    amount=st.sampled_from([5, 7, AUTO_APPROVED_AMOUNT]),
    ending=st.sampled_from(["well", "well", "time_out", "declined"]),
)
turns = st.lists(
    payments | payments.map(lambda call: merge_turns(build_tool_turn("lookup"), call)), min_size=1, max_size=2
)
scripts = st.lists(turns.map(lambda calls: merge_turns(*calls)), min_size=1, max_size=2)
indexes, worker_indexes = st.integers(0, 5), st.integers(0, 1)
optional_worker_indexes = st.sampled_from([1, 0, None])
verdicts = st.sampled_from(["approve", "approve", "edit", "reject"])


def select_item(items, index):
    return items[index % len(items)]


class FaultStateMachine(RuleBasedStateMachine):
    def __init__(self, app, bank):
        super().__init__()
        bank.fee, bank.side_effects = 0, []
        self.app, self.bank, self.checker = app, bank, InvariantChecker(bank)
        self.workers = [SimulatedWorker(), SimulatedWorker()]
        self.app.update_policy_row(Site.objects.get(), paused=False)

    def list_calls(self, status):
        return list(Call.objects.filter(run__in=self.checker.run_ids, status=status).order_by("id"))

    def list_run_ids(self, *statuses):
        runs = Run.objects.filter(id__in=self.checker.run_ids, status__in=statuses)
        return list(runs.order_by("id").values_list("id", flat=True))

    def list_jobs(self):
        return [(worker, job) for worker in self.workers for job in worker.jobs.values()]

    def set_next_step(self, worker, job, step):
        job.step, job.has_executed, worker.jobs[job.driver.run_id] = step, False, job
        self.checker.check_step(job) if step else worker.jobs.pop(job.driver.run_id)

    @initialize(approved_script=scripts, pending_script=scripts)
    def create_initial_runs(self, approved_script, pending_script):
        self.submit_script(approved_script)
        self.acquire_queued_runs(0)
        self.approve_pending_calls()
        self.submit_script(pending_script)
        self.acquire_queued_runs(0)

    def approve_pending_calls(self):
        for _ in self.list_calls("pending"):
            self.decide_call(0, "approve", is_stale=False, next_worker_index=None)

    @precondition(lambda self: len(self.list_run_ids("queued", "running", "waiting")) < 2)
    @rule(script=scripts)
    def submit_script(self, script):
        self.checker.run_ids.append(self.app.submit_run(*script, "Done.", drive=False).id)

    @precondition(lambda self: self.list_run_ids("queued", "running"))
    @rule(worker_index=worker_indexes, index=indexes)
    def deliver_message(self, worker_index, index):
        """Deliver a broker message to worker `worker_index` for the queued or running run at `index`.

        Running runs are included because messages can be delayed or duplicated.
        """
        self.try_acquire_run(self.workers[worker_index], select_item(self.list_run_ids("queued", "running"), index))

    def try_acquire_run(self, worker, run_id):
        if run_id not in worker.jobs:
            create_worker_lease(worker.state.id)
            Run.objects.filter(id=run_id, due_at__isnull=False).update(due_at=timezone.now())
            job = SimulatedJob(driver.RunDriver(run_id, worker.state), None)
            is_leased = run_id in self.list_run_ids("running")
            self.set_next_step(worker, job, job.driver.acquire_run())
            assert not (is_leased and job.step), "Invariant 3: run was acquired while another worker held its lease"

    @precondition(lambda self: self.list_run_ids("queued"))
    @rule(worker_index=worker_indexes)
    def acquire_queued_runs(self, worker_index):
        """Acquire every queued run on worker `worker_index`, and advance each job to its next gated attempt."""
        worker = self.workers[worker_index]
        for run_id in self.list_run_ids("queued"):
            self.try_acquire_run(worker, run_id)
        while job := next((job for job in worker.jobs.values() if not job.gated_attempt), None):
            self.set_next_step(worker, job, job.driver.execute_step(job.step))

    @precondition(list_jobs)
    @rule(index=indexes, mode=st.sampled_from(["whole", "act", "hang", "answer_lost"]))
    def run_job_step(self, index, mode):
        worker, job = select_item(self.list_jobs(), index)
        create_worker_lease(worker.state.id)  # A suspended worker renews its lease when it resumes.
        if job.gated_attempt and not job.has_executed and mode == "act":
            return job.execute_tool()
        if job.gated_attempt and not job.has_executed and mode == "hang":
            self.block_attempt(worker, job)
        original_commit, errors = (
            RunTransaction.commit_transaction,
            [OperationalError("connection lost")] * (mode == "answer_lost"),
        )

        def commit_and_raise_error(run_transaction):
            original_commit(run_transaction)
            if errors:
                raise errors.pop()

        with mock.patch.object(RunTransaction, "commit_transaction", commit_and_raise_error):
            return self.set_next_step(worker, job, job.driver.execute_step(job.step))

    def block_attempt(self, worker, job):
        attempt, finish_attempt = job.gated_attempt, job.block_tool()
        is_claimed = Call.objects.filter(id=attempt.call_id, status="running", attempts=attempt.number).exists()
        if is_claimed:
            self.checker.executing_worker_ids[str(attempt.call_id)] = worker.state.id

        def unblock_attempt():
            if is_claimed:
                self.checker.executing_worker_ids.pop(str(attempt.call_id), None)
            finish_attempt()

        worker.unblock_callbacks.append(unblock_attempt)

    def drop_worker_lease(self, worker):
        worker.release_lease()
        self.checker.forget_worker_attempts(worker.state.id)

    @precondition(lambda self: any(worker.unblock_callbacks for worker in self.workers))
    @rule()
    def finish_blocked_tool(self):
        next(worker for worker in self.workers if worker.unblock_callbacks).unblock_callbacks.pop(0)()

    @precondition(list_jobs)
    @rule(
        index=indexes, is_killed=st.booleans(), should_execute=st.booleans(), next_worker_index=optional_worker_indexes
    )
    def expire_worker_lease(self, index, is_killed, should_execute, next_worker_index):
        """Expire the lease of the worker that has the job at `index`.

        If `is_killed` is false, the worker is only suspended and resumes with its in-memory state.
        """
        worker, job = select_item(self.list_jobs(), index)
        expired_worker_index = self.workers.index(worker)
        if should_execute and job.gated_attempt and not job.has_executed:
            job.execute_tool()
        self.drop_worker_lease(worker)
        if is_killed:
            self.workers[expired_worker_index] = SimulatedWorker()
        sweep.recover_orphaned_runs(lambda: {self.workers[1 - expired_worker_index].state.id})
        self.check_invariants_and_acquire_runs(next_worker_index)

    def check_invariants_and_acquire_runs(self, worker_index):
        self.checker.check_invariants()
        if worker_index is not None:
            self.acquire_queued_runs(worker_index)

    @precondition(lambda self: self.list_calls("pending"))
    @rule(index=indexes, verdict=verdicts, is_stale=st.booleans(), next_worker_index=optional_worker_indexes)
    def decide_call(self, index, verdict, is_stale, next_worker_index):
        reviewed_call = select_item(self.list_calls("pending"), index)
        if is_stale and reviewed_call.preview:  # A concurrent edit makes this reviewer's digest stale.
            self.decide_call(index, "edit", is_stale=False, next_worker_index=None)
        edited_arguments = {"amount": reviewed_call.input["amount"] + 1} if verdict == "edit" else None
        with suppress(ConflictError, InvalidInputError):
            decided_call = self.app.submit_decision(
                reviewed_call, "reject" if verdict == "reject" else "approve", drive=False, edit=edited_arguments
            )
            self.assert_actor_recorded(decided_call, self.app.reviewer)
            if verdict == "reject":
                self.checker.suspended_run_ids.add(decided_call.run_id)
            if decided_call.status == "approved":
                self.record_approval(reviewed_call, edited_arguments)
        self.check_invariants_and_acquire_runs(next_worker_index)

    @precondition(lambda self: self.checker.suspended_run_ids)
    @rule(index=indexes)
    def resume_auto_approval(self, index):
        run_id = select_item(sorted(self.checker.suspended_run_ids), index)
        lifecycle.resume_auto_approval(run_id, actor=Actor.from_person(self.app.reviewer))
        self.checker.suspended_run_ids.remove(run_id)

    def record_approval(self, reviewed_call, edit=None):
        fee = reviewed_call.preview and int(dict(reviewed_call.preview["parts"][0]["fields"])["Fee"])
        self.checker.approved_calls[str(reviewed_call.id)] = {"input": reviewed_call.input | (edit or {}), "fee": fee}

    def assert_actor_recorded(self, call, person):
        assert Event.objects.filter(run_id=call.run_id, call_id=call.id, actor_id=person.pk).exists(), (
            "Invariant 5: no event names the person as actor"
        )

    @precondition(lambda self: self.list_calls("unknown"))
    @rule(
        index=indexes,
        outcome=st.sampled_from(["run_again", "happened", "did_not_happen"]),
        next_worker_index=optional_worker_indexes,
    )
    def resolve_unknown_call(self, index, outcome, next_worker_index):
        call = select_item(self.list_calls("unknown"), index)
        with suppress(ConflictError):
            resolve_call(call.id, outcome, attempt=call.attempts, actor=Actor.from_person(self.app.reviewer))
            self.assert_actor_recorded(call, self.app.reviewer)
            self.checker.resolutions[str(call.id)] = outcome
            if outcome == "run_again":
                self.checker.rerun_counts[str(call.id)] += 1
                self.record_approval(call)
        self.check_invariants_and_acquire_runs(next_worker_index)

    @rule()
    def increment_fee(self):
        self.bank.fee += 1

    @rule(operation=st.sampled_from(["pause", "deploy", "cancel"]), index=indexes)
    def perform_operation(self, operation, index):
        if operation == "pause":
            self.set_pause_state(not self.checker.is_paused)
        elif operation == "deploy":
            self.redeploy_worker(index % 2)
        elif open_run_ids := self.list_run_ids("queued", "running", "waiting"):
            lifecycle.cancel_run(
                run_id := select_item(open_run_ids, index), actor=Actor.from_person(self.app.submitter)
            )
            self.checker.cancelled_run_ids.add(run_id)

    def set_pause_state(self, paused):
        self.app.update_policy_row(Site.objects.get(), paused=paused)
        self.checker.is_paused = paused

    def redeploy_worker(self, worker_index):
        self.workers[worker_index].state.is_stopping = True
        self.finish_jobs(self.workers[worker_index])
        self.drop_worker_lease(self.workers[worker_index])
        self.workers[worker_index] = SimulatedWorker()
        sweep.recover_orphaned_runs(lambda: {worker.state.id for worker in self.workers})

    def finish_jobs(self, worker):
        while job := next(iter(worker.jobs.values()), None):
            self.set_next_step(worker, job, job.driver.execute_step(job.step))

    @invariant()
    def assert_invariants(self):
        self.checker.check_invariants()

    def teardown(self):
        """Stop injecting faults, and assert that every run then ends."""
        self.set_pause_state(paused=False)
        for _ in range(20):
            self.acquire_queued_runs(0)
            for worker in self.workers:
                self.finish_jobs(worker)
                while worker.unblock_callbacks:
                    worker.unblock_callbacks.pop()()
            while self.list_calls("unknown"):
                self.resolve_unknown_call(0, "happened", next_worker_index=None)
            self.approve_pending_calls()
            if not self.list_run_ids("queued", "running", "waiting"):
                break
        self.checker.check_invariants()
        assert self.list_run_ids("completed", "cancelled", "failed") == self.checker.run_ids, (
            "Invariant 4: run did not end"
        )
        assert not Run.objects.filter(status="failed").exclude(reason__contains="times in a row").exists()


def test_invariants_hold_in_any_event_order(app, monkeypatch, settings):
    bank, settings.SAYSO_LEASE_SECONDS = FakeBank(), 3600
    monkeypatch.setattr(driver, "RECONNECT_DELAY_SECONDS", 0)
    for tool in bank.build_tools():
        monkeypatch.setitem(registry.get_user_tools(), tool.name, tool)
    app.create_rule("send*", "allow", f"input.amount == {AUTO_APPROVED_AMOUNT}")
    run_state_machine_as_test(seed(3)(partial(FaultStateMachine, app, bank)), settings=HYPOTHESIS_SETTINGS)
    assert list(AuditTrailVerification()) == []


HYPOTHESIS_SETTINGS = settings(
    max_examples=get_example_count(15 if environment.USE_SERVERS else 40),
    stateful_step_count=25,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
)
