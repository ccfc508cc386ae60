"""Tests of the detection of a database restore and of the recovery from it."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from approvals.actions.runs.resolution import resolve_call
from approvals.actions.site.pause import set_pause_state
from approvals.actions.site.restores import recover_after_restore, sign_checkpoint
from approvals.actions.site.suspension import confirm_restore
from approvals.audit import keyring, keys
from approvals.audit.actor import Actor
from approvals.gate.errors import ConflictError
from approvals.models import Site
from tests import environment
from tests.releases.deployment import create_page_client, submit_form
from tests.support.audit_helpers import NO_FINDINGS, PAYMENT_TURN, collect_findings, create_paid_run, execute_sql
from tests.support.browser import PASSWORD, create_person_with_password
from tests.support.mock_api import build_tool_turn
from tests.support.processes import find_postgres_bin_directory, wait_until
from tests.support.service_stack import ServiceStack

pytestmark = pytest.mark.usefixtures("isolated_data_directory")


def confirm_and_resume(app):
    confirm_restore(actor=Actor.from_person(app.create_person("admin1", "admin")))
    return set_pause_state(False, actor=Actor.from_command_line())


def test_allow_rules_do_not_apply_to_runs_unfinished_at_restore(app):
    waiting_run, completed_run = (
        app.submit_run(PAYMENT_TURN, build_tool_turn("pay", tag="$tag", amount=2), "Paid."),
        create_paid_run(app),
    )
    queued_run = app.submit_run(build_tool_turn("lookup"), PAYMENT_TURN, "Paid.", drive=False)
    app.create_rule("pay", "allow")
    recovery_result = recover_after_restore(actor=Actor.from_command_line())
    assert (recovery_result.run_count, recovery_result.call_count, completed_run.list_call_statuses()) == (
        2,
        1,
        ["succeeded"],
    )
    confirm_and_resume(app)
    resolve_call(waiting_run.list_calls("unknown")[0].id, "happened", actor=Actor.from_person(app.reviewer))
    app.drive_queued_runs()
    for run in (waiting_run, queued_run):
        assert (run.list_call_statuses(), run.list_side_effects()) == (["succeeded", "pending"], [])
        assert "restored" in run.get_pending_call().note
    assert app.submit_run(PAYMENT_TURN, "Paid.").status == "completed"
    assert collect_findings() == NO_FINDINGS


def test_resume_after_restore_is_refused_until_recovery(app):
    sign_checkpoint()
    execute_sql("DELETE FROM approvals_checkpoint")
    sign_checkpoint()
    assert Site.objects.get().paused and "restored" in collect_findings()[1]
    with pytest.raises(ConflictError, match="sayso restored"):
        set_pause_state(False, actor=Actor.from_command_line())
    recover_after_restore(actor=Actor.from_command_line())
    assert confirm_and_resume(app) and collect_findings() == NO_FINDINGS


def test_restore_recovery_does_not_suppress_other_findings(app):
    run = app.submit_run(PAYMENT_TURN)
    for _ in range(3):
        sign_checkpoint()
        app.submit_run("Hello.", drive=False)
    execute_sql("DELETE FROM approvals_checkpoint WHERE number <> 2; UPDATE approvals_call SET tool = 'refund'")
    assert recover_after_restore(actor=Actor.from_command_line()).damaged_run_ids == [run.id]
    run_findings, site_findings = collect_findings()
    assert (list(run_findings), site_findings) == ([run.id], "Checkpoint 1 is missing.")


def test_restore_recovery_activates_key_rotated_after_backup(app):
    keys.get_key_path(2).write_text("11" * 32)
    recover_after_restore(actor=Actor.from_command_line())
    keyring.require_audit_keys()
    assert keys.get_active_key_number() == 2


def copy_database(stack, *, is_restore):
    """Back up the database of `stack`, or restore it if `is_restore` is true, by the procedure in docs/audit.md."""
    backup_path = stack.directory / "backup"
    if stack.use_servers:
        database_url, bin_directory = stack.env["DATABASE_URL"], find_postgres_bin_directory()
        restore_command = [
            bin_directory / "pg_restore",
            "--clean",
            "--single-transaction",
            "-d",
            database_url,
            backup_path,
        ]
        subprocess.run(
            restore_command if is_restore else [bin_directory / "pg_dump", "-Fc", "-f", backup_path, database_url],
            check=True,
        )
    else:
        source_path, target_path = [stack.directory / "data" / "sayso.sqlite3", backup_path][:: -1 if is_restore else 1]
        with (
            closing(sqlite3.connect(source_path)) as source_connection,
            closing(sqlite3.connect(target_path)) as target_connection,
        ):
            source_connection.backup(target_connection)


def test_restoring_backup_does_not_repeat_side_effect():
    with ServiceStack(environment.USE_SERVERS) as stack:
        sayso_process = stack.start_sayso()
        site = stack.connect_as_new_person("operator", "submitter", "reviewer", "admin")
        run = site.submit_run(PAYMENT_TURN, "Paid.")
        [call] = run.wait_for_calls()
        create_person_with_password(stack, "admin1", "admin")
        revoked_site = stack.connect_as_new_person("admin2", "admin", "reviewer")
        copy_database(stack, is_restore=False)
        assert stack.run_management_command("adduser", "admin2", "--reset-totp").returncode == 0
        site.submit_decision(call)
        run.wait_for_status("completed")
        wait_until(lambda: site.api.get(f"/runs/{run.id}/verdict").json()["checkpointed"], "checkpoint")
        checkpoint_path = stack.directory / "data" / "checkpoint.json"
        wait_until(
            lambda: run.id in json.loads(checkpoint_path.read_text())["body_json"], "checkpoint in the data directory"
        )
        sayso_process.kill_process_tree()
        copy_database(stack, is_restore=True)

        sayso_process.start_process()
        assert "Sayso is paused" in sayso_process.log_path.read_text()
        assert site.submit_decision(call) == 401
        confirmation_link = stack.run_management_command("restored").stdout.split()[-1]
        with create_page_client(stack) as client:
            page = submit_form(client, client.get(confirmation_link), login="admin1", password=PASSWORD)
            assert "Confirmed." in submit_form(client, page).text
        assert revoked_site.api.post("/pause", json={"paused": False}).status_code == 401
        site.api.post("/pause", json={"paused": False}).raise_for_status()
        run.wait_for_calls(status="unknown")
        site.api.post(f"/calls/{call['id']}/resolution", json={"outcome": "happened"}).raise_for_status()
        run.wait_for_status("completed")
        assert len(run.list_side_effects()) == 1
        verify_result = stack.run_management_command("audit", "verify")
        assert verify_result.returncode == 0 and "restored from a backup" in verify_result.stdout, verify_result

        (stack.directory / "data" / "keys" / "audit-1.key").write_text("00" * 32)
        startup_result = stack.run_management_command("up", "--only", "worker")
        assert startup_result.returncode == 1 and "does not match" in startup_result.stderr
