"""Tests of search queries and filters through the runs and calls API."""

from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.actions.runs import lifecycle
from approvals.audit.actor import Actor
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.support.search_helpers import build_refund_turn, get_row_ids, list_matching_ids
from tests.support.side_effects import generate_text

pytestmark = pytest.mark.usefixtures("no_checkpoint_file")


def test_search_matches_calls_and_runs_by_arguments_and_comments(app, auditor_api):
    run, other_run = (
        app.submit_run(build_refund_turn("שבור", 10482), "Done."),
        app.submit_run(build_refund_turn(order=99), "Done."),
    )
    call = run.get_pending_call()
    assert (
        list_matching_ids(auditor_api, "calls", q="10482")
        == list_matching_ids(auditor_api, "calls", q="שבור")
        == get_row_ids(call)
    )
    assert list_matching_ids(auditor_api, "runs", q="10482") == get_row_ids(run)
    assert list_matching_ids(auditor_api, "calls", q="telephone") == []
    app.submit_decision(call, comment="Confirmed by telephone")
    app.submit_decision(other_run.get_pending_call(), "reject")
    assert list_matching_ids(auditor_api, "calls", q="telephone 10482") == get_row_ids(call)
    assert list_matching_ids(auditor_api, "calls", q="telephone 99") == []


def test_search_matches_results_follow_ups_and_original_and_edited_arguments(app, auditor_api):
    run = app.submit_run(build_tool_turn("lookup", size=32, seed=7), build_refund_turn(order=555), "Done.", "Again.")
    app.submit_decision(run.get_pending_call(), edit={"order": 777})
    lifecycle.submit_follow_up(run.id, "Thanks from Zürich", actor=Actor.from_person(app.submitter))
    lookup_call, edited_call = run.list_calls()
    assert list_matching_ids(auditor_api, "calls", q=generate_text(32, 7)) == get_row_ids(lookup_call)
    assert (
        list_matching_ids(auditor_api, "calls", q="555")
        == list_matching_ids(auditor_api, "calls", q="777")
        == get_row_ids(edited_call)
    )
    assert list_matching_ids(auditor_api, "runs", q="zurich 777") == get_row_ids(run)


def test_search_matches_every_approver_and_comment(app, auditor_api):
    app.create_rule("refund", "review", approvals=2)
    run, second_reviewer = app.submit_run(build_refund_turn(), "Done."), app.create_person("Reviewer2", "reviewer")
    app.submit_decision(run.get_pending_call(), comment="invoice seen")
    call = app.submit_decision(run.get_pending_call(), reviewer=second_reviewer, comment="agreed")
    for filters in ({"q": "invoice"}, {"decided_by": "reviewer1"}, {"person": "reviewer2"}, {"person": "submitter1"}):
        assert (
            list_matching_ids(auditor_api, "calls", **filters),
            list_matching_ids(auditor_api, "runs", **filters),
        ) == (get_row_ids(call), get_row_ids(run))
    assert (
        list_matching_ids(auditor_api, "calls", decided_by="submitter1")
        == list_matching_ids(auditor_api, "runs", person="reviewer")
        == []
    )


def test_filters_combine_with_logical_and(app, auditor_api):
    app.create_rule("pay", "allow")
    run = app.submit_run(
        merge_turns(build_tool_turn("lookup"), build_tool_turn("pay", tag="$tag"), build_refund_turn())
    )
    lookup_call, payment_call, pending_call = run.list_calls()
    assert list_matching_ids(auditor_api, "calls", agent="default", run=run.id) == get_row_ids(
        lookup_call, payment_call, pending_call
    )
    assert (
        list_matching_ids(auditor_api, "calls", tool="pay")
        == list_matching_ids(auditor_api, "calls", decider="rule")
        == get_row_ids(payment_call)
    )
    assert (
        list_matching_ids(auditor_api, "calls", status="pending")
        == list_matching_ids(auditor_api, "calls", status="pending", tool="")
        == get_row_ids(pending_call)
    )
    assert list_matching_ids(auditor_api, "calls", order="newest", limit=1) == get_row_ids(
        pending_call, payment_call, lookup_call
    )
    assert list_matching_ids(
        auditor_api, "runs", tool="refund", status="waiting", submitter="submitter1"
    ) == get_row_ids(run)
    assert (
        list_matching_ids(auditor_api, "calls", agent="other")
        == list_matching_ids(auditor_api, "runs", tool="transfer_funds")
        == []
    )


