"""Tests of `sql_execute`: its predicted changes, and their enforcement on execution."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.processes import wait_until
from tests.tools.sql import shop_database as shop_fixtures
from tools import PreviewChanged, ToolError
from tools.sql import limits

shop_database = shop_fixtures.shop_database
sqlite_database, postgres_database = shop_fixtures.sqlite_database, shop_fixtures.postgres_database


def test_update_previews_rows_and_changes_them_only_on_execution(shop_database):
    initial_tables = shop_database.dump_tables()
    update_call = shop_database.prepare_statement_call(
        "UPDATE orders SET status = ?, total = total - ? WHERE customer = ?", ["refunded", 5, 1]
    )
    assert update_call.rows_before == [[1, 1, 10, "paid"], [2, 1, 20, "paid"]]
    assert update_call.rows_after == [[1, 1, 5, "refunded"], [2, 1, 15, "refunded"]]
    assert (update_call.facts["rows"], update_call.warnings, shop_database.dump_tables()) == (2, "", initial_tables)
    assert update_call.execute_statement() == {"rows_changed": 2}
    assert [
        list(row[:4]) for row in shop_database.fetch_rows("SELECT * FROM orders WHERE customer = 1 ORDER BY id")
    ] == update_call.rows_after


def test_insert_preview_shows_defaults_without_advancing_sequence(shop_database):
    insert_call = shop_database.prepare_statement_call(
        "INSERT INTO orders (customer, changed) VALUES (:c, CURRENT_TIMESTAMP) RETURNING id", {"c": "3"}
    )
    assert insert_call.rows_after == [["‹next number›", 3, 0, "paid", "‹CURRENT_TIMESTAMP›"]]
    assert insert_call.execute_statement() == {"rows_changed": 1, "columns": ["id"], "rows": [[4]]}


@pytest.mark.parametrize(
    ("sql", "row_count"),
    [
        ('UPDATE Orders AS o SET "total" = (SELECT max(id) FROM customers WHERE id > o.id) WHERE o.id < 3', 2),
        ("UPDATE orders SET (total, status) = (7, 'a, b') WHERE status IS NOT DISTINCT FROM 'paid'", 3),
        ("UPDATE orders SET total = c.id FROM customers c WHERE c.id = customer AND c.name = 'Customer 1'", 2),
        ("UPDATE customers SET name = name || '!' FROM orders o WHERE o.customer = customers.id", 2),
        ("WITH big AS (SELECT id FROM orders WHERE total > 15) UPDATE orders SET id = id + 9 WHERE id = 2", 1),
        ("UPDATE orders SET total = 1 WHERE id = 99", 0),
        ("DELETE FROM orders WHERE total > 15 AND CURRENT_DATE > '2001-01-01' RETURNING id", 2),
        ("INSERT INTO orders VALUES (7, 1, 5, 'new', NULL), (8, 2, '6', 'now', NULL)", 2),
        ("INSERT INTO orders DEFAULT VALUES", 1),
        ("INSERT INTO orders (customer, changed, total) SELECT id, CURRENT_TIMESTAMP, 5 AS five FROM customers", 3),
        ("INSERT INTO log SELECT status FROM orders UNION ALL SELECT name FROM customers", 6),
        ("WITH named AS (SELECT name FROM customers) INSERT INTO log SELECT * FROM named", 3),
        ("INSERT INTO log SELECT DISTINCT status FROM orders", 1),
    ],
)
def test_common_statement_forms_are_predicted(shop_database, sql, row_count):
    prepared_call = shop_database.prepare_statement_call(sql)
    assert (prepared_call.facts["predicted"], prepared_call.facts["rows"]) == (True, row_count), prepared_call.warnings
    assert prepared_call.execute_statement()["rows_changed"] == row_count


def test_changes_to_matched_rows_raise_preview_changed(shop_database):
    for concurrent_sql in [
        "UPDATE orders SET total = 11 WHERE id = 1",
        "UPDATE orders SET customer = CASE id WHEN 2 THEN 2 ELSE 1 END",
        "INSERT INTO orders (customer) VALUES (1)",
    ]:
        prepared_call = shop_database.prepare_statement_call("UPDATE orders SET status = 'void' WHERE customer = 1")
        shop_database.execute_script(concurrent_sql)
        with pytest.raises(PreviewChanged):
            prepared_call.execute_statement()
    assert shop_database.fetch_rows("SELECT * FROM orders WHERE status = 'void'") == []
    prepared_call = shop_database.prepare_statement_call("UPDATE orders SET status = 'void' WHERE id = 1")
    shop_database.execute_script("UPDATE orders SET total = 0 WHERE id = 2")
    assert prepared_call.execute_statement() == {"rows_changed": 1}


def test_rows_omitted_from_preview_are_also_verified(shop_database, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PREVIEW_ROWS", 1)
    prepared_call = shop_database.prepare_statement_call("UPDATE orders SET status = 'void'")
    assert "no WHERE" in prepared_call.warnings and "first 1 of 3 rows" in prepared_call.warnings
    shop_database.execute_script("UPDATE orders SET total = 0 WHERE id = 3")
    with pytest.raises(PreviewChanged):
        prepared_call.execute_statement()
    monkeypatch.setattr(limits, "MAX_PREDICTED_ROWS", 2)
    assert (
        "its 3 rows are too many" in shop_database.prepare_statement_call("UPDATE orders SET status = 'void'").warnings
    )


def test_commit_during_lock_wait_raises_preview_changed(postgres_database):
    prepared_call = postgres_database.prepare_statement_call("UPDATE orders SET total = total - 5 WHERE id = 1")
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres_database.url) as other_connection:
        other_connection.execute("UPDATE orders SET total = 3 WHERE id = 1")
        future = pool.submit(prepared_call.execute_statement)
        wait_until(
            lambda: postgres_database.fetch_rows("SELECT 1 FROM pg_locks WHERE NOT granted"),
            "statement blocked on the row lock",
        )
    assert isinstance(future.exception(), PreviewChanged)
    assert postgres_database.fetch_rows("SELECT total FROM orders WHERE id = 1") == [(3,)]


def test_cascades_are_counted_transitively(shop_database):
    prepared_call = shop_database.prepare_statement_call("DELETE FROM customers WHERE id = 1", max_rows=1)
    assert prepared_call.warnings == (
        "Cascade: 2 rows of orders will also be deleted. Cascade: 1 row of lines will also have order_id set to NULL."
    )
    assert prepared_call.execute_statement() == {"rows_changed": 1, "changed_by_triggers_and_cascades": 3}
    assert (
        "1 row of orders" in shop_database.prepare_statement_call("UPDATE customers SET id = 9 WHERE id = 2").warnings
    )
    assert shop_database.prepare_statement_call("UPDATE customers SET name = 'x' WHERE id = 2").warnings == ""
    no_cascade_call = shop_database.prepare_statement_call("DELETE FROM customers WHERE id = 3")
    shop_database.execute_script("INSERT INTO orders (customer) VALUES (3)")
    with pytest.raises(PreviewChanged):
        no_cascade_call.execute_statement()


def test_cyclic_cascade_warns_and_is_limited_by_max_rows(shop_database):
    shop_database.execute_script(
        "CREATE TABLE tree (id integer PRIMARY KEY, up integer REFERENCES tree ON DELETE CASCADE)"
    )
    shop_database.execute_script("INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, 3)")
    prepared_call = shop_database.prepare_statement_call("DELETE FROM tree WHERE id = 1", max_rows=1)
    assert "further rows of tree" in prepared_call.warnings
    with pytest.raises(ToolError, match="Rolled back"):
        prepared_call.execute_statement()
    shop_database.prepare_statement_call("DELETE FROM tree").execute_statement()
    assert shop_database.fetch_rows("SELECT * FROM tree") == []


def test_trigger_warns_without_firing_in_preview_and_is_limited_by_max_rows(shop_database):
    shop_database.create_trigger("AFTER UPDATE ON orders", "INSERT INTO log VALUES ('changed')")
    assert not shop_database.prepare_statement_call("DELETE FROM orders WHERE id = 2").facts["triggers"]
    prepared_call = shop_database.prepare_statement_call("UPDATE orders SET total = 1 WHERE id < 4", max_rows=2)
    assert "trigger watch on orders" in prepared_call.warnings
    with pytest.raises(ToolError, match="Rolled back"):
        prepared_call.execute_statement()
    assert shop_database.fetch_rows("SELECT * FROM log") == []
    assert (
        shop_database.prepare_statement_call("UPDATE orders SET total = 1 WHERE id < 4").execute_statement()[
            "changed_by_triggers_and_cascades"
        ]
        == 3
    )


def test_before_trigger_may_modify_row(postgres_database):
    postgres_database.create_trigger("BEFORE UPDATE ON orders", "NEW.changed = now()")
    assert postgres_database.prepare_statement_call("UPDATE orders SET total = 1 WHERE id = 1").execute_statement() == {
        "rows_changed": 1
    }


def test_unpredictable_statement_warns_and_is_limited_by_max_rows(shop_database):
    statements = [
        "INSERT INTO customers VALUES (1, 'a'), (2, 'b') ON CONFLICT (id) DO UPDATE SET name = excluded.name",
        "UPDATE lines SET order_id = NULL WHERE random() IS NOT NULL",
        "UPDATE customers SET name = o.id FROM orders o WHERE o.customer = customers.id",
    ]
    if shop_database.is_postgres:
        shop_database.execute_script(
            "CREATE FUNCTION note() RETURNS int AS 'INSERT INTO log VALUES (1) RETURNING 1' LANGUAGE sql"
        )
        statements += [
            "UPDATE orders SET total = note() WHERE id = 1",
            "MERGE INTO lines l USING orders o ON l.id = o.id WHEN MATCHED THEN UPDATE SET order_id = o.id",
            "WITH gone AS (DELETE FROM lines RETURNING id) SELECT count(*) FROM gone",
        ]
    else:
        statements += ["REPLACE INTO lines VALUES (1, 2), (2, 2)"]
    for sql in statements:
        initial_tables, prepared_call = (
            shop_database.dump_tables(),
            shop_database.prepare_statement_call(sql, max_rows=1),
        )
        assert "cannot be predicted" in prepared_call.warnings
        assert (prepared_call.facts["predicted"], prepared_call.facts["rows"]) == (False, 1)
        with pytest.raises(ToolError, match="Rolled back"):
            prepared_call.execute_statement()
        assert shop_database.dump_tables() == initial_tables
        assert shop_database.prepare_statement_call(sql, max_rows=2).execute_statement()["rows_changed"] == 2


def test_changes_that_differ_from_preview_are_rolled_back(sqlite_database):
    # SQLite lets the subquery see the rows that this same statement has already changed.
    initial_tables = sqlite_database.dump_tables()
    prepared_call = sqlite_database.prepare_statement_call(
        "UPDATE orders SET total = (SELECT sum(total) FROM orders o WHERE o.id <= orders.id)"
    )
    with pytest.raises(ToolError, match="did not write the rows that the preview showed"):
        prepared_call.execute_statement()
    assert sqlite_database.dump_tables() == initial_tables


def test_invalid_and_unsupported_statements_fail_preview(shop_database):
    for sql in [
        "UPDATE orders SET missing = 1",
        "DELETE FROM",
        "UPDATE",
        "WITH",
        "DROP TABLE log",
        "TRUNCATE log",
        "SELECT 1",
        "DELETE FROM log; COMMIT",
        "UPDATE log SET note = pg_read_file('PG_VERSION')",
    ]:
        with pytest.raises(ToolError):
            shop_database.prepare_statement_call(sql)


def test_constraint_violation_raises_tool_error_and_rolls_back(shop_database):
    shop_database.execute_script("CREATE TABLE late (id integer REFERENCES customers DEFERRABLE INITIALLY DEFERRED)")
    for sql in ["UPDATE customers SET name = 'same'", "INSERT INTO late VALUES (1), (99)"]:
        with pytest.raises(ToolError, match="constraint"):
            shop_database.prepare_statement_call(sql).execute_statement()
    assert (
        shop_database.fetch_rows("SELECT * FROM late")
        == shop_database.fetch_rows("SELECT * FROM customers WHERE name = 'same'")
        == []
    )


def test_postgres_supports_special_types_partitions_and_restricted_role(postgres_database, monkeypatch):
    postgres_database.execute_script("""
        CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE TABLE "Odd one" (
            id int GENERATED ALWAYS AS IDENTITY, "Price" numeric(6, 2), twice numeric GENERATED ALWAYS AS ("Price" * 2)
            STORED, mood mood DEFAULT 'low', data json, tags text[], at timestamptz,
            token uuid DEFAULT gen_random_uuid()
        ) PARTITION BY LIST (mood);
        CREATE TABLE rest PARTITION OF "Odd one" DEFAULT;
        DROP ROLE IF EXISTS clerk; CREATE ROLE clerk LOGIN;
        GRANT USAGE ON SCHEMA shop TO clerk; GRANT SELECT, INSERT, UPDATE ON "Odd one" TO clerk;
        GRANT INSERT ON log TO clerk;
    """)
    monkeypatch.setenv("SAYSO_SQL_SHOP", postgres_database.url.replace("postgres@", "clerk@"))
    insert_call = postgres_database.prepare_statement_call(
        """INSERT INTO "Odd one" ("Price", data, tags, at) VALUES (?, ?, ARRAY['a', 'b'], ?)""", [1.005, "{ }", "now"]
    )
    assert insert_call.rows_after == [
        ["‹next number›", "1.01", "‹computed›", "low", "{ }", "{a,b}", '‹"now"›', "‹gen_random_uuid()›"]
    ]
    assert insert_call.execute_statement() == {"rows_changed": 1}
    assert postgres_database.prepare_statement_call(
        """UPDATE "Odd one" x SET "Price" = x."Price" / 3, mood = DEFAULT"""
    ).execute_statement()
    assert postgres_database.prepare_statement_call("INSERT INTO log VALUES ('unread')").execute_statement() == {
        "rows_changed": 1
    }
    assert "orders" not in postgres_database.run_schema_tool()


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    value=st.none()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("01.e- x'é", max_size=4)
)
def test_sqlite_stores_exactly_the_previewed_values(sqlite_database, value):
    sqlite_database.execute_script(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (r real, i int, n decimal(5, 2), s varchar(3), b)"
    )
    for sql in ["INSERT INTO t VALUES ($1, $1, $1, $1, $1)", "UPDATE t SET r = s, i = r, n = $1, s = i, b = n"]:
        prepared_call = sqlite_database.prepare_statement_call(sql, [value])
        prepared_call.execute_statement()
        assert repr(prepared_call.rows_after) == repr(
            [list(row) for row in sqlite_database.fetch_rows("SELECT * FROM t")]
        )


@pytest.mark.parametrize(
    ("disconnect_after", "error_type", "expected_total"),
    [(b"COMMIT", ConnectionError, 0), (b"RETURNING", ToolError, 10)],
)
def test_lost_connection_raises_tool_error_only_before_commit(
    postgres_database, monkeypatch, disconnect_after, error_type, expected_total
):
    prepared_call = postgres_database.prepare_statement_call("UPDATE orders SET total = 0 WHERE id = 1")
    port, disconnect_event = postgres_database.connection.info.port, threading.Event()

    def forward_responses(server, client):
        with suppress(OSError):
            while (chunk := server.recv(65536)) and not disconnect_event.is_set():
                client.sendall(chunk)
            client.shutdown(socket.SHUT_RDWR)

    def run_proxy(listener):
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=forward_responses, args=[server, client], daemon=True).start()
            while chunk := client.recv(65536):
                if disconnect_after in chunk:
                    disconnect_event.set()
                server.sendall(chunk)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=run_proxy, args=[listener], daemon=True).start()
        monkeypatch.setenv("SAYSO_SQL_SHOP", postgres_database.url.replace(str(port), str(listener.getsockname()[1])))
        with pytest.raises(error_type):
            prepared_call.execute_statement()
    assert postgres_database.fetch_rows("SELECT total FROM orders WHERE id = 1") == [(expected_total,)]


def test_statement_with_locking_subquery_is_not_predicted(postgres_database):
    subquery = "SELECT id FROM lines ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"
    prepared_call = postgres_database.prepare_statement_call(f"DELETE FROM lines WHERE id IN ({subquery})")
    assert "under locks" in prepared_call.warnings
    assert prepared_call.execute_statement() == {"rows_changed": 1}
