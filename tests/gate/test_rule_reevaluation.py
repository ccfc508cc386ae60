"""Tests of rule re-evaluation for auto-approved, edited and unknown calls."""

import pytest

from approvals.actions.runs.resolution import resolve_call
from approvals.actions.site.pause import set_pause_state
from approvals.audit.actor import Actor
from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.worker.sweep import apply_new_rules
from tests.gate.test_rule_enforcement import build_payment_turn
from tests.support.mock_api import build_tool_turn


@pytest.fixture
def run_with_unknown_call(app):
    run = app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out"), "Done.")
    app.submit_decision(run.get_pending_call(), comment="Fine")
    return run


def retry_unknown_call(run, person):
    return resolve_call(run.list_calls("unknown")[0].id, "run_again", actor=Actor.from_person(person))


def test_lowered_limit_returns_auto_approved_call_to_review(app, admin_api):
    rule = admin_api.create_rule("pay", "allow")
    set_pause_state(True, "", actor=Actor.from_command_line())
    run = app.submit_run(build_payment_turn(40), "Done.")
    assert run.list_call_statuses() == ["approved"]
    admin_api("patch", f"rules/{rule['id']}", {"daily_sum_of": "amount", "daily_limit": 10})
    set_pause_state(False, "", actor=Actor.from_command_line())
    app.drive_queued_runs()
    assert (run.list_call_statuses(), run.list_side_effects()) == (["pending"], [])


def test_retry_of_unknown_call_is_evaluated_against_current_rules(app, admin_api, run_with_unknown_call):
    admin_api.create_rule("pay_with_failure", "deny", "submitter.name == 'renamed'")
    admin_api.create_rule("pay_with_failure", "review", approvals=2)
    app.update_policy_row(app.submitter, username="renamed")
    with pytest.raises(ConflictError, match="now denies"):
        retry_unknown_call(run_with_unknown_call, app.reviewer)
    app.update_policy_row(app.submitter, username="submitter1")
    assert retry_unknown_call(run_with_unknown_call, app.reviewer).status == "pending"


@pytest.mark.parametrize("decider", ["person", "rule"])
def test_refused_retry_preserves_original_approver(app, admin_api, finance_reviewers, run_with_unknown_call, decider):
    admin_api.create_rule("pay_with_failure", "review", approvals=2)
    retried_call = retry_unknown_call(run_with_unknown_call, finance_reviewers[0])
    if decider == "person":
        app.submit_decision(retried_call, "reject", reviewer=finance_reviewers[1], comment="Never twice")
    else:
        admin_api.create_rule("pay_with_failure", "deny")
        apply_new_rules()
    [call] = run_with_unknown_call.list_calls("unknown")
    assert (call.decider, call.decided_by, call.comment) == ("person", "reviewer1", "Fine")


def test_no_op_edit_is_refused_and_records_no_approval(app):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag", amount=5), "Done.")
    with pytest.raises(InvalidInputError, match="same as before"):
        app.submit_decision(run.get_pending_call(), edit={"amount": 5}, is_change_required=True)
    assert run.get_pending_call().approvals == []
