"""Tests of what prevents auto-approval: a rejection, an attempt that may have acted, and a deactivated submitter."""

import pytest

from approvals.actions.accounts.people import deactivate_person
from approvals.actions.runs import lifecycle
from approvals.actions.runs.resolution import answer_question
from approvals.actions.site.pause import set_pause_state
from approvals.audit.actor import Actor
from approvals.gate.auto_approval import ATTEMPTED_REASON, SUSPENDED_REASON
from approvals.gate.errors import NotAllowedError
from approvals.gate.run_transaction import run_in_transaction
from approvals.models import Agent, RuleDailySum, Run
from tests.gate.test_rule_enforcement import build_payment_turn
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns
from tests.support.policy_fixtures import JsonApiClient
from tests.tools.conftest import http_server_factory  # noqa: F401

REFUSED_PAYMENT_TURN = build_tool_turn("pay_with_failure", tag="$tag", failure_mode="refused")


@pytest.fixture(autouse=True)
def small_payment_rule(app):
    return app.create_rule("pay", "allow", "input.amount <= 50", daily_sum_of="amount", daily_limit=1000)


def submit_rejected_run(app, *later_turns, reviewer=None, drive=True, **options):
    run = app.submit_run(build_payment_turn(300), *later_turns, "Done.", **options)
    app.submit_decision(run.get_pending_call(), "reject", reviewer, drive, comment="Fraud")
    return run


def submit_follow_up(app, run, *turns):
    lifecycle.submit_follow_up(run.id, build_prompt(run.tag, *turns, "Done."), actor=Actor.from_person(app.submitter))
    app.drive_queued_runs()


def remove_memory_keys(run, *keys):
    """Remove `keys`, which release 0.1.0 did not store, from the memory of `run`."""
    run_in_transaction(lambda run_transaction: run_transaction.run.update_memory(**dict.fromkeys(keys)), run.id)


def test_rejection_suspends_auto_approval_in_its_run_only(app):
    run = submit_rejected_run(app, build_tool_turn("lookup"), build_payment_turn(50), build_payment_turn(49))
    assert run.list_call_statuses() == ["rejected", "succeeded", "pending"]
    assert (run.get_pending_call().note, RuleDailySum.objects.count()) == (SUSPENDED_REASON, 0)
    app.submit_decision(run.get_pending_call())
    assert run.get_pending_call().input["amount"] == 49
    assert app.submit_run(build_payment_turn(50), "Done.").list_call_statuses() == ["succeeded"]


def test_rejection_returns_auto_approved_calls_of_its_turn_to_review(app):
    app.create_rule("lookup", "review")
    turn = merge_turns(build_payment_turn(300), build_payment_turn(1), build_tool_turn("lookup"), build_payment_turn(2))
    run = app.submit_run(turn, "Done.")
    assert run.list_call_statuses() == ["pending", "approved", "pending", "approved"]
    app.submit_decision(run.list_calls()[2], "reject")
    assert run.list_call_statuses() == ["pending", "pending", "rejected", "pending"]


@pytest.mark.parametrize("is_stored_by_older_release", [False, True])
def test_follow_up_and_answer_do_not_resume_auto_approval(app, is_stored_by_older_release):
    app.update_policy_row(Agent.objects.get(name="default"), tools=["*"])
    followed_up_run = submit_rejected_run(app)
    answered_run = submit_rejected_run(app, build_tool_turn("ask_person", question="Split it?"), build_payment_turn(50))
    for run in (followed_up_run, answered_run) if is_stored_by_older_release else ():
        remove_memory_keys(run, "suspended_by")
    answer_question(answered_run.get_pending_call().id, "Yes", actor=Actor.from_person(app.submitter))
    submit_follow_up(app, followed_up_run, build_payment_turn(50))
    for run in (followed_up_run, answered_run):
        assert (run.get_pending_call().note, run.list_events("call.allowed")) == (SUSPENDED_REASON, [])


def test_rejection_that_older_release_cleared_from_memory_suspends_auto_approval(app):
    run = submit_rejected_run(app, build_payment_turn(50), build_payment_turn(49), drive=False)
    remove_memory_keys(run, "suspended_by", "rejected")
    app.drive_queued_runs()
    assert (run.get_pending_call().note, run.list_side_effects()) == (SUSPENDED_REASON, [])
    lifecycle.resume_auto_approval(run.id, actor=Actor.from_person(app.reviewer))
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == ["rejected", "succeeded", "succeeded"]


