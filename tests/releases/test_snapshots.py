"""Upgrade tests: this checkout opens the data that each release stored, and completes its unfinished runs."""

import json
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests import environment
from tests.releases.deployment import (
    SNAPSHOTS_DIRECTORY,
    compute_totp_code,
    create_deployment,
    create_page_client,
    submit_form,
)
from tests.support.mock_api import build_tool_turn
from tests.support.processes import find_postgres_bin_directory, wait_until
from tests.support.service_stack import RemoteRun

# Their fingerprint or preview differs from the release's, so their calls may return to review once.
REDEFINED_TOOLS = {"close_account", "sql_execute"}


def restore_dump(snapshot_directory, stack):
    """Restore the snapshot's PostgreSQL dump with the options in docs/operating.md."""
    command = [find_postgres_bin_directory() / "pg_restore", "--clean", "--if-exists", "--single-transaction"]
    command += ["--no-owner", "--dbname", stack.env["DATABASE_URL"], snapshot_directory / "database.dump"]
    subprocess.run(command, check=True)


def restore_snapshot(snapshot_directory, stack):
    shutil.copytree(snapshot_directory / "data", stack.directory / "data")
    if stack.use_servers:
        restore_dump(snapshot_directory, stack)
    # Copy the stored daily sum to today, and to tomorrow in case the test runs past midnight.
    for day_offset in (0, 1):
        day = datetime.now(UTC).date() + timedelta(days=day_offset)
        statement = f"""
            INSERT INTO approvals_allowance (rule_id, day, spent)
            SELECT rule_id, '{day}', spent FROM approvals_allowance WHERE id = 1 ON CONFLICT DO NOTHING"""
        if stack.use_servers:
            subprocess.run(
                [find_postgres_bin_directory() / "psql", "-Xqc", statement, stack.env["DATABASE_URL"]], check=True
            )
        else:
            query_sqlite(stack.directory / "data" / "sayso.sqlite3", statement)


