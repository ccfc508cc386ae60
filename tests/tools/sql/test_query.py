"""Tests of `sql_schema` and `sql_query`."""

import json
import subprocess
import sys
import traceback
from dataclasses import replace

import pytest

from tests.support.processes import find_free_port
from tests.tools.sql import shop_database as shop_fixtures
from tests.tools.sql.shop_database import TOOL_CONTEXT
from tools import Grants, ToolError
from tools.builtin.sql import sql_execute, sql_query, sql_schema
from tools.results import build_result_content
from tools.sql import limits

shop_database = shop_fixtures.shop_database
sqlite_database, postgres_database = shop_fixtures.sqlite_database, shop_fixtures.postgres_database


def test_schema_lists_dialect_columns_and_keys(shop_database):
    schema = shop_database.run_schema_tool(database="shop")
    assert ("PostgreSQL" if shop_database.is_postgres else "SQLite") in schema
    assert "REFERENCES customers" in schema and "total integer NOT NULL DEFAULT 0" in schema
    assert shop_database.run_schema_tool() == schema
    assert "total" not in shop_database.run_schema_tool(tables=["CUST*"])
    assert "customers, lines, log, orders" in shop_database.run_schema_tool(tables=["missing"])


def test_every_placeholder_style_is_bound(shop_database):
    for condition, parameters in [
        ("id = ? AND name <> ?", [2, "'; --"]),
        ("name <> $2 AND id = $1 AND id >= $1", [2, "?"]),
        ("id = :id /* ; :other */ AND name NOT LIKE '%:id?;' -- ?", {"id": 2}),
    ]:
        query_result = shop_database.run_query_tool(f"SELECT id, name FROM customers WHERE {condition}\n;", parameters)
        assert query_result == {"columns": ["id", "name"], "rows": [[2, "Customer 2"]]}
    for sql, parameters in [("SELECT ?", [1, 2]), ("SELECT $2", [1]), ("SELECT :a", {"b": 1}), ("SELECT $1", None)]:
        with pytest.raises(ToolError, match="placeholders"):
            shop_database.run_query_tool(sql, parameters)


def test_row_order_and_duplicate_column_names_are_preserved(shop_database):
    query_result = shop_database.run_query_tool(
        "SELECT o.id, c.id FROM orders o JOIN customers c ON c.id = o.customer ORDER BY total DESC"
    )
    assert query_result == {"columns": ["id", "id"], "rows": [[3, 2], [2, 1], [1, 1]]}
    assert shop_database.run_query_tool("SELECT id FROM orders WHERE id < 0")["rows"] == []
    assert shop_database.run_query_tool("EXPLAIN SELECT * FROM orders")["rows"]


def test_query_cannot_write(shop_database, tmp_path):
    initial_tables = shop_database.dump_tables()
    for sql in [
        "DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM orders",
        "COMMIT; DELETE FROM orders",
        "SELECT 1; DELETE FROM orders",
        "SELECT 1) AS a, (SELECT 2",
        "SELECT * INTO copied FROM orders",
        "SELECT * FROM orders FOR UPDATE",
        "EXPLAIN ANALYZE DELETE FROM orders",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/other.db'",
        f"COPY orders TO '{tmp_path}/other.db'",
        "PRAGMA user_version = 3",
        "SELECT * FROM pragma_database_list",
        f"SELECT load_extension('{tmp_path}/none')",
        "SELECT 'open",
        " -- nothing",
        "SELECT '\0'",
    ]:
        with pytest.raises(ToolError):
            shop_database.run_query_tool(sql)
    assert shop_database.dump_tables() == initial_tables
    assert not (tmp_path / "other.db").exists()


def test_superuser_query_cannot_use_administrative_functions_or_catalogs(postgres_database):
    backend_pid = postgres_database.connection.info.backend_pid
    for expression in [
        "setval('orders_id_seq', 50)",
        "nextval('orders_id_seq')",
        "pg_read_file('PG_VERSION')",
        "PG_CATALOG.\"pg_read_file\" /* */ ('PG_VERSION')",
        "('PG_VERSION'::text).pg_read_file",
        "U&\"pg\\005fread_file\"('PG_VERSION')",
        "E'\\'', pg_ls_dir('.') --'",
        "TREAT('PG_VERSION' AS pg_read_file)",
        f"(ARRAY[1])[1:pg_cancel_backend({backend_pid})::int]",
        "lo_import('PG_VERSION')",
        f"pg_terminate_backend({backend_pid})",
        f"pg_cancel_backend({backend_pid})",
        "pg_notify('channel', 'hello')",
        "pg_advisory_lock(1)",
        "set_config('role', 'none', true)",
        "query_to_xml('SELECT 1', true, true, '')",
        "table_to_xml('pg_authid', true, true, '')",
        "rolpassword FROM pg_authid",
    ]:
        with pytest.raises(ToolError, match=r"is denied|U&"):
            postgres_database.run_query_tool(f"SELECT {expression}")
    assert postgres_database.fetch_rows("SELECT last_value FROM orders_id_seq") == [(3,)]