def test_reviewer_resumes_auto_approval_until_next_rejection(app):
    run = submit_rejected_run(app, *map(build_payment_turn, (50, 49, 300, 400, 48)))
    reviewer_api, submitter_api = (JsonApiClient(app.create_api_client(each)) for each in (app.reviewer, app.submitter))
    resume_path = f"runs/{run.id}/resume-auto-approval"
    assert submitter_api("get", f"runs/{run.id}")["auto_approval_suspended"] is True
    submitter_api("post", resume_path, expected_status=403)
    assert reviewer_api("post", resume_path)["auto_approval_suspended"] is False
    reviewer_api("post", resume_path, expected_status=409)
    last_event = reviewer_api("get", f"runs/{run.id}/events")["items"][-1]
    assert last_event["sentence"] == "reviewer1 let rules approve calls of this run again."

    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == ["rejected", "succeeded", "succeeded", "rejected", "pending"]
    app.submit_decision(run.get_pending_call(), "reject")
    assert run.get_pending_call().note == SUSPENDED_REASON


def test_only_reviewer_eligible_for_rejected_calls_resumes_auto_approval(app, finance_reviewers):
    app.create_rule("pay", "review", "input.amount > 100", group="finance", exclude_submitter=True)
    submitter = app.create_person("finance3", "submitter", "reviewer", groups=["finance"])
    run = submit_rejected_run(app, build_payment_turn(50), reviewer=finance_reviewers[0], submitter=submitter)
    for person in (submitter, app.reviewer):
        with pytest.raises(NotAllowedError, match="could have decided"):
            lifecycle.resume_auto_approval(run.id, actor=Actor.from_person(person))
        page_text = app.create_page_client(person).get(f"/runs/{run.id}").text
        assert "no rule approves calls" in page_text and "Let rules approve" not in page_text
    lifecycle.resume_auto_approval(run.id, actor=Actor.from_person(finance_reviewers[1]))
    assert len(run.list_events("run.auto_approval_resumed")) == 1


@pytest.mark.parametrize("memory_json", ["{", "7", ""])
def test_run_with_malformed_memory_is_listed(app, memory_json):
    Run.objects.filter(id=app.submit_run("Done.").id).update(memory_json=memory_json)
    assert len(JsonApiClient(app.create_api_client(app.submitter))("get", "runs")["items"]) == 1


@pytest.mark.parametrize("is_stored_by_older_release", [False, True])
def test_call_is_not_auto_approved_again_after_unsuccessful_result(app, is_stored_by_older_release):
    app.create_rule("pay_with_failure", "allow")
    run = app.submit_run(REFUSED_PAYMENT_TURN, "Done.")
    if is_stored_by_older_release:
        remove_memory_keys(run, "attempted")
    submit_follow_up(app, run, build_payment_turn(5), REFUSED_PAYMENT_TURN)
    assert run.list_call_statuses() == ["failed", "succeeded", "pending"]
    assert run.get_pending_call().note == ATTEMPTED_REASON


def test_call_is_auto_approved_again_after_error_without_effect(app):
    app.create_rule("pay_with_failure", "allow")
    declined_turn = build_tool_turn("pay_with_failure", tag="$tag", failure_mode="declined")
    assert app.submit_run(declined_turn, declined_turn, "Done.").list_call_statuses() == ["failed", "failed"]


@pytest.mark.parametrize(
    ("method", "status_code", "expected_statuses"),
    [
        ("POST", 500, ["unknown"]),
        ("PUT", 503, ["unknown"]),
        ("DELETE", 599, ["unknown"]),
        ("POST", 409, ["failed", "pending"]),
        ("GET", 500, ["failed", "pending"]),
    ],
)
def test_rule_does_not_repeat_request_after_error_status(app, request, method, status_code, expected_statuses):
    server = request.getfixturevalue("http_server_factory")({"/": (status_code, {}, b"Ledger error 17")})
    app.update_policy_row(Agent.objects.get(name="default"), tools=["*"], hosts=[server.url])
    app.create_rule("http_request", "allow")
    request_turn = build_tool_turn("http_request", method=method, url=server.url)
    run = app.submit_run(request_turn, request_turn, "Done.")
    assert (run.list_call_statuses(), len(server.requests)) == (expected_statuses, 1)
    assert "Ledger error 17" in (run.list_calls()[0].result or run.list_calls()[0].note)


def test_calls_of_deactivated_submitter_go_to_review(app):
    actor = Actor.from_command_line()
    set_pause_state(True, "", actor=actor)
    run = app.submit_run(*map(build_payment_turn, (1, 2, 300)), "Done.")
    assert run.list_call_statuses() == ["approved"]
    deactivate_person(app.submitter.pk, actor=actor)
    set_pause_state(False, "", actor=actor)
    app.drive_queued_runs()
    for paid_count in range(3):
        assert "submitter1, who gave this task, is deactivated" in run.get_pending_call().note
        assert len(run.list_side_effects()) == paid_count
        app.submit_decision(run.get_pending_call())
    assert run.status == "completed"
