"""Tests of upper bounds on the hot path's SQL statement counts, which determine its latency."""

from contextlib import contextmanager

from django.db import connection

from approvals.agent.driver import RunDriver
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns

TURNS = (
    merge_turns(build_tool_turn("lookup", seed=1), build_tool_turn("lookup", seed=2)),
    build_tool_turn("pay", tag="$tag"),
    "Paid.",
)


@contextmanager
def assert_max_statements(*, postgresql, sqlite):
    statements = []

    def record_statement(execute, sql, *arguments):
        statements.append(sql)
        return execute(sql, *arguments)

    with connection.execute_wrapper(record_statement):
        yield
    # Savepoints come from the transaction around the test.
    counted_statements = [sql[:80] for sql in statements if "SAVEPOINT" not in sql]
    assert 0 < len(counted_statements) <= (postgresql if connection.vendor == "postgresql" else sqlite), (
        counted_statements
    )


def test_each_step_of_approved_run_stays_within_statement_limit(app):
    api_client = app.create_api_client(app.create_person("operator", "submitter", "reviewer"))
    app.submit_decision(app.submit_run(*TURNS).get_pending_call())
    with assert_max_statements(postgresql=3, sqlite=5):
        run = api_client.post("/api/runs", {"prompt": build_prompt("counted", *TURNS)}, "application/json").json()
    with assert_max_statements(postgresql=6, sqlite=17):
        RunDriver(run["id"], app.worker).drive_run()
    with assert_max_statements(postgresql=2, sqlite=2):
        [call] = api_client.get("/api/calls?status=pending&limit=100").json()["items"]
    with assert_max_statements(postgresql=3, sqlite=6):
        api_client.post(
            f"/api/calls/{call['id']}/decision", {"verdict": "approve", "digest": call["digest"]}, "application/json"
        )
    with assert_max_statements(postgresql=5, sqlite=13):
        RunDriver(run["id"], app.worker).drive_run()
    assert api_client.get(f"/api/runs/{run['id']}").json()["status"] == "completed"


def test_additional_turn_executes_two_writes_and_no_read(app):
    app.submit_run("Warm.")
    run = app.submit_run({**build_tool_turn("lookup"), "repeat": 10}, "Done.", drive=False)
    with assert_max_statements(postgresql=4 + 2 * 10, sqlite=8 + 8 * 10):
        RunDriver(run.id, app.worker).drive_run()
    assert run.status == "completed"
