"""Tests that a 429 delays the runs of its own model, and for no longer than it asks."""

from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.agent import rate_limits
from approvals.agent.driver import RunDriver
from approvals.agent.worker_state import WorkerState

LIMITED_MODEL, OTHER_MODEL = "claude-opus-5-5", "claude-haiku-5-5"


@pytest.fixture
def clock_seconds(app, monkeypatch):
    """A list that holds the monotonic time, frozen after a 429 with `Retry-After: 1` for `LIMITED_MODEL`."""
    clock_seconds = [0.0]
    monkeypatch.setattr(rate_limits, "time", type("Clock", (), {"monotonic": lambda: clock_seconds[0]}))
    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now + timedelta(seconds=clock_seconds[0]))
    run = app.submit_run({"text": "Done.", "fail": [429]}, model=LIMITED_MODEL, drive=False)
    RunDriver(run.id, app.worker).drive_run()
    return clock_seconds


def drive_new_run(app, worker, model):
    worker.rate_limits.load_rate_limits()
    run = app.submit_run("Done.", model=model, drive=False)
    RunDriver(run.id, worker).drive_run()
    return run.status, len(run.list_model_requests())


def test_rate_limit_delays_only_its_model_on_every_worker(app, clock_seconds):
    workers = app.worker, WorkerState()
    for worker in workers:
        assert drive_new_run(app, worker, OTHER_MODEL) == ("completed", 1)
        assert drive_new_run(app, worker, LIMITED_MODEL) == ("queued", 0)
    clock_seconds[0] += 1
    assert [drive_new_run(app, worker, LIMITED_MODEL) for worker in workers] == [("completed", 1)] * 2


def test_setting_clock_back_does_not_renew_expired_rate_limit(app, clock_seconds, monkeypatch):
    app.worker.rate_limits.load_rate_limits()
    clock_seconds[0] += 1
    earlier_time = timezone.now() - timedelta(hours=1)
    monkeypatch.setattr(timezone, "now", lambda: earlier_time)
    assert drive_new_run(app, app.worker, LIMITED_MODEL) == ("completed", 1)
    (new_worker := WorkerState()).rate_limits.load_rate_limits()
    assert new_worker.rate_limits.get_remaining_seconds(LIMITED_MODEL) <= 1