def test_postgres_restrictions_apply_through_views_and_functions(postgres_database):
    postgres_database.execute_script("""
        CREATE VIEW version_file AS SELECT pg_read_file('PG_VERSION');
        CREATE FUNCTION note() RETURNS int AS 'INSERT INTO log VALUES (1) RETURNING 1' LANGUAGE sql SECURITY DEFINER;
        CREATE VIEW noting AS SELECT note();
        ALTER TABLE lines ENABLE ROW LEVEL SECURITY;
    """)
    for relation, expected_message in [
        ("version_file", "permission denied"),
        ("noting", "read-only transaction"),
        ("note()", "VOLATILE"),
        ("lines", "row-level security"),
    ]:
        with pytest.raises(ToolError, match=expected_message):
            postgres_database.run_query_tool(f"SELECT * FROM {relation}")


def test_postgres_values_are_exact_and_operators_are_not_parsed_as_placeholders(postgres_database):
    query_result = postgres_database.run_query_tool(
        """SELECT 0.10 + $1, 'infinity'::date, '{"a": 1}'::jsonb ? 'a', (ARRAY[1,2,3])[2:3], $x$ ; $1 $x$,
        $2 * $2, random() < 2, 'setval(1)'""",
        [0.2, 300],
    )
    assert query_result["rows"] == [["0.30", "infinity", True, "{2,3}", " ; $1 ", 90000, True, "setval(1)"]]


def test_sqlite_extensions_and_non_json_values_are_readable(sqlite_database):
    sqlite_database.execute_script(
        "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('late parcel')"
    )
    query_result = sqlite_database.run_query_tool(
        "SELECT body, value, x'00ff', 9e999, CAST(x'e9' AS text) FROM notes('parcel'), json_each('[7]')"
    )
    assert query_result["rows"] == [["late parcel", 7, "\\x00ff", "inf", "\\xe9"]]


def test_row_count_result_size_and_duration_are_limited(shop_database, monkeypatch):
    infinite_cte = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
    query_result = shop_database.run_query_tool(f"{infinite_cte} SELECT i FROM n")
    assert len(query_result["rows"]) == limits.MAX_RESULT_ROWS and "is truncated" in query_result["incomplete"]
    padding_template = "repeat('x', {})" if shop_database.is_postgres else "hex(zeroblob({} / 2))"
    wide_result = json.loads(
        build_result_content(
            shop_database.run_query_tool(f"{infinite_cte} SELECT {padding_template.format(40_000)} FROM n")
        )
    )
    assert len(wide_result["rows"]) == 2 and wide_result["incomplete"]
    with pytest.raises(ToolError, match=r"exceeds the limit|too big"):
        shop_database.run_query_tool(f"SELECT {padding_template.format(17_000_000)}")
    monkeypatch.setattr(limits, "STATEMENT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(ToolError, match="timed out after"):
        shop_database.run_query_tool(f"{infinite_cte} SELECT count(*) FROM n")


def test_only_granted_databases_are_accessible(sqlite_database):
    ungranted_context = replace(TOOL_CONTEXT, grants=Grants(databases=("other",)))
    for tool_method in (sql_query.run, sql_execute.run, sql_execute.preview):
        with pytest.raises(ToolError, match="'shop' is not granted"):
            tool_method({"database": "shop", "sql": "DELETE FROM orders"}, ungranted_context)
    assert sql_schema.run({}, ungranted_context) == "Your databases: none."


def test_check_reports_each_connection_without_credentials(postgres_database, monkeypatch, tmp_path):
    assert sql_query.check().startswith("shop: PostgreSQL ")
    monkeypatch.setenv("SAYSO_SQL_DOWN", f"postgres://agent:hunter2@127.0.0.1:{find_free_port()}/shop")
    monkeypatch.setenv("SAYSO_SQL_GARBLED", "postgres://agent:hunter2%zz@127.0.0.1/shop")
    monkeypatch.setenv("SAYSO_SQL_MISSING", f"sqlite:///{tmp_path}/missing.db")
    monkeypatch.setenv("SAYSO_SQL_OTHER", "mysql://agent:hunter2@127.0.0.1/shop")
    with pytest.raises(ToolError, match=r"refused.*invalid.*unable to open.*must start with") as exception_info:
        sql_query.check()
    assert "hunter2" not in "".join(traceback.format_exception(exception_info.value))
    assert not (tmp_path / "missing.db").exists()


def test_importing_tools_does_not_import_drivers():
    source_code = "import sys, tools.builtin.sql, tools.mcp; print(sys.modules.keys() & {'psycopg', 'mcp', 'django'})"
    assert subprocess.check_output([sys.executable, "-c", source_code], text=True) == "set()\n"
