"""Tests of tamper detection against an attacker who can write to the database but cannot read the keys."""

import re
import uuid

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from approvals.actions.site.restores import sign_checkpoint
from approvals.audit import chain, verification
from approvals.audit.verification import verify_run
from approvals.gate.run_transaction import DamagedRunError
from approvals.models import SITE_CHAIN, Call, Event, Run, Site
from approvals.worker import sweep
from tests.support.audit_helpers import NO_FINDINGS, PAYMENT_TURN, collect_findings, create_paid_run, execute_sql
from tests.support.mock_api import build_tool_turn

pytestmark = pytest.mark.usefixtures("isolated_data_directory")
WHERE_SEQ = "WHERE run_id = {run} AND seq"
DELETE_RUN_SQL = "DELETE FROM approvals_call WHERE run_id = {run}; DELETE FROM approvals_run WHERE id = {run}"
ATTACK_SQL = {
    "a changed comment": f"UPDATE approvals_event SET data_json = replace(data_json, 'finance', 'x') {WHERE_SEQ} > 0",
    "a changed approver": "UPDATE approvals_event SET actor = 'other' WHERE run_id = {run} AND kind = 'call.approved'",
    "a changed time": f"UPDATE approvals_event SET at = '2020-01-01 00:00:00' {WHERE_SEQ} = 2",
    "a changed transcript": f"UPDATE approvals_event SET message_json = '' {WHERE_SEQ} = 1",
    "a changed MAC": f"UPDATE approvals_event SET mac = '7:é' {WHERE_SEQ} = 2",
    "a deleted event": f"DELETE FROM approvals_event {WHERE_SEQ} = 3",
    "a cut tail": f"DELETE FROM approvals_event {WHERE_SEQ} > 5",
    "reordered events": f"""UPDATE approvals_event SET seq = 99 {WHERE_SEQ} = 3;
        UPDATE approvals_event SET seq = 3 {WHERE_SEQ} = 4; UPDATE approvals_event SET seq = 4 {WHERE_SEQ} = 99""",
    "an inserted event": f"""INSERT INTO approvals_event (run_id, seq, at, kind, actor, call_state, data_json,
        message_json, mac) SELECT run_id, (SELECT seq + 1 FROM approvals_run WHERE id = run_id), at, kind, actor,
        call_state, data_json, message_json, mac FROM approvals_event {WHERE_SEQ} = 2""",
    "a changed answer": "UPDATE approvals_run SET answer = 'Not paid.' WHERE id = {run}",
    "a changed call of an earlier turn": "UPDATE approvals_call SET decided_by = 'other' WHERE run_id = {run}",
    "a deleted call": "DELETE FROM approvals_call WHERE run_id = {run}",
    "a call under another id": "UPDATE approvals_call SET id = {new_id} WHERE run_id = {run}",
    "events without a run": DELETE_RUN_SQL,
    "a run deleted whole": f"""{DELETE_RUN_SQL};
        DELETE FROM approvals_event {WHERE_SEQ} > 0; DELETE FROM approvals_anchor {WHERE_SEQ} > 0""",
}


@pytest.mark.parametrize("attack_name", ATTACK_SQL)
def test_verification_reports_only_tampered_run(app, attack_name, monkeypatch):
    monkeypatch.setattr(verification, "RUN_BATCH_SIZE", 2)
    intact_run, run, _ = (
        app.submit_run("Hello.", drive=False),
        create_paid_run(app),
        app.submit_run(PAYMENT_TURN, drive=False),
    )
    sign_checkpoint()
    assert collect_findings() == NO_FINDINGS
    execute_sql(ATTACK_SQL[attack_name], run=run.id, new_id=uuid.uuid4())
    run_findings, site_findings = collect_findings()
    assert (list(run_findings), site_findings) == ([run.id], "")
    assert not verify_run(Run(id=run.id)).intact
    assert verify_run(intact_run.row).intact


def test_verify_command_names_only_damaged_run(app, capsys):
    run, _ = create_paid_run(app), create_paid_run(app)
    call_command("audit", "verify")
    execute_sql(ATTACK_SQL["a changed call of an earlier turn"], run=run.id)
    with pytest.raises(CommandError, match="damaged") as error_info:
        call_command("audit", "verify")
    command_output = "".join(capsys.readouterr()) + str(error_info.value)
    assert re.findall(r"\brun ([\w-]*\d[\w-]*)", command_output, re.IGNORECASE) == [str(run.id)]


def test_rehashed_chain_fails_mac_verification(app):
    run, head = create_paid_run(app), ""
    execute_sql(ATTACK_SQL["a changed comment"], run=run.id)
    for event in run.list_events():
        head = chain.compute_next_head(head, event)
    Run.objects.filter(id=run.id).update(head=head)
    assert "was changed" in collect_findings()[0][run.id]


def test_modified_setup_damages_only_runs_that_use_it(app):
    run, queued_run = app.submit_run("Hello."), app.submit_run("Hello.", drive=False)
    execute_sql("UPDATE approvals_setup SET body_json = replace(body_json, 'reviewed', 'ignored')")
    assert list(collect_findings()[0]) == [run.id]
    assert verify_run(queued_run.row).intact


@pytest.mark.parametrize("is_continued", [False, True])
def test_rollback_of_run_to_valid_earlier_state_is_detected(app, is_continued):
    run = app.submit_run(PAYMENT_TURN, "Done.")
    old_row, call = run.row, run.get_pending_call()
    app.submit_decision(call)
    sign_checkpoint()
    execute_sql(f"DELETE FROM approvals_event {WHERE_SEQ} > {old_row.seq}", run=run.id)
    old_row.save()
    call.save()
    if is_continued:
        app.submit_decision(call, comment="Again")
        sign_checkpoint()
    assert "checkpoint covers" in collect_findings()[0][run.id]
    assert not verify_run(run.row).intact


