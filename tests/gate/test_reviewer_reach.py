"""Tests that waiting calls and suspensions reach the reviewers who can act on them, and no others."""

import importlib
from pathlib import Path

import pytest
from django.apps import apps

from approvals import migrations
from approvals.audit.chain import DamagedRecordError
from approvals.gate.call_transitions import send_to_review
from approvals.gate.run_transaction import run_in_transaction
from approvals.models import Call, Run
from approvals.rules.awaiting import is_awaiting_person
from approvals.rules.evaluation import DEFAULT_REQUIREMENT
from approvals.worker.sweep import quarantine_run
from tests.support.mock_api import build_tool_turn
from tests.support.policy_fixtures import JsonApiClient
from tests.views.review.test_queue import list_queue_ids

pytestmark = pytest.mark.once


def test_auto_approved_call_of_quarantined_run_reaches_queue(app):
    app.create_rule("pay", "allow")
    app.create_rule("transfer_funds", "review", group="payroll")
    runs = [app.submit_run(build_tool_turn(tool, tag="$tag"), "Done.") for tool in ("pay", "transfer_funds")]
    Call.objects.update(status="running")
    for run in runs:
        quarantine_run(run.id, DamagedRecordError("Altered."))
    client, [call] = app.create_page_client(app.reviewer), runs[0].list_calls("unknown")

    def assert_only_auto_approved_call_is_visible():
        assert list_queue_ids(client) == [call.id]
        assert [client.get(f"/runs/{run.id}").status_code for run in runs] == [200, 404]

    assert_only_auto_approved_call_is_visible()
    for model in (Run, Call):
        model.objects.update(audience="")
    [migration_path] = Path(migrations.__file__).parent.glob("*_audiences.py")
    importlib.import_module(f"approvals.migrations.{migration_path.stem}").replay_audiences(apps, None)
    assert_only_auto_approved_call_is_visible()


def test_each_group_lifts_its_own_rejection(app):
    reviewers = {tool: app.create_person(f"{tool}1", "reviewer", groups=[tool]) for tool in ("pay", "transfer_funds")}
    for tool in reviewers:
        app.create_rule(tool, "review", group=tool)
    run = app.submit_run(*(build_tool_turn(tool, tag="$tag") for tool in reviewers), "Done.")
    for reviewer in reviewers.values():
        app.submit_decision(run.get_pending_call(), "reject", reviewer)
    first_api, second_api = (JsonApiClient(app.create_api_client(reviewer)) for reviewer in reviewers.values())
    resume_path = f"runs/{run.id}/resume-auto-approval"
    assert first_api("post", resume_path)["auto_approval_suspended"] is True
    assert "still hold" in first_api("get", f"runs/{run.id}/events")["items"][-1]["sentence"]
    first_api("post", resume_path, expected_status=403)
    assert second_api("post", resume_path)["auto_approval_suspended"] is False


def test_stored_default_requirement_does_not_open_a_groups_call(app):
    def requeue_with_default_requirement(run_transaction):
        [call] = run_transaction.calls
        call.demands = [DEFAULT_REQUIREMENT, *call.demands]  # as release 0.1.0 stored it
        send_to_review(run_transaction, call)

    app.create_rule("pay", "review", group="payroll")
    run = app.submit_run(build_tool_turn("pay", tag="$tag"))
    run_in_transaction(requeue_with_default_requirement, run.id)
    for person, is_member in ((app.reviewer, False), (app.create_person("hr1", "reviewer", groups=["payroll"]), True)):
        assert (is_awaiting_person(person, run.get_pending_call(), {}), run.row.is_visible_to(person)) == (
            is_member,
        ) * 2
