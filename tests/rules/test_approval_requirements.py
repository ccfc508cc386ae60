"""Tests of approval requirements and of the expiry of pending calls."""

from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.html import strip_tags

from approvals.actions.runs import lifecycle
from approvals.audit.actor import Actor
from approvals.gate.errors import ConflictError, NotAllowedError, NotFoundError
from approvals.worker.sweep import apply_new_rules, process_due_calls
from tests.gate.test_rule_enforcement import build_payment_turn


def test_approvals_must_come_from_distinct_group_members(app, admin_api, finance_reviewers):
    admin_api.create_rule("pay", "review", group="finance", approvals=2)
    run = app.submit_run(build_payment_turn(), "Done.")
    for verdict in ("approve", "reject"):
        with pytest.raises(NotFoundError):
            app.submit_decision(run.get_pending_call(), verdict)
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    with pytest.raises(ConflictError, match="already approved"):
        app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    call_json = app.create_api_client(finance_reviewers[1]).get(f"/api/calls/{run.get_pending_call().id}").json()
    assert ([approval["name"] for approval in call_json["approvals"]], call_json["demands"][0]["group"]) == (
        ["finance1"],
        "finance",
    )
    assert app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[1]).decided_by == "finance1, finance2"
    assert len(run.list_side_effects()) == 1


def test_call_page_shows_approvers_eligible_reviewers_and_unsatisfiable_requirement(app, admin_api, finance_reviewers):
    admin_api.create_rule("pay", "review", group="finance", approvals=3)
    call = app.submit_decision(app.submit_run(build_payment_turn()).get_pending_call(), reviewer=finance_reviewers[0])
    page_text = " ".join(strip_tags(app.create_page_client(app.submitter).get(f"/queue/{call.id}").text).split())
    for expected_text in ("finance1 approved", "Who may: finance2", "Too few people"):
        assert expected_text in page_text


def test_exclude_submitter_forbids_approval_and_edit_by_submitter(app, admin_api):
    admin_api.create_rule("pay", "review", exclude_submitter=True)
    submitting_reviewer = app.create_person("both1", "submitter", "reviewer")
    run = app.submit_run(build_payment_turn(), "Done.", submitter=submitting_reviewer)
    for edited_arguments in (None, {"amount": 2}):
        with pytest.raises(NotAllowedError):
            app.submit_decision(run.get_pending_call(), reviewer=submitting_reviewer, edit=edited_arguments)
    app.submit_decision(run.get_pending_call())
    assert len(run.list_side_effects()) == 1


def test_single_rejection_overrides_earlier_approvals(app, admin_api, finance_reviewers):
    admin_api.create_rule("pay", "review", approvals=3)
    run = app.submit_run(build_payment_turn(), "Done.")
    for person in finance_reviewers:
        app.submit_decision(run.get_pending_call(), reviewer=person)
    app.submit_decision(run.get_pending_call(), "reject")
    assert (run.list_call_statuses(), run.list_side_effects()) == (["rejected"], [])


@pytest.mark.parametrize("disqualifying_fields", [{"roles": ["auditor"]}, {"groups": []}, {"is_active": False}])
def test_approver_eligibility_is_rechecked_before_execution(app, admin_api, finance_reviewers, disqualifying_fields):
    admin_api.create_rule("pay", "review", group="finance")
    run = app.submit_run(build_payment_turn(), "Done.")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0], drive=False)
    app.update_policy_row(finance_reviewers[0], **disqualifying_fields)
    app.drive_queued_runs()
    assert (run.list_call_statuses(), run.list_side_effects()) == (["pending"], [])
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[1])
    assert len(run.list_side_effects()) == 1