def test_forged_checkpointed_flag_is_detected(app):
    run = create_paid_run(app)
    execute_sql("UPDATE approvals_run SET checkpointed = true")
    sign_checkpoint()
    assert "marked as covered" in collect_findings()[0][run.id]


@pytest.mark.parametrize(
    ("attack_sql", "expected_finding"),
    [
        ("UPDATE approvals_event SET actor = 'other' WHERE kind = 'person.added'", "belong to no run"),
        ("DELETE FROM approvals_event WHERE kind = 'person.added'", "belong to no run"),
        ("DELETE FROM approvals_checkpoint WHERE number = 1", "Checkpoint 1 is missing"),
        ("DELETE FROM approvals_checkpoint WHERE number = 2", "Checkpoint 2 is missing"),
        ("DELETE FROM approvals_checkpoint", "lacks checkpoint 3"),
        ("UPDATE approvals_checkpoint SET body_json = 'x' WHERE number = 2", "Checkpoint 2 was changed"),
    ],
)
def test_tampering_with_site_chain_or_checkpoints_reports_no_run(app, attack_sql, expected_finding):
    for _ in range(3):
        app.submit_run("Hello.", drive=False)
        sign_checkpoint()
    execute_sql(attack_sql)
    run_findings, site_findings = collect_findings()
    assert not run_findings and expected_finding in site_findings


def test_truncated_site_chain_with_rolled_back_head_is_detected(app):
    old_site_row = Site.objects.get()
    app.create_person("admin1", "admin")
    sign_checkpoint()
    execute_sql(f"DELETE FROM approvals_event WHERE seq > {old_site_row.seq}")
    old_site_row.save()
    assert "a checkpoint covers" in collect_findings()[1]


def test_deleted_run_is_detected_after_latest_checkpoint_is_deleted(app):
    run = create_paid_run(app)
    sign_checkpoint()
    execute_sql(ATTACK_SQL["a run deleted whole"] + "; DELETE FROM approvals_checkpoint", run=run.id)
    for _ in range(2):
        run_findings, site_findings = collect_findings()
        assert list(run_findings) == [run.id] and site_findings
        sign_checkpoint()


def test_forged_run_with_site_chain_id_is_detected(app):
    forged_row = app.submit_run("Hello.", drive=False).row
    forged_row.id = SITE_CHAIN
    forged_row.save(force_insert=True)
    assert "not a valid Sayso run id" in collect_findings()[1]


def test_column_value_of_wrong_type_is_reported_as_finding(app):
    run, _ = create_paid_run(app), create_paid_run(app)
    invalid_assignment = "call_id = 'x'" if connection.vendor == "sqlite" else "at = 'infinity'"
    execute_sql(f"UPDATE approvals_event SET {invalid_assignment} {WHERE_SEQ} = 2", run=run.id)
    assert list(collect_findings()[0]) == [run.id]


@pytest.mark.parametrize(
    "assignment", ["status = 'approved'", "input_json = replace(input_json, '40', '4000')", "gated = false"]
)
def test_tampered_call_is_not_executed(app, assignment):
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    if "input" in assignment:
        app.submit_decision(run.get_pending_call(), drive=False)
    execute_sql(
        f"UPDATE approvals_call SET {assignment}; UPDATE approvals_run SET status = 'queued', due_at = created_at"
    )
    with pytest.raises(DamagedRunError):
        app.drive_queued_runs()
    sweep.apply_operation_to_runs([run.id], lambda run_transaction: None)
    assert (run.list_side_effects(), run.status, list(collect_findings()[0])) == ([], "failed", [run.id])


def test_event_inserted_after_chain_head_raises_damaged_run_error(app):
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    columns = "at, kind, actor_id, actor, call_id, call_state, data_json, message_json, mac"
    select_sql = f"SELECT run_id, {run.row.seq + 1}, {columns} FROM approvals_event {WHERE_SEQ} = 1"
    execute_sql(f"INSERT INTO approvals_event (run_id, seq, {columns}) {select_sql}", run=run.id)
    with pytest.raises(DamagedRunError):
        app.submit_decision(run.get_pending_call())


def test_all_call_outcomes_leave_intact_audit_trail(app):
    app.create_rule("refund", "deny")
    app.create_rule("pay_with_key", "allow")
    app.submit_run(
        build_tool_turn("lookup"),
        build_tool_turn("refund", tag="$tag", order=1, amount=1),
        build_tool_turn("pay_with_key", tag="$tag"),
        "Done.",
    )
    app.submit_decision(app.submit_run(PAYMENT_TURN, PAYMENT_TURN, "Done.").get_pending_call(), "reject")
    app.submit_decision(app.submit_run(PAYMENT_TURN, "Done.").get_pending_call(), edit={"amount": 2})
    app.submit_decision(
        app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")).get_pending_call()
    )
    app.submit_run(
        build_tool_turn("simulate_failure", failure_mode="surrogate"),
        build_tool_turn("simulate_failure", failure_mode="nul"),
        build_tool_turn("nothing"),
        "Done.",
    )
    sign_checkpoint()
    assert {"denied", "rejected", "unknown", "failed"} < set(Call.objects.values_list("status", flat=True))
    assert collect_findings() == NO_FINDINGS


def test_orm_refuses_to_update_or_delete_events(app):
    event = Event.objects.first()
    for operation in (event.save, event.delete, Event.objects.all().delete, lambda: Event.objects.update(actor="x")):
        with pytest.raises(TypeError):
            operation()
