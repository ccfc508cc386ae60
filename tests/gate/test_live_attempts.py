"""Tests that no attempt starts while a live worker is executing an earlier attempt of the same call."""

from concurrent.futures import Future
from functools import partial

import pytest
from django.utils import timezone

from approvals.actions.runs import lifecycle
from approvals.actions.runs.resolution import resolve_call
from approvals.agent.driver import RunDriver
from approvals.agent.worker_state import WorkerState
from approvals.audit.actor import Actor
from approvals.gate.auto_approval import ATTEMPTED_REASON
from approvals.gate.errors import ConflictError
from approvals.gate.live_attempts import DEFERRED_RETRY_NOTE
from approvals.models import Worker
from approvals.worker import sweep
from tests.faults.simulation import create_worker_lease
from tests.support.mock_api import build_tool_turn
from tools import Unsuccessful


def start_overdue_attempt(app, tool, worker_state=None):
    """Return a run whose auto-approved call of `tool` is past its deadline, and the future of that attempt.

    The model then repeats the call. The attempt has no side effect.
    """
    app.create_rule(tool, "allow")
    turn, worker_state, result_future = build_tool_turn(tool, tag="$tag"), worker_state or WorkerState(), Future()
    run = app.submit_run(turn, turn, "Done.", drive=False)
    create_worker_lease(worker_state.id)
    driver = RunDriver(run.id, worker_state)
    step = driver.execute_step(driver.acquire_run())
    step.attempts[0].result_future, step.attempts[0].start_execution = result_future, lambda: result_future
    assert driver.execute_step(step) is None
    app.drive_queued_runs()
    return run, result_future


def resolve_unknown_call(app, run, outcome):
    resolve_call(run.list_calls("unknown")[0].id, outcome, actor=Actor.from_person(app.reviewer))
    app.drive_queued_runs()


def end_attempt(result_future, ending):
    if ending == "error":
        result_future.set_exception(TimeoutError())
    else:
        Worker.objects.update(lease_until=timezone.now().replace(year=2000))
        sweep.recover_orphaned_runs(set)


@pytest.mark.parametrize("ending", ["error", "lease_expiry"])
def test_retry_is_refused_until_attempt_ends(app, ending):
    run, result_future = start_overdue_attempt(app, "pay")
    [call], page_client = run.list_calls("unknown"), app.create_page_client(app.reviewer)
    with pytest.raises(ConflictError, match="attempt 1 is still running"):
        resolve_unknown_call(app, run, "run_again")
    page_text = page_client.get(f"/queue/{call.id}").text
    assert "It is still running" in page_text and 'value="run_again"' not in page_text
    end_attempt(result_future, ending)
    assert 'value="run_again"' in page_client.get(f"/queue/{call.id}").text
    resolve_unknown_call(app, run, "run_again")
    assert (run.status, run.list_calls()[0].attempts) == ("completed", 2)


@pytest.mark.parametrize("is_same_worker", [False, True])
@pytest.mark.parametrize(("ending", "expected_attempt_count"), [("error", 2), ("lease_expiry", 2), ("success", 1)])
def test_idempotent_call_is_retried_only_after_attempt_ends(app, is_same_worker, ending, expected_attempt_count):
    run, result_future = start_overdue_attempt(app, "pay_with_key", app.worker if is_same_worker else None)
    [call] = run.list_calls("unknown")
    assert (call.attempts, run.list_side_effects()) == (1, []) and DEFERRED_RETRY_NOTE in call.note
    if ending == "lease_expiry":
        app.worker = WorkerState()
    result_future.set_result("Paid.") if ending == "success" else end_attempt(result_future, ending)
    app.drive_queued_runs()
    assert (run.status, run.list_calls()[0].attempts, run.row.flag) == ("completed", expected_attempt_count, "")


@pytest.mark.parametrize("ending", ["error", "lease_expiry"])
def test_deferred_retry_does_not_start_in_cancelled_run(app, ending):
    run, result_future = start_overdue_attempt(app, "pay_with_key")
    lifecycle.cancel_run(run.id, actor=Actor.from_person(app.submitter))
    end_attempt(result_future, ending)
    app.drive_queued_runs()
    assert (run.list_call_statuses(), run.list_side_effects()) == (["unknown"], [])
    assert DEFERRED_RETRY_NOTE not in run.list_calls()[0].note


def test_approved_retry_does_not_start_if_worker_renews_its_lease(app):
    run, _ = start_overdue_attempt(app, "pay")
    [call] = run.list_calls("unknown")
    Worker.objects.all().delete()
    resolve_call(call.id, "run_again", actor=Actor.from_person(app.reviewer))
    create_worker_lease(call.worker_id)
    app.drive_queued_runs()
    assert (run.list_call_statuses(), run.list_side_effects()) == (["unknown"], [])


def test_duplicate_of_live_attempt_is_not_auto_approved(app):
    run, _ = start_overdue_attempt(app, "pay")
    resolve_unknown_call(app, run, "did_not_happen")
    assert (run.get_pending_call().note, run.list_side_effects()) == (ATTEMPTED_REASON, [])


def test_duplicate_of_attempt_with_late_unsuccessful_result_is_not_auto_approved(app):
    run, result_future = start_overdue_attempt(app, "pay")
    Worker.objects.all().delete()
    resolve_call(run.list_calls()[0].id, "did_not_happen", actor=Actor.from_person(app.reviewer))
    result_future.set_result(Unsuccessful("HTTP 409"))
    app.drive_queued_runs()
    assert (run.get_pending_call().note, run.list_side_effects()) == (ATTEMPTED_REASON, [])


def test_claim_abandoned_by_agent_loop_does_not_block_retry(app):
    run = app.submit_run(build_tool_turn("pay", tag="$tag"), "Done.")
    app.submit_decision(run.get_pending_call(), drive=False)
    create_worker_lease(app.worker.id)
    RunDriver(run.id, app.worker).acquire_run()
    sweep.apply_operation_to_runs([run.id], partial(sweep.recover_abandoned_run, app.worker.id))
    resolve_unknown_call(app, run, "run_again")
    assert (run.status, len(run.list_side_effects())) == ("completed", 1)