def query_sqlite(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def list_api_items(client, path):
    return client.api.get(path).raise_for_status().json()["items"]


@pytest.fixture(scope="module", params=sorted(path.name for path in SNAPSHOTS_DIRECTORY.iterdir() if path.is_dir()))
def upgraded_site(request):
    """A deployment of this checkout on a snapshot. `initial_responses` has the API responses from before any test."""
    directory = SNAPSHOTS_DIRECTORY / request.param / ("postgresql" if environment.USE_SERVERS else "sqlite")
    manifest = json.loads((directory / "manifest.json").read_text())
    with create_deployment(environment.USE_SERVERS) as (stack, inbox):
        restore_snapshot(directory, stack)
        stack.start_sayso()
        clients = {name: stack.connect_with_token(token) for name, token in manifest["credentials"]["tokens"].items()}
        admin = clients["admin"]
        yield SimpleNamespace(
            directory=directory,
            manifest=manifest,
            stack=stack,
            inbox=inbox,
            clients=clients,
            runs={name: RemoteRun(admin, stack.mock_api, name, run_id) for name, run_id in manifest["run_ids"].items()},
            initial_responses={path: list_api_items(admin, path) for path in manifest["responses"]},
        )
        assert stack.mock_api.get_request_totals()["violations"] == []


def test_audit_trail_and_evidence_verify(upgraded_site):
    verify_process = upgraded_site.stack.run_management_command("audit", "verify")
    assert verify_process.returncode == 0, verify_process
    key_path = upgraded_site.directory / "public-key.pem"
    evidence_check = upgraded_site.stack.run_management_command(
        "audit", "check", upgraded_site.directory / "evidence.zip", "--key", key_path
    )
    assert evidence_check.returncode == 0, evidence_check
    assert upgraded_site.clients["admin"].api.get("/public-key").text.strip() == key_path.read_text().strip()


def test_api_returns_every_stored_value(upgraded_site):
    queued_run_id = upgraded_site.runs["queued"].id  # The worker starts it at once.
    for path, expected_items in upgraded_site.manifest["responses"].items():
        actual_items = {item["id"]: item for item in upgraded_site.initial_responses[path]}
        for expected_item in (item for item in expected_items if item["id"] != queued_run_id):
            assert {
                field_name: actual_items[expected_item["id"]][field_name] for field_name in expected_item
            } == expected_item


def test_stored_idempotency_keys_return_the_same_runs(upgraded_site):
    for name, task in upgraded_site.manifest["tasks"].items():
        response = upgraded_site.clients["submitter"].api.post("/runs", json=task, headers={"Idempotency-Key": name})
        assert response.raise_for_status().json()["id"] == upgraded_site.runs[name].id


def test_search_finds_stored_text(upgraded_site):
    [call] = list_api_items(upgraded_site.clients["admin"], "/calls?q=Stühle")
    assert call["run"] == upgraded_site.runs["pending_preview"].id


@pytest.mark.parametrize("second_factor", ["totp", "recovery_code"])
def test_password_and_second_factor_sign_in_and_run_pages_render(upgraded_site, second_factor):
    credentials = upgraded_site.manifest["credentials"]
    with create_page_client(upgraded_site.stack) as client:
        page = submit_form(client, client.get("/accounts/login/"), login="admin", password=credentials["password"])
        assert page.url.path == "/accounts/code/"
        recovery_code = credentials["recovery_codes"][0]
        submit_form(
            client,
            page,
            code=compute_totp_code(credentials["totp_secret"]) if second_factor == "totp" else recovery_code,
        )
        for run in upgraded_site.runs.values():
            assert client.get(f"/runs/{run.id}", follow_redirects=False).status_code == 200


def test_daily_limit_counts_the_stored_sum(upgraded_site):
    """The snapshot's daily sum is 75.75, and the limit is 100."""
    run = upgraded_site.clients["submitter"].submit_run(
        build_tool_turn("pay", tag="over_limit", amount="24.26"), agent="clerk"
    )
    [call] = run.wait_for_calls()
    assert "75.75" in call["note"]


def test_every_unfinished_run_completes_with_one_effect(upgraded_site):
    runs, clients, data_directory = upgraded_site.runs, upgraded_site.clients, upgraded_site.stack.directory / "data"
    stored_calls = upgraded_site.manifest["responses"]["/calls?limit=500"]
    stored_digests = {call["id"]: call["digest"] for call in stored_calls}
    reviewer = clients["finance2"]

    [partly_approved_call] = runs["half_approved"].list_calls("pending")
    assert clients["finance1"].submit_decision(partly_approved_call) == 409
    assert clients["reviewer"].submit_decision(partly_approved_call) == 404
    for call in stored_calls:
        if call["status"] == "unknown":
            reviewer.api.post(f"/calls/{call['id']}/resolution", json={"outcome": "happened"}).raise_for_status()
        elif call["is_question"]:
            clients["submitter"].api.post(f"/calls/{call['id']}/answer", json={"answer": "160"}).raise_for_status()
        elif call["status"] == "pending":
            assert reviewer.submit_decision(call) == 200
    clients["admin"].api.post("/pause", json={"paused": False}).raise_for_status()

    def approve_calls_and_get_end_time(run):
        for call in run.list_calls("pending"):
            if call["id"] in stored_digests:
                assert call["tool"] in REDEFINED_TOOLS and call["digest"] != stored_digests[call["id"]], call
            assert reviewer.submit_decision(call) == 200
        return run.get_run_state()["ended_at"]

    for name, run in runs.items():
        wait_until(lambda run=run: approve_calls_and_get_end_time(run), f"end of run {name}")
        assert run.get_run_state()["status"] == ("cancelled" if name == "cancelled" else "completed")

    effects = [json.loads(line) for line in (data_directory / "effects.jsonl").read_text().splitlines()]
    expected_tags = [
        *("completed", "edited", "allowed_by_rule", "unknown", "pending", "pending_preview", "pending_sdk"),
        *("pending_docstring", "question", "half_approved", "first_of_turn", "second_of_turn", "approved"),
        *("approved_by_rule", "queued"),
    ]
    assert Counter(effect["tag"] for effect in effects) == Counter(expected_tags)
    assert {"tag": "pending", "amount": "120.10", "currency": "EUR"} in effects
    assert (data_directory / "workspace" / runs["pending_edit"].id / "notes.txt").read_text() == "total: 1+1\n"
    assert (data_directory / "workspace" / runs["approved_builtin"].id / "b.txt").read_text() == "B"
    assert query_sqlite(data_directory / "stock.sqlite3", "SELECT quantity FROM stock") == [(9,)]
    assert query_sqlite(data_directory / "stock.sqlite3", "SELECT item FROM deliveries") == [("lamp",)]
    assert query_sqlite(data_directory / "demo-shop.sqlite3", "SELECT cents FROM refunds") == [(12000,)]
    assert [message["To"] for message in upgraded_site.inbox.emails] == ["customer@example.com"]
    verify_process = upgraded_site.stack.run_management_command("audit", "verify")
    assert verify_process.returncode == 0, verify_process


@pytest.mark.once
@pytest.mark.skipif(not environment.USE_SERVERS, reason="SQLite's .restore leaves no newer table behind.")
def test_dump_restored_over_upgraded_database_migrates_again(upgraded_site):
    """Must be the last test, because it stops the deployment."""
    upgraded_site.stack.processes["sayso"].kill_process_tree()
    restore_dump(upgraded_site.directory, upgraded_site.stack)
    restored_process = upgraded_site.stack.run_management_command("restored")
    assert restored_process.returncode == 0 and "is damaged" not in restored_process.stderr, restored_process
    assert "/accounts/restored/" in restored_process.stdout.split()[-1]
