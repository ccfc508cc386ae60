"""Tests that no wait outlasts its duration when the clock is set back."""

import uuid
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.db import OperationalError
from django.utils import timezone

from approvals.actions.accounts.invitations import invite_person
from approvals.agent.driver import RunDriver
from approvals.models import SITE_CHAIN, ClockReading, Event, Invitation, Message, ModelRateLimit, Run, Worker
from approvals.notifications.batching import batch_notices
from approvals.worker import clock_monitor, lease, sweep
from approvals.worker.clock_monitor import ClockMonitor
from tests.support.account_fixtures import COMMAND_ACTOR, create_channel
from tests.support.audit_helpers import NO_FINDINGS, PAYMENT_TURN, collect_findings

HOUR_SECONDS = 3600


class FakeClock:
    def __init__(self):
        self.wall_time, self.monotonic_seconds = timezone.now(), 0.0

    def monotonic(self):
        return self.monotonic_seconds

    def advance_time(self, seconds):
        self.wall_time += timedelta(seconds=seconds)
        self.monotonic_seconds += seconds

    def set_clock_back(self, seconds):
        self.wall_time -= timedelta(seconds=seconds)


@pytest.fixture
def clock(db, monkeypatch, isolated_data_directory):
    clock = FakeClock()
    monkeypatch.setattr(timezone, "now", lambda: clock.wall_time)
    monkeypatch.setattr("django.core.cache.backends.db.tz_now", lambda: clock.wall_time)
    for module in (clock_monitor, lease):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def monitor(clock):
    (monitor := ClockMonitor()).poll_clock()
    return monitor


def list_recorded_steps():
    return [event.data["seconds"] for event in Event.objects.filter(run_id=SITE_CHAIN, kind="site.clock_set_back")]


def get_remaining_seconds(due_at):
    return (due_at - timezone.now()).total_seconds()


@pytest.mark.parametrize("step_seconds", [10, HOUR_SECONDS])
def test_every_due_time_keeps_its_remaining_duration(app, clock, monitor, step_seconds):
    waiting_run, queued_run = app.submit_run(PAYMENT_TURN), app.submit_run("Done.", drive=False)
    retried_run = app.submit_run({"text": "Done.", "fail": [429]}, drive=False)
    RunDriver(retried_run.id, app.worker).drive_run()
    invite_person(app.reviewer.pk, actor=COMMAND_ACTOR)
    Message.objects.create(person=app.reviewer, due_at=timezone.now() + timedelta(minutes=5))
    page_client = app.create_page_client(app.submitter)

    def list_remaining_seconds():
        call = waiting_run.get_pending_call()
        due_times = [queued_run.row.due_at, retried_run.row.due_at, call.due_at, call.expires_at]
        due_times += [ModelRateLimit.objects.get().expires_at, Invitation.objects.get().expires_at]
        due_times += [Message.objects.get().due_at, Session.objects.get().expire_date]
        return list(map(get_remaining_seconds, due_times))

    clock.advance_time(30)
    monitor.poll_clock()
    clock.advance_time(1)
    expected_seconds = list_remaining_seconds()
    clock.set_clock_back(step_seconds)
    for polling_monitor in (monitor, ClockMonitor(), monitor):
        polling_monitor.poll_clock()

    assert (list_remaining_seconds(), list_recorded_steps()) == (expected_seconds, [step_seconds])
    RunDriver(queued_run.id, app.worker).acquire_run()
    assert queued_run.row.setup_digest
    assert collect_findings() == NO_FINDINGS
    assert page_client.get(f"/runs/{waiting_run.id}").status_code == 200
    clock.advance_time(7 * 24 * HOUR_SECONDS - 31)
    sweep.process_due_calls()
    assert waiting_run.list_call_statuses() == ["expired"]


def test_sign_in_rate_limit_keeps_its_duration(clock, monitor):
    cache.set("failed-sign-ins", 5, 300)
    clock.set_clock_back(HOUR_SECONDS)
    monitor.poll_clock()
    assert cache.get("failed-sign-ins") == 5
    clock.advance_time(360)
    assert cache.get("failed-sign-ins") is None


def test_call_parked_between_step_and_detection_keeps_its_expiry(app, clock, monitor):
    clock.set_clock_back(HOUR_SECONDS)
    run = app.submit_run(PAYMENT_TURN)
    expected_expiry = run.get_pending_call().expires_at
    clock.advance_time(0.5)
    monitor.poll_clock()
    assert (run.get_pending_call().expires_at, list_recorded_steps()) == (expected_expiry, [HOUR_SECONDS])


def test_interrupted_correction_is_completed_once_after_restart(app, clock, monitor, monkeypatch):
    runs = [app.submit_run(PAYMENT_TURN) for _ in range(2)]
    clock.set_clock_back(HOUR_SECONDS)

    def fail_after_first_run(run_ids, operation):
        sweep.apply_operation_to_runs(list(run_ids)[:1], operation)
        raise OperationalError

    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(clock_monitor, "apply_operation_to_runs", fail_after_first_run)
        ClockMonitor().poll_clock()
    ClockMonitor().poll_clock()
    assert [get_remaining_seconds(run.get_pending_call().expires_at) for run in runs] == [7 * 24 * HOUR_SECONDS] * 2


