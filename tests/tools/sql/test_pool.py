"""Tests of the connection pools of the SQL tools."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.processes import find_free_port, wait_until
from tests.tools.sql import shop_database as shop_fixtures
from tools import ToolError
from tools.sql import connection, limits

shop_database = shop_fixtures.shop_database
sqlite_database, postgres_database = shop_fixtures.sqlite_database, shop_fixtures.postgres_database


@pytest.fixture(autouse=True)
def empty_pools(monkeypatch):
    monkeypatch.setattr(connection, "_pools", {})


def wait_for_waiter_count(database, expected_count):
    wait_until(
        lambda: (pool := connection._pools.get((database.url, True))) and len(pool._waiters) == expected_count,
        f"{expected_count} callers waiting for a connection",
    )


def test_hundred_concurrent_queries_share_bounded_connections(postgres_database):
    with ThreadPoolExecutor(100) as executor:
        with postgres_database.connection.transaction():
            postgres_database.execute_script("LOCK TABLE orders")
            futures = [
                executor.submit(postgres_database.run_query_tool, "SELECT pg_backend_pid(), ? FROM orders", [index])
                for index in range(100)
            ]
            wait_for_waiter_count(postgres_database, 100 - limits.QUERY_POOL_SIZE)
        first_rows = [future.result()["rows"][0] for future in futures]
    assert [index for _, index in first_rows] == list(range(100))
    assert len({backend_pid for backend_pid, _ in first_rows}) == limits.QUERY_POOL_SIZE
    wait_until(
        lambda: not postgres_database.fetch_rows("SELECT 1 FROM pg_stat_activity WHERE application_name = 'sayso'"),
        "no idle connection",
    )


def test_exhausted_query_pool_times_out_without_blocking_writes(shop_database, monkeypatch):
    monkeypatch.setattr(limits, "POOL_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(limits, "QUERY_POOL_SIZE", 2)
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(connection.open_session("shop"))
        with pytest.raises(ToolError, match=r"Timed out after 0\.05 seconds.*all 2 connections"):
            shop_database.run_query_tool("SELECT 1")
        assert shop_database.prepare_statement_call("INSERT INTO log VALUES ('a')").execute_statement()
    assert shop_database.run_query_tool("SELECT note FROM log")["rows"] == [["a"]]


@pytest.mark.parametrize("is_terminated", [False, True])
def test_next_caller_receives_no_session_state(postgres_database, monkeypatch, is_terminated):
    monkeypatch.setattr(limits, "QUERY_POOL_SIZE", 1)
    state_query = """SELECT pg_backend_pid(), current_setting('TimeZone'), (SELECT count(*) FROM log),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'), (SELECT count(*) FROM pg_prepared_statements)"""
    [[_, initial_time_zone, *_]] = postgres_database.run_query_tool(state_query)["rows"]
    with ThreadPoolExecutor() as executor, connection.open_session("shop") as session:
        backend_pid = session.connection.info.backend_pid
        session.connection.execute("SET TimeZone = 'Asia/Tokyo'; SELECT pg_advisory_lock(1); PREPARE p AS SELECT 1")
        postgres_database.execute_script("INSERT INTO log VALUES ('after the first snapshot')")
        future = executor.submit(postgres_database.run_query_tool, state_query)
        wait_for_waiter_count(postgres_database, 1)
        if is_terminated:
            postgres_database.execute_script(f"SELECT pg_terminate_backend({backend_pid}, 5000)")
    [[next_backend_pid, *session_state]] = future.result()["rows"]
    assert (next_backend_pid != backend_pid, session_state) == (is_terminated, [initial_time_zone, 1, 0, 0])


def test_failed_connections_and_queries_release_their_slots(shop_database, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "QUERY_POOL_SIZE", 1)
    unreachable_url = (
        f"postgresql://agent@127.0.0.1:{find_free_port()}/shop"
        if shop_database.is_postgres
        else f"sqlite:///{tmp_path}/missing.db"
    )
    for url, expected_message in [(shop_database.url, "missing"), (unreachable_url, "refused|unable to open")] * 2:
        monkeypatch.setenv("SAYSO_SQL_SHOP", url)
        with pytest.raises(ToolError, match=expected_message):
            shop_database.run_query_tool("SELECT * FROM missing")
