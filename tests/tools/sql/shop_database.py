"""A sample shop database on SQLite or PostgreSQL, with helpers that call the SQL tools under a grant for it."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from tools import Grants, ToolContext
from tools.builtin.sql import sql_execute, sql_query, sql_schema

TOOL_CONTEXT = ToolContext(Path("unused"), "key", Grants(databases=("shop",)))
SETUP_SQL = """
CREATE TABLE customers (id {key}, name text NOT NULL UNIQUE);
CREATE TABLE orders (
    id {key}, customer integer REFERENCES customers ON DELETE CASCADE ON UPDATE CASCADE,
    total integer NOT NULL DEFAULT 0, status varchar(10) DEFAULT 'paid', changed timestamp
);
CREATE TABLE lines (id {key}, order_id integer REFERENCES orders (id) ON DELETE SET NULL);
CREATE TABLE log (note text);
INSERT INTO customers (name) VALUES ('Customer 1'), ('Customer 2'), ('Customer 3');
INSERT INTO orders (customer, total) VALUES (1, 10), (1, 20), (2, 30);
INSERT INTO lines (order_id) VALUES (1), (3);
"""


class ShopDatabase:
    def __init__(self, connection, url):
        self.connection, self.url, self.is_postgres = connection, url, url.startswith("postgres")
        self.execute_script(SETUP_SQL.format(key="serial PRIMARY KEY" if self.is_postgres else "integer PRIMARY KEY"))

    def execute_script(self, sql):
        (self.connection.execute if self.is_postgres else self.connection.executescript)(sql)

    def fetch_rows(self, sql):
        return self.connection.execute(sql).fetchall()

    def dump_tables(self):
        return [
            self.fetch_rows(f"SELECT * FROM {table} ORDER BY 1") for table in ("customers", "orders", "lines", "log")
        ]

    def create_trigger(self, trigger_event, statement):
        if self.is_postgres:
            self.execute_script(
                f"CREATE FUNCTION act() RETURNS trigger AS $$BEGIN {statement}; RETURN NEW; END$$ LANGUAGE plpgsql"
            )
            self.execute_script(f"CREATE TRIGGER watch {trigger_event} FOR EACH ROW EXECUTE FUNCTION act()")
        else:
            self.execute_script(f"CREATE TRIGGER watch {trigger_event} BEGIN {statement}; END")

    def create_restricted_role(self):
        """Create a PostgreSQL role that is subject to row-level security, and return its URL."""
        if not self.fetch_rows("SELECT FROM pg_roles WHERE rolname = 'shop_agent'"):
            self.execute_script("CREATE ROLE shop_agent LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
        return self.url.replace("postgres@", "shop_agent@")

    def run_schema_tool(self, **raw_arguments):
        return sql_schema.run(sql_schema.validate(raw_arguments), TOOL_CONTEXT)

    def run_query_tool(self, sql, parameters=None):
        return sql_query.run(
            sql_query.validate({"database": "shop", "sql": sql, "parameters": parameters}), TOOL_CONTEXT
        )

    def prepare_statement_call(self, sql, parameters=None, **options):
        return PreparedSqlCall(
            sql_execute.validate({"database": "shop", "sql": sql, "parameters": parameters, **options})
        )


class PreparedSqlCall:
    def __init__(self, arguments):
        self.arguments, self.preview = arguments, sql_execute.preview(arguments, TOOL_CONTEXT)
        preview_parts, self.facts = self.preview.data["parts"], self.preview.data["facts"]
        self.warnings = " ".join(part["text"] for part in preview_parts if part["kind"] == "warning")
        self.columns = [name for part in preview_parts if part["kind"] == "changes" for name in part["columns"]]
        changed_rows = [row for part in preview_parts if part["kind"] == "changes" for row in part["rows"]]
        self.rows_before, self.rows_after = (
            [row[snapshot_key] for row in changed_rows] for snapshot_key in ("before", "after")
        )

    def execute_statement(self):
        return sql_execute.run(self.arguments, replace(TOOL_CONTEXT, approved_preview=self.preview))


@pytest.fixture
def sqlite_database(tmp_path, monkeypatch):
    database_path = tmp_path / "the shop.db"
    monkeypatch.setenv("SAYSO_SQL_SHOP", f"sqlite:///{database_path}")
    with closing(sqlite3.connect(database_path, isolation_level=None, check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield ShopDatabase(connection, f"sqlite:///{database_path}")


@pytest.fixture
def postgres_database(postgres_url, monkeypatch):
    database_url = f"{postgres_url}?options=-csearch_path%3Dshop"
    monkeypatch.setenv("SAYSO_SQL_SHOP", database_url)
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS shop CASCADE; CREATE SCHEMA shop")
        yield ShopDatabase(connection, database_url)


@pytest.fixture(params=["sqlite_database", "postgres_database"])
def shop_database(request):
    return request.getfixturevalue(request.param)
