"""Tests that commands refuse another application's database, and continue Sayso's own first migration."""

import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing

import psycopg
import pytest
from django.core.management import CommandError
from django.db.utils import ConnectionHandler
from environ import Env

from approvals.management import database_identity
from tests import environment
from tests.support.mock_api import PROJECT_DIRECTORY
from tests.support.processes import find_free_port

MIGRATIONS_TABLE_SQL = "CREATE TABLE django_migrations (id integer, app text, name text, applied timestamp)"


class ScratchDatabase:
    """An empty database of the session's kind of store."""

    def __init__(self, directory):
        self.directory, self.path = directory, directory / "other.sqlite3"
        self.url = f"sqlite:///{self.path}"
        if environment.USE_SERVERS:
            self.url, name = environment.get_postgres_url(), f"scratch_{uuid.uuid4().hex}"
            self.execute_sql(f"CREATE DATABASE {name}")
            self.url = f"{self.url.rpartition('/')[0]}/{name}"

    def execute_sql(self, *statements):
        connect, target = (psycopg.connect, self.url) if environment.USE_SERVERS else (sqlite3.connect, self.path)
        with closing(connect(target, autocommit=True)) as connection:
            cursors = [connection.execute(statement) for statement in statements]
            return cursors[-1].fetchall() if cursors[-1].description else None

    def read_state(self):
        if environment.USE_SERVERS:
            return self.execute_sql("SELECT relname FROM pg_class ORDER BY oid")
        return self.path.read_bytes()

    def run_command(self, *arguments):
        (self.directory / ".env").write_text(f"DATABASE_URL={self.url}\n")
        command = [sys.executable, PROJECT_DIRECTORY / "manage.py", *arguments]
        options = {"env": {"PATH": os.environ["PATH"]}, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(command, cwd=self.directory, **options)


@pytest.fixture
def database(tmp_path, monkeypatch, django_db_blocker):
    database = ScratchDatabase(tmp_path)
    connection = ConnectionHandler({"default": Env.db_url_config(database.url)})["default"]
    monkeypatch.setattr(database_identity, "connection", connection)
    with django_db_blocker.unblock():
        yield database


@pytest.mark.parametrize(
    "command",
    ["migrate", *(pytest.param(name, marks=pytest.mark.once) for name in ("up", "up --only worker", "pause"))],
)
def test_command_refuses_foreign_database_without_writing_to_it(database, command):
    database.execute_sql("CREATE TABLE invoices (id integer)")
    initial_state = database.read_state()
    process = database.run_command(*command.split(), *(["--port", str(find_free_port())] if command == "up" else []))
    assert process.returncode == 1
    [error_line] = process.stderr.splitlines()
    assert all(text in error_line for text in ("DATABASE_URL selects", "the table invoices", ".env"))
    assert database.read_state() == initial_state


@pytest.mark.parametrize(
    ("statements", "expected_text"),
    [
        (["CREATE TABLE auth_user (id integer)", "CREATE TABLE django_session (id integer)"], "table auth_user."),
        (["INSERT INTO django_migrations (app, name) VALUES ('shop', '0001_initial')"], "the app shop"),
        (
            [
                "INSERT INTO django_migrations (app, name) VALUES ('approvals', '0001_initial')",
                *(f"CREATE TABLE approvals_{name} (id integer)" for name in ("call", "rule", "run", "site")),
            ],
            "approvals_run and 1 more",
        ),
    ],
)
def test_database_of_another_django_project_is_refused(database, statements, expected_text):
    database.execute_sql(MIGRATIONS_TABLE_SQL, *statements)
    with pytest.raises(CommandError, match=expected_text):
        database_identity.require_sayso_database()


@pytest.mark.once
def test_tables_outside_search_path_are_foreign(database, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'scratch_{uuid.uuid4().hex}')}")
    with psycopg.connect(postgres_url, dbname=name) as connection:
        connection.execute("CREATE SCHEMA shop CREATE TABLE orders (id integer)")
    database.url = f"{postgres_url.rpartition('/')[0]}/{name}"
    assert "the table shop.orders" in database.run_command("migrate").stderr


def test_interrupted_first_migration_continues(database):
    assert database.run_command("migrate", "contenttypes").returncode == 0
    assert database.run_command("migrate", "approvals", "0001").returncode == 0
    # The state after a kill between a migration's commit and its record, and a table that an admin added.
    database.execute_sql("DELETE FROM django_migrations WHERE app = 'approvals'", "CREATE TABLE notes (id integer)")
    process = database.run_command("pause")
    assert process.returncode == 0, process.stderr
    assert database.execute_sql("SELECT paused FROM approvals_site") == [(True,)]
