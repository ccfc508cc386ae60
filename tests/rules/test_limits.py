"""Tests of the per-run limit and the daily sum of allow rules."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

from django.db import connection
from django.db.models import F

from approvals.agent.driver import RunDriver
from approvals.agent.worker_state import WorkerState
from approvals.gate.limits import DailySumUpdate
from approvals.models import RuleDailySum
from tests.gate.test_rule_enforcement import build_payment_turn, build_refund_turn
from tests.support.mock_api import merge_turns


def test_allow_rule_auto_approves_at_most_20_calls_per_run_by_default(app, admin_api):
    admin_api.create_rule("pay", "allow", "input.amount <= 50")
    run = app.submit_run(
        merge_turns(*[build_payment_turn(50)] * 19),
        merge_turns(build_payment_turn(50), build_payment_turn(50)),
        "Done.",
    )
    assert run.list_call_statuses() == ["succeeded"] * 20 + ["pending"]
    assert "already allowed its 20 calls" in run.get_pending_call().note
    assert app.submit_run(build_payment_turn(50), "Done.").list_call_statuses() == ["succeeded"]


def test_daily_sum_is_exact_spans_runs_and_resets_daily(app, admin_api):
    admin_api.create_rule("refund", "allow", daily_sum_of="amount", daily_limit="0.30")
    assert (
        app.submit_run(merge_turns(build_refund_turn(0.1), build_refund_turn(0.1)), "Done.").list_call_statuses()
        == ["succeeded"] * 2
    )
    assert "allows 0.30 a day, and 0.2 of it is used" in app.submit_run(build_refund_turn(0.11)).get_pending_call().note
    assert app.submit_run(build_refund_turn(0.1), build_refund_turn(0.01)).list_call_statuses() == [
        "succeeded",
        "pending",
    ]
    RuleDailySum.objects.update(day=F("day") - timedelta(days=1))
    assert app.submit_run(build_refund_turn(0.3), "Done.").list_call_statuses() == ["succeeded"]


def test_negative_amount_does_not_reduce_daily_sum(app, admin_api):
    admin_api.create_rule("refund", "allow", daily_sum_of="amount", daily_limit=100)
    assert app.submit_run(build_refund_turn(-500)).list_call_statuses() == ["pending"]
    assert not RuleDailySum.objects.exists()


def test_second_allow_rule_does_not_override_limit_of_first(app, admin_api):
    admin_api.create_rule("pay", "allow", max_per_run=1)
    admin_api.create_rule("pay", "allow")
    assert app.submit_run(build_payment_turn(1), build_payment_turn(2)).list_call_statuses() == ["succeeded", "pending"]


def test_daily_sum_is_exact_with_concurrent_workers(transactional_db, app, admin_api, monkeypatch):
    admin_api.create_rule("refund", "allow", daily_sum_of="amount", daily_limit=175)
    runs = [app.submit_run(build_refund_turn(50), "Done.", drive=False) for _ in range(8)]
    # Force the worst-case interleaving: every worker reads the daily sum before any worker writes it.
    read_barrier, synchronized_thread_ids, original_init = (
        threading.Barrier(len(runs), timeout=60),
        set(),
        DailySumUpdate.__init__,
    )

    def initialize_and_wait_at_barrier(*arguments):
        original_init(*arguments)
        if threading.get_ident() not in synchronized_thread_ids:
            synchronized_thread_ids.add(threading.get_ident())
            read_barrier.wait()

    def drive_run(run):
        try:
            RunDriver(run.id, WorkerState()).drive_run()
        finally:
            connection.close()

    monkeypatch.setattr(DailySumUpdate, "__init__", initialize_and_wait_at_barrier)
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(drive_run, runs))
    assert sorted(status for run in runs for status in run.list_call_statuses()) == ["pending"] * 5 + ["succeeded"] * 3
    assert sum(len(run.list_side_effects()) for run in runs) == 3
    assert Decimal(RuleDailySum.objects.get().spent) == 150