def test_other_host_compares_its_clock_only_after_first_host_stops(clock, monitor):
    other_monitor, skew_seconds = ClockMonitor(), 3
    other_monitor.host = "other"
    for _ in range(10):
        clock.advance_time(1)
        monitor.poll_clock()
        clock.set_clock_back(skew_seconds)
        other_monitor.poll_clock()
        clock.set_clock_back(-skew_seconds)
    assert list_recorded_steps() == []
    clock.set_clock_back(HOUR_SECONDS)
    clock.advance_time(5)
    other_monitor.poll_clock()
    assert list_recorded_steps() == [HOUR_SECONDS]


@pytest.mark.once
def test_system_suspend_and_restored_reading_are_not_steps(clock, monitor):
    restored_read_at = ClockReading.objects.get().read_at
    # The monotonic clock stops during a system suspend.
    clock.set_clock_back(-8 * HOUR_SECONDS)
    monitor.poll_clock()
    for restored_host in (monitor.host, "other"):
        ClockReading.objects.update(host=restored_host, read_at=restored_read_at)
        for _ in range(2):
            clock.advance_time(5)
            monitor.poll_clock()
        assert ClockReading.objects.get().read_at == timezone.now()
    assert list_recorded_steps() == []


def test_lease_ends_after_its_duration_unless_renewed(clock):
    # Leases use the database's clock, so they are stored as if it had been an hour ahead.
    lease_until, lease_monitor = timezone.now() + timedelta(hours=1), lease.LeaseMonitor()
    _, renewing_worker, long_lease_worker = (
        Worker.objects.create(id=uuid.uuid4(), host="h", pid=1, lease_until=lease_until, lease_seconds=lease_seconds)
        for lease_seconds in (15, 15, 120)
    )
    lease_monitor.poll_leases()
    clock.advance_time(14)
    lease_monitor.poll_leases()
    assert Worker.objects.filter_alive().count() == 3
    lease.WorkerLease(renewing_worker.id).renew_lease()
    clock.advance_time(1)
    lease_monitor.poll_leases()
    assert set(Worker.objects.filter_alive()) == {renewing_worker, long_lease_worker}


def test_stale_claim_does_not_start_its_tool_after_clock_is_set_back(app, clock):
    run = app.submit_run(PAYMENT_TURN, "Done.")
    app.submit_decision(run.get_pending_call(), drive=False)
    [attempt] = RunDriver(run.id, app.worker).acquire_run().attempts
    attempt.monotonic_claimed_at -= 60
    clock.set_clock_back(HOUR_SECONDS)
    assert attempt.start_execution().exception(30)
    assert run.list_side_effects() == []


def test_notices_are_batched_on_time_after_clock_is_set_back(app, clock, settings):
    create_channel("http://127.0.0.1:9/")
    for _ in range(2):
        app.submit_run(PAYMENT_TURN)
        clock.advance_time(settings.SAYSO_NOTIFY_QUIET_SECONDS)
        batch_notices()
        clock.set_clock_back(HOUR_SECONDS)
    assert Message.objects.count() == 2


def test_healthz_and_metrics_report_clock_until_due_times_are_corrected(app, client, clock, monitor):
    api_client = app.create_api_client(app.create_person("auditor1", "auditor"))
    clock.set_clock_back(HOUR_SECONDS)
    health = client.get("/healthz").json()
    assert (health["status"], "3,600 seconds behind" in health["problems"]["clock"]) == ("degraded", True)
    assert 'sayso_problem{kind="clock"} 1.0' in api_client.get("/api/metrics").text
    monitor.poll_clock()
    assert client.get("/healthz").json()["status"] == "ok"


@pytest.mark.parametrize(
    ("worker_count", "running_count", "wait_seconds", "is_stuck"),
    [(1, 0, 59, False), (1, 0, 61, True), (1, 2, 61, False), (0, 0, 59, False), (0, 0, 61, True), (0, 1, 0, True)],
)
def test_healthz_reports_stuck_runs_but_not_backlog(
    app, client, clock, settings, worker_count, running_count, wait_seconds, is_stuck
):
    settings.SAYSO_WORKER_THREADS = 2
    for _ in range(worker_count):
        lease.WorkerLease(app.worker.id).renew_lease()
    for _ in range(running_count + 1):
        app.submit_run("Done.", drive=False)
    for run in Run.objects.all()[:running_count]:
        RunDriver(run.id, app.worker).acquire_run()
    clock.advance_time(wait_seconds)
    response = client.get("/healthz")
    assert (response.status_code, "stuck_runs" in response.json().get("problems", {})) == (200, is_stuck)


def test_unset_clock_expires_nothing_when_it_is_corrected(app, clock, monitor):
    waiting_run, queued_run = app.submit_run(PAYMENT_TURN), app.submit_run("Done.", drive=False)
    invite_person(app.reviewer.pk, actor=COMMAND_ACTOR)
    expected_expiry_times = waiting_run.get_pending_call().expires_at, Invitation.objects.get().expires_at
    clock.set_clock_back(50 * 365 * 24 * HOUR_SECONDS)
    monitor.poll_clock()
    assert get_remaining_seconds(queued_run.row.due_at) <= 0
    assert (waiting_run.get_pending_call().expires_at, Invitation.objects.get().expires_at) == expected_expiry_times