def test_approver_who_rejoins_group_can_approve_again(app, admin_api, finance_reviewers):
    admin_api.create_rule("pay", "review", group="finance", approvals=2)
    run = app.submit_run(build_payment_turn(), "Done.")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    app.update_policy_row(finance_reviewers[0], groups=[])
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[1])
    app.update_policy_row(finance_reviewers[0], groups=["finance"])
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0], drive=False)
    app.update_policy_row(finance_reviewers[1], groups=[])
    app.drive_queued_runs()
    assert [approval["name"] for approval in run.get_pending_call().approvals] == ["finance1"]
    app.update_policy_row(finance_reviewers[1], groups=["finance"])
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[1])
    assert len(run.list_side_effects()) == 1


def test_repeated_approval_approves_call_once_group_change_satisfies_requirements(app, admin_api):
    admin_api.create_rule("pay", "review")
    admin_api.create_rule("pay", "review", group="finance")
    run = app.submit_run(build_payment_turn(), "Done.")
    app.submit_decision(run.get_pending_call())
    app.update_policy_row(app.reviewer, groups=["finance"])
    assert app.submit_decision(run.get_pending_call()).decided_by == "reviewer1"
    assert len(run.list_side_effects()) == 1


def test_new_rule_only_shortens_expiry_and_counts_from_its_application(app, admin_api, monkeypatch):
    run, tomorrow = app.submit_run(build_payment_turn()), timezone.now() + timedelta(days=1)
    monkeypatch.setattr(timezone, "now", lambda: tomorrow)
    for expiry_seconds, expected_expiry in [
        (30 * 86400, run.get_pending_call().expires_at),
        (3600, tomorrow + timedelta(hours=1)),
    ]:
        admin_api.create_rule("pay", "review", expires_after=expiry_seconds)
        apply_new_rules()
        assert run.get_pending_call().expires_at == expected_expiry


def test_expiry_defaults_to_seven_days_unless_rule_overrides(app, admin_api):
    admin_api.create_rule("pay", "review", "input.amount > 1", expires_after=30 * 86400)
    admin_api.create_rule("pay", "review", "input.amount > 2", expires_after=3600)
    calls = [app.submit_run(build_payment_turn(amount)).get_pending_call() for amount in (1, 2, 3)]
    assert [call.expires_at - call.parked_at for call in calls] == [timedelta(7), timedelta(30), timedelta(hours=1)]


def test_reminder_precedes_expiry_and_expiry_never_approves(app, admin_api, monkeypatch):
    admin_api.create_rule("pay", "review", approvals=2, expires_after=1000)
    run = app.submit_run(build_payment_turn(), "Done.")
    call, get_real_time = app.submit_decision(run.get_pending_call()), timezone.now

    def process_calls_after_delay(elapsed_seconds):
        monkeypatch.setattr(timezone, "now", lambda: get_real_time() + timedelta(seconds=elapsed_seconds))
        process_due_calls()
        return len(run.list_events("call.reminded")), run.list_call_statuses()

    assert process_calls_after_delay(500) == (0, ["pending"])
    assert process_calls_after_delay(800) == process_calls_after_delay(900) == (1, ["pending"])
    assert process_calls_after_delay(1001) == (1, ["expired"])
    assert (run.status, run.list_side_effects()) == ("stopped", [])
    with pytest.raises(ConflictError):
        app.submit_decision(call, reviewer=app.create_person("reviewer2", "reviewer"))
    lifecycle.submit_follow_up(run.id, "Go on.", actor=Actor.from_person(app.submitter))
    app.drive_queued_runs()
    assert (run.status, run.list_side_effects()) == ("completed", [])


def test_real_workers_apply_new_rule_and_expire_call(live_site):
    assert live_site.api.post("/agents", json={"name": "hasty", "tools": ["pay"]}).status_code == 201
    run = live_site.submit_run(build_payment_turn(), "Done.", agent="hasty")
    run.wait_for_calls()
    rule = {"name": "Hurry", "tool": "pay", "agent": "hasty", "action": "review", "expires_after": 1}
    assert live_site.api.post("/rules", json=rule).status_code == 201
    assert "expired" in run.wait_for_status("stopped")["reason"]
    assert (len(run.list_calls("expired")), run.list_side_effects()) == (1, [])
