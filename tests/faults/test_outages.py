"""Tests of Redis and PostgreSQL outages."""

import httpx2
import psycopg
import pytest
import redis

from tests.faults.fault_injection import LEASE_SECONDS
from tests.support.mock_api import build_tool_turn
from tests.support.processes import wait_until

pytestmark = pytest.mark.once


def assert_payment_executes_once(site):
    run = site.submit_run(build_tool_turn("pay", tag="$tag"), "Done.")
    assert site.submit_decision(run.wait_for_calls()[0]) == 200
    run.wait_for_status("completed")
    assert len(run.list_side_effects()) == 1


def test_runs_complete_during_redis_outage_and_worker_reconnects(fault_site):
    broker = fault_site.stack.processes["redis"]
    broker.suspend_process_tree()
    assert_payment_executes_once(fault_site)
    broker.kill_process_tree()
    assert_payment_executes_once(fault_site)
    broker.start_process()
    with redis.Redis.from_url(fault_site.stack.env["REDIS_URL"]) as client:
        wait_until(lambda: any(client_info["cmd"] == "brpop" for client_info in client.client_list()), "consumer", 60)


def test_results_of_slow_tools_survive_database_restart(fault_site):
    stack = fault_site.stack
    outage_run, slow_run = (
        fault_site.start_blocked_call("pay_and_block"),
        fault_site.start_blocked_call("pay_and_block"),
    )
    stack.start_sayso("worker", "second")
    fault_site.wait_for_workers(2)
    initial_takeovers = fault_site.get_metric("sayso_takeovers_total")

    def wait_for_lease_period():
        with psycopg.connect(stack.env["DATABASE_URL"], autocommit=True) as connection:
            [start_time] = connection.execute("SELECT now()").fetchone()
            renewal_query = "SELECT extract(epoch FROM min(lease_until) - %s) > %s FROM approvals_worker"
            wait_until(
                lambda: connection.execute(renewal_query, [start_time, 2 * LEASE_SECONDS]).fetchone()[0], "renewal"
            )

    stack.processes["postgres"].kill_process_tree()
    fault_site.unblock_calls(outage_run)
    for response in (fault_site.api.post("/runs", json={"prompt": "Hello."}), httpx2.get(f"{stack.url}/healthz")):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
    wait_until(
        lambda: f"run {outage_run.id}: waiting for the database" in stack.processes["worker"].log_path.read_text(),
        "database retry in the worker log",
    )
    stack.processes["postgres"].start_process()

    wait_for_lease_period()
    assert slow_run.list_calls("running")
    fault_site.unblock_calls(slow_run)
    for run in (outage_run, slow_run):
        run.wait_for_status("completed")
        assert "The real receipt." in run.list_tool_results()[0]["text"] and len(run.list_side_effects()) == 1
    assert fault_site.get_metric("sayso_takeovers_total") == initial_takeovers
