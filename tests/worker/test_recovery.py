"""Tests of worker recovery from race conditions that process signals cannot reproduce deterministically."""

import threading
import uuid
from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone
from kombu import Connection

from approvals.actions.runs.resolution import resolve_call
from approvals.agent.driver import RunDriver
from approvals.agent.planner import RunToolsStep, StepKind
from approvals.agent.worker_state import WorkerState
from approvals.audit.actor import Actor
from approvals.gate.preparation import timed_out_previews
from approvals.models import Worker
from approvals.worker import lease, runtime, sweep
from tests.support.mock_api import build_tool_turn
from tools import Tool, registry


def create_stale_claim(app):
    run = app.submit_run(build_tool_turn("pay", tag="$tag"), "Done.")
    app.submit_decision(run.get_pending_call(), drive=False)
    step = (driver := RunDriver(run.id, WorkerState())).acquire_run()
    assert isinstance(step, RunToolsStep)
    step.attempts[0].claimed_at -= timedelta(hours=1)
    return run, driver, step


def test_stale_worker_does_not_start_tool_after_call_is_resolved(app):
    run, driver, step = create_stale_claim(app)
    sweep.recover_orphaned_runs(set)
    resolve_call(run.list_calls("unknown")[0].id, "run_again", actor=Actor.from_person(app.reviewer))
    app.drive_queued_runs()
    assert driver.execute_step(step) is None
    assert (run.status, len(run.list_side_effects())) == ("completed", 1)


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_unstarted_stale_claim_is_authorized_again(app, is_taken_over):
    run, driver, step = create_stale_claim(app)
    if is_taken_over:
        sweep.recover_orphaned_runs(set)
        app.drive_queued_runs()
    while step:
        step = driver.execute_step(step)
    app.drive_queued_runs()
    assert (run.status, len(run.list_side_effects()), run.list_calls()[0].attempts, run.row.flag) == (
        "completed",
        1,
        2,
        "",
    )


def test_lease_is_stored_before_preview_runs(app):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag"), "Done.")
    app.submit_decision(run.get_pending_call(), drive=False)
    for _ in range(sweep.MAX_TAKEOVERS):
        assert RunDriver(run.id, WorkerState()).acquire_run() is StepKind.REPLAN
        sweep.recover_orphaned_runs(set)
    assert (run.status, run.list_call_statuses(), run.list_side_effects()) == ("failed", ["cancelled"], [])


def test_run_that_cannot_be_acquired_fails_after_max_takeovers(app):
    run = app.submit_run("Done.", drive=False)
    for _ in range(sweep.MAX_TAKEOVERS):
        sweep.apply_operation_to_runs([run.id], partial(sweep.recover_abandoned_run, app.worker.id))
    assert run.status == "failed"


def test_sweep_continues_after_error_in_one_run(app):
    run, visited_run_ids = app.submit_run("Done."), []
    sweep.apply_operation_to_runs(
        [uuid.uuid4(), run.id], lambda run_transaction: visited_run_ids.append(run_transaction.run.id)
    )
    assert visited_run_ids == [run.id]


def test_worker_stops_when_hung_tools_and_previews_exceed_limit(app, monkeypatch):
    worker_runtime, unblock_event = runtime.WorkerRuntime(), threading.Event()

    def block_until_event() -> str:
        """Never return."""
        unblock_event.wait(60)

    monkeypatch.setattr(runtime, "MAX_HUNG_TOOLS", len(timed_out_previews) + 1)
    for name, tool_options in {
        "hung_read": {"read_only": True},
        "hung_preview": {"preview": block_until_event},
    }.items():
        monkeypatch.setitem(
            registry.get_user_tools(), name, Tool(block_until_event, name=name, deadline=0.01, **tool_options)
        )
    app.worker, stop_states = worker_runtime.state, []
    for name in ("hung_read", "hung_preview"):
        assert app.submit_run(build_tool_turn(name), "Done.").list_call_statuses() == ["failed"]
        worker_runtime.enforce_hung_tool_limit()
        stop_states.append(worker_runtime.stop_event.is_set())
    unblock_event.set()
    assert stop_states == [False, True]


def test_other_workers_get_grace_period_to_renew_leases_after_outage(db, monkeypatch):
    other_worker = Worker.objects.create(
        id=uuid.uuid4(), host="other", pid=1, lease_until=timezone.now() - timedelta(hours=1)
    )
    worker_lease, clock_seconds = lease.WorkerLease(uuid.uuid4()), [0.0]
    monkeypatch.setattr(lease, "time", type("Clock", (), {"monotonic": lambda: clock_seconds[0]}))

    def is_other_worker_live_after_heartbeats(heartbeat_count):
        for _ in range(heartbeat_count):
            clock_seconds[0] += worker_lease.heartbeat_interval_seconds
            worker_lease.renew_lease()
        return other_worker.id in worker_lease.get_live_worker_ids()

    assert [is_other_worker_live_after_heartbeats(1), is_other_worker_live_after_heartbeats(3)] == [True, False]
    clock_seconds[0] += 3600
    assert [
        is_other_worker_live_after_heartbeats(0),
        is_other_worker_live_after_heartbeats(1),
        is_other_worker_live_after_heartbeats(3),
    ] == [True, True, False]


@pytest.mark.once
def test_embedded_broker_discards_backlog_and_truncated_messages(tmp_path):
    transport_options = {"data_folder_in": str(tmp_path), "data_folder_out": str(tmp_path), "polling_interval": 0.01}
    with Connection(transport="agentsite.broker:Transport", transport_options=transport_options) as connection:
        queue = connection.SimpleQueue("faults", no_ack=True)
        for _ in range(100):
            queue.put("old")
        with pytest.raises(queue.Empty):
            queue.get(timeout=0.02)
        (tmp_path / "0_empty.faults.msg").touch()
        (tmp_path / "0_half.faults.msg").write_bytes(b'{"body": "\xc3')
        queue.put("new")
        assert queue.get(timeout=30).payload == "new"
        assert list(tmp_path.iterdir()) == []
