"""Tests of the queue and call pages, and of the decisions submitted through them."""

import html
import re

import pytest
from django.utils import timezone

from approvals.models import Call, Worker
from approvals.views.review import queue_filter
from tests.support.mock_api import build_tool_turn, merge_turns

HTMX_HEADERS = {"HX-Request": "true"}


def build_payment_turn(amount=1, tag="$tag"):
    return build_tool_turn("pay", tag=tag, amount=amount)


def list_queue_ids(client, query=""):
    return [row["id"] for row in client.get(f"/queue{query}").context["rows"]]


def extract_page_text(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", response.text)).split())


def extract_poll_url(response, element_id):
    return html.unescape(re.search(f'id="{element_id}"[^>]*hx-get="([^"]+)"', response.text)[1])


def post_decision(client, call, **fields):
    return client.post(
        f"/queue/{call.id}/decision", {"verdict": "approve", "digest": call.digest, **fields}, headers=HTMX_HEADERS
    )


def test_queue_lists_unknown_calls_first_and_applies_filters(app):
    payment_call = app.submit_run(build_payment_turn()).get_pending_call()
    transfer_call = app.submit_run(
        build_tool_turn("transfer_funds", tag="$tag"), submitter=app.create_person("submitter2", "submitter")
    ).get_pending_call()
    unknown_call = app.submit_run(
        build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")
    ).get_pending_call()
    app.submit_decision(unknown_call)
    app.submit_run(build_tool_turn("ask_person", question="Why?"))
    client = app.create_page_client(app.reviewer)
    assert list_queue_ids(client) == [unknown_call.id, payment_call.id, transfer_call.id]
    assert list_queue_ids(client, "?tool=pay&agent=default") == [payment_call.id]
    assert list_queue_ids(client, "?submitter=submitter2") == [transfer_call.id]
    assert list_queue_ids(client, "?tool=%00") == []
    assert client.get("/queue?after=cut-off").status_code == 422


def test_queue_is_paginated(app, monkeypatch):
    monkeypatch.setattr(queue_filter.QueueFilter, "page_size", 2)
    call_ids = [call.id for call in app.submit_run(merge_turns(*map(build_payment_turn, range(3)))).list_calls()]
    client = app.create_page_client(app.reviewer)
    assert (list_queue_ids(client), list_queue_ids(client, f"?after={call_ids[1]}")) == (call_ids[:2], call_ids[2:])


def test_mine_filter_applies_groups_approvals_and_submitter_exclusion(app):
    app.create_rule("pay", "review", "input.amount == 2", group="mali işler", approvals=2)
    app.create_rule("pay", "review", "input.amount == 3", exclude_submitter=True)
    group_member = app.create_person("operator1", "submitter", "reviewer", groups=["mali işler"])
    default_call, group_call, excluded_call = (
        app.submit_run(build_payment_turn(amount), submitter=group_member).get_pending_call() for amount in (1, 2, 3)
    )
    assert list_queue_ids(app.create_page_client(group_member), "?mine=1") == [default_call.id, group_call.id]
    assert list_queue_ids(app.create_page_client(app.reviewer), "?mine=1") == [default_call.id, excluded_call.id]
    assert (
        post_decision(app.create_page_client(app.reviewer), default_call)["HX-Replace-Url"]
        == f"/queue/{excluded_call.id}"
    )
    assert "needs somebody else as well" in extract_page_text(
        post_decision(app.create_page_client(group_member), group_call)
    )
    assert list_queue_ids(app.create_page_client(group_member), "?mine=1") == []


def test_call_page_shows_model_text_earlier_results_and_requirements(app):
    app.create_rule("pay", "review", "input.missing > 1", name="Large", group="finance", approvals=2)
    app.create_person("finance1", "reviewer", groups=["finance"])
    read_only_turn = build_tool_turn("get_current_time", timezone="Asia/Tokyo")
    run = app.submit_run(
        read_only_turn,
        {
            **merge_turns(build_payment_turn(), build_tool_turn("transfer_funds", tag="$tag")),
            "text": "The invoice is due.",
        },
    )
    page_text = extract_page_text(app.create_page_client(app.reviewer).get(f"/queue/{run.list_calls()[1].id}"))
    for expected_text in (
        "The model says The invoice is due.",
        "+09:00",
        "2 calls, which take effect in this order",
        "asks for 2 reviewers from finance. Who may: finance1.",
        "Too few people could ever meet this: 1 of the 2 needed",
        "The call has no “missing”",
        "for somebody else to decide",
    ):
        assert expected_text in page_text


def test_duplicate_warning_links_only_to_visible_calls(app):
    client, rule = app.create_page_client(app.reviewer), app.create_rule("pay", "allow")
    [hidden_call] = app.submit_run(build_payment_turn(tag="same"), "Done.").list_calls()
    app.update_policy_row(rule, when="false")
    first_call, second_call = (app.submit_run(build_payment_turn(tag="same")).get_pending_call() for _ in range(2))
    response = client.get(f"/queue/{second_call.id}", headers=HTMX_HEADERS)
    assert (
        "ran in a run that you may not see" in extract_page_text(response) and str(hidden_call.id) not in response.text
    )
    assert "is waiting in another run" in extract_page_text(response) and str(first_call.id) in response.text
    assert "The same call ran lately" in extract_page_text(client.get("/queue/batch"))
    assert "repeat" not in extract_page_text(
        client.get(f"/queue/{app.submit_run(build_payment_turn()).get_pending_call().id}")
    )


def test_polls_return_204_until_state_changes(app, django_assert_max_num_queries):
    call, client = app.submit_run(build_payment_turn()).get_pending_call(), app.create_page_client(app.reviewer)
    response = client.get("/queue")
    poll_urls = [extract_poll_url(response, "site-status"), extract_poll_url(response, "call-updates")]
    poll_urls.append(f"/queue/changes?version={response.context['version']}")
    for url in poll_urls:
        with django_assert_max_num_queries(5):
            assert client.get(url).status_code == 204
    app.submit_decision(call, "reject")
    assert [client.get(url).status_code for url in poll_urls] == [200] * 3
    client.logout()
    assert client.get(poll_urls[0], headers=HTMX_HEADERS).status_code == 401


def test_refused_decision_shows_reason_and_preserves_comment(app):
    call, client = app.submit_run(build_payment_turn()).get_pending_call(), app.create_page_client(app.reviewer)
    stale_response = post_decision(client, call, digest="0" * 64, comment="My words")
    assert (
        stale_response.status_code == 409
        and "has changed" in extract_page_text(stale_response)
        and "My words" in extract_page_text(stale_response)
    )
    assert post_decision(client, call, verdict="maybe").status_code == 422
    app.submit_decision(call, reviewer=app.create_person("reviewer2", "reviewer"))
    conflict_text = extract_page_text(post_decision(client, call, comment="My words"))
    assert "It was approved by reviewer2" in conflict_text and "My words" in conflict_text


def test_call_and_run_routes_enforce_roles(app):
    call = app.submit_run(build_payment_turn()).get_pending_call()
    non_owner_client, auditor_client = (
        app.create_page_client(app.create_person("other", "submitter")),
        app.create_page_client(app.create_person("audit", "auditor")),
    )
    call_urls = [f"/queue/{call.id}{suffix}" for suffix in ("", "/changes", "/in-place")]
    run_urls = [f"/runs/{call.run_id}{suffix}" for suffix in ("", "/changes", "/before/5")]
    for url in call_urls + run_urls:
        assert (non_owner_client.get(url).status_code, auditor_client.get(url).status_code) == (404, 200)
    assert non_owner_client.get(f"/new?from={call.run_id}").status_code == 404
    assert [non_owner_client.get(f"/queue{suffix}").status_code for suffix in ("", "/changes", "/batch")] == [403] * 3
    submitter_client = app.create_page_client(app.submitter)
    assert "rows" not in submitter_client.get(call_urls[0]).context
    assert [post_decision(client, call).status_code for client in (submitter_client, auditor_client)] == [403, 403]
    assert Call.objects.get().status == "pending"


@pytest.mark.parametrize(
    ("outcome", "expected_status"), [("happened", "succeeded"), ("did_not_happen", "failed"), ("run_again", "approved")]
)
def test_resolution_form_resolves_unknown_call(app, outcome, expected_status):
    run, client = (
        app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")),
        app.create_page_client(app.reviewer),
    )
    app.submit_decision(call := run.get_pending_call())
    page_text = extract_page_text(client.get(f"/queue/{call.id}"))
    assert "no answer" in page_text and "Approved byreviewer1" in page_text and "may still be alive" not in page_text
    assert client.post(f"/queue/{call.id}/resolution", {"outcome": outcome, "attempt": 7}).status_code == 409
    client.post(f"/queue/{call.id}/resolution", {"outcome": outcome, "attempt": 1})
    assert run.list_call_statuses() == [expected_status]


def test_unknown_call_page_warns_that_worker_may_be_alive(app):
    app.submit_decision(
        call := app.submit_run(
            build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")
        ).get_pending_call()
    )
    worker = Worker.objects.create(id=app.worker.id, host="host1", pid=7, lease_until=timezone.now())
    Call.objects.update(worker_id=worker.id)
    assert "(process 7 on host1) may still be alive" in extract_page_text(
        app.create_page_client(app.reviewer).get(f"/queue/{call.id}")
    )


def test_edit_form_validates_input_and_applies_only_changed_arguments(app):
    run, client = (
        app.submit_run(build_tool_turn("refund", tag="$tag", order=7, amount="120.50"), "Done."),
        app.create_page_client(app.reviewer),
    )
    call = run.get_pending_call()
    form = client.get(edit_url := f"/queue/{call.id}/edit").context["form"]
    post_data = {field.name: field.initial for field in form} | {"digest": call.digest}
    assert "Nothing is changed" in extract_page_text(client.post(edit_url, post_data))
    assert "arg1" in client.post(edit_url, post_data | {"arg1": "7.5"}).context["form"].errors
    assert "changed while you were editing" in extract_page_text(
        client.post(edit_url, post_data | {"arg2": "1", "digest": "old"})
    )
    assert "120.50 → 20.50" in extract_page_text(client.post(edit_url, post_data | {"arg2": " 20.50 "}, follow=True))
    app.drive_queued_runs()
    assert [(effect["order"], effect["amount"]) for effect in run.list_side_effects()] == [(7, "20.50")]


def test_equivalent_edit_does_not_approve_call(app):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag", amount=5))
    call = run.get_pending_call()
    response = app.create_page_client(app.reviewer).post(
        f"/queue/{call.id}/edit", {"digest": call.digest, "arg1": "05"}
    )
    assert "mean the same as before" in extract_page_text(response)
    assert run.list_call_statuses() == ["pending"]


def test_approver_can_decide_again_once_group_change_satisfies_requirements(app):
    for group in ("finance", "legal"):
        app.create_rule("pay", "review", name=group, group=group)
    call, person = (
        app.submit_run(build_payment_turn()).get_pending_call(),
        app.create_person("finance1", "reviewer", groups=["finance"]),
    )
    app.submit_decision(call, reviewer=person)
    assert not app.create_page_client(person).get(f"/queue/{call.id}").context["presenter"].is_awaiting_person
    app.update_policy_row(person, groups=["finance", "legal"])
    assert app.create_page_client(person).get(f"/queue/{call.id}").context["presenter"].is_awaiting_person
