"""Tests that a preview omits untouched columns and credentials, and still covers them."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.tools.sql import shop_database as shop_fixtures
from tests.tools.sql.shop_database import TOOL_CONTEXT
from tools import PreviewChanged, ToolError, previews
from tools.builtin.sql import sql_execute

shop_database = shop_fixtures.shop_database
sqlite_database, postgres_database = shop_fixtures.sqlite_database, shop_fixtures.postgres_database


@pytest.fixture
def users_database(shop_database):
    shop_database.execute_script("""
        CREATE TABLE users (
            id integer PRIMARY KEY, password_hash text, salary int, email text, "apiKey" text, pin int,
            plan text CHECK (plan <> 'invalid'), password_changed_at text
        );
        CREATE TABLE auth_tokens (key text PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE);
        CREATE TABLE archive (email text, password_hash text);
        INSERT INTO users VALUES (1, 'secret-hash', 71000, 'ann@example.com', 'secret-key', 4321, 'free', 'May');
        INSERT INTO auth_tokens VALUES ('secret-token', 1);
    """)
    return shop_database


def test_preview_has_key_changes_and_labels_but_no_credential(users_database):
    email = "ann@example.com"
    for sql, expected_columns, expected_before, expected_after in [
        ("UPDATE users SET plan = 'pro'", ["id", "email", "plan"], [1, email, "free"], [1, email, "pro"]),
        ("DELETE FROM users", ["id", "email"], [1, email], None),
        ("DELETE FROM auth_tokens", ["key", "user_id"], ["‹hidden›", 1], None),
        ("UPDATE auth_tokens SET user_id = NULL", ["key", "user_id"], ["‹hidden›", 1], ["‹hidden›", None]),
        (
            "UPDATE users SET password_hash = 'literal', \"apiKey\" = \"apiKey\" || '2', pin = NULL, "
            "password_changed_at = 'June'",
            ["id", "password_hash", "email", "apiKey", "pin", "password_changed_at"],
            [1, "‹hidden›", email, "‹hidden›", "‹hidden›", "May"],
            [1, "literal", email, "‹new hidden value›", None, "June"],
        ),
        (
            "INSERT INTO archive SELECT email, password_hash FROM users",
            ["email", "password_hash"],
            None,
            [email, "‹hidden›"],
        ),
    ]:
        call = users_database.prepare_statement_call(sql)
        assert (call.columns, call.rows_before, call.rows_after) == (
            expected_columns,
            [expected_before],
            [expected_after],
        )
        assert "secret" not in json.dumps(call.preview.data)


def test_change_to_omitted_column_raises_preview_changed(users_database):
    for sql in ["UPDATE users SET plan = 'pro' WHERE id = 1", "DELETE FROM users WHERE id = 1"]:
        call = users_database.prepare_statement_call(sql)
        users_database.execute_script("UPDATE users SET pin = pin + 1")
        with pytest.raises(PreviewChanged):
            call.execute_statement()


def test_digest_cannot_be_reproduced_without_key_or_in_another_call(users_database, monkeypatch):
    call = users_database.prepare_statement_call("UPDATE users SET plan = 'pro' WHERE id = 1")
    assert sql_execute.preview(call.arguments, TOOL_CONTEXT) == call.preview
    other_call_preview = sql_execute.preview(call.arguments, replace(TOOL_CONTEXT, idempotency_key="other"))
    monkeypatch.setattr(previews, "_digest_key", b"another installation")
    for preview in (other_call_preview, sql_execute.preview(call.arguments, TOOL_CONTEXT)):
        assert preview.data["parts"] == call.preview.data["parts"]
        assert preview.data["facts"]["rows_digest"] != call.facts["rows_digest"]


def test_processes_of_one_installation_share_digest_key(monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "agentsite.settings")
    source_code = "import django, tools; django.setup(); print(tools.previews.compute_keyed_digest('a'))"
    output = subprocess.check_output([sys.executable, "-c", source_code], text=True)
    assert output.strip() == previews.compute_keyed_digest("a")


def test_constraint_violation_does_not_quote_row(users_database):
    with pytest.raises(ToolError, match="constraint") as exception_info:
        users_database.prepare_statement_call("UPDATE users SET plan = 'invalid' WHERE id = 1").execute_statement()
    assert "secret" not in str(exception_info.value)