def test_date_filters_use_requested_time_zone(app, auditor_api):
    run = app.submit_run("Hello.")
    for timezone_name in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        with timezone.override(timezone_name):
            today = timezone.localdate(run.row.created_at)
        assert list_matching_ids(auditor_api, "runs", since=today, until=today, zone=timezone_name) == get_row_ids(run)
        assert list_matching_ids(auditor_api, "runs", since=today + timedelta(1), zone=timezone_name) == []
        assert list_matching_ids(auditor_api, "runs", until=today - timedelta(1), zone=timezone_name) == []


def test_search_returns_only_visible_rows(app):
    other_submitter, admin = app.create_person("submitter2", "submitter"), app.create_person("admin1", "admin")
    private_run, reviewed_run = (
        app.submit_run(build_tool_turn("lookup", seed=4711), "Done."),
        app.submit_run(build_refund_turn(order=4711)),
    )
    for person, runs in [
        (app.submitter, [private_run, reviewed_run]),
        (app.reviewer, [reviewed_run]),
        (other_submitter, []),
        (admin, []),
    ]:
        api_client, calls = app.create_api_client(person), [call for run in runs for call in run.list_calls()]
        assert (
            list_matching_ids(api_client, "runs", q="4711")
            == list_matching_ids(api_client, "runs")
            == get_row_ids(*runs)
        )
        assert (
            list_matching_ids(api_client, "calls", q="4711")
            == list_matching_ids(api_client, "calls")
            == get_row_ids(*calls)
        )


def test_pending_call_list_reflects_decisions_and_role_changes(app):
    api_client, first_run, second_run = (
        app.create_api_client(app.reviewer),
        app.submit_run(build_refund_turn(), "Done."),
        app.submit_run(build_refund_turn()),
    )
    assert list_matching_ids(api_client, "calls", status="pending", limit=1) == get_row_ids(
        first_run.get_pending_call(), second_run.get_pending_call()
    )
    app.submit_decision(first_run.get_pending_call())
    assert list_matching_ids(api_client, "calls", status="pending", limit=1) == get_row_ids(
        second_run.get_pending_call()
    )
    app.update_policy_row(app.reviewer, roles=["submitter"])
    assert list_matching_ids(api_client, "calls", status="pending", limit=1) == []


def test_attention_filter_lists_runs_that_person_can_act_on(app):
    submitting_reviewer = app.create_person("both1", "submitter", "reviewer")
    app.create_rule("pay", "review", group="finance")
    app.create_rule("refund", "review", approvals=2, exclude_submitter=True)
    app.submit_run(build_tool_turn("pay", tag="$tag"))
    question_run, self_submitted_run, partly_approved_run = (
        app.submit_run(build_tool_turn("ask_person", question="Which?")),
        app.submit_run(build_refund_turn(), submitter=submitting_reviewer),
        app.submit_run(build_refund_turn()),
    )
    app.submit_decision(partly_approved_run.get_pending_call())
    for person, runs in [
        (app.submitter, [question_run]),
        (app.reviewer, [self_submitted_run]),
        (submitting_reviewer, [partly_approved_run]),
    ]:
        assert list_matching_ids(app.create_api_client(person), "runs", attention=True) == get_row_ids(*runs)


def test_validation_error_names_invalid_filter(auditor_api):
    invalid_filters = {
        "q": "?!",
        "since": "31/03/2026",
        "until": "9999-12-31",
        "zone": "../x",
        "tool": "a\0",
        "status": "done",
    }
    for filter_name, filter_value in [
        *invalid_filters.items(),
        ("stauts", "pending"),
        ("q", " ".join("abcdefghijklm")),
        ("status", ["failed", "pending"]),
    ]:
        for url in ("/api/calls", "/api/runs", "/api/calls/export"):
            response = auditor_api.get(url, {filter_name: filter_value})
            assert (response.status_code, list(response.json()["problems"])) == (422, [filter_name])
