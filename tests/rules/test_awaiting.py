"""Tests that the queue, the `attention` filter, the call page and email agree on whom a call waits for."""

from approvals.search import attention
from tests.support.account_fixtures import create_account, deliver_notifications
from tests.views.review.test_queue import build_payment_turn, list_queue_ids


def list_awaited_names(app, call, people):
    """Return the names of the `people` that `call` waits for, after asserting that the pages and the API agree."""
    awaited_names = []
    for person in people:
        page_client, api_client = app.create_page_client(person), app.create_api_client(person)
        call_page = page_client.get(f"/queue/{call.id}")
        [is_awaited] = {
            call.id in list_queue_ids(page_client, "?mine=1"),
            bool(page_client.get("/queue/batch").context["call_count"]),
            call_page.status_code == 200 and call_page.context["presenter"].is_awaiting_person,
            *(bool(api_client.get(f"/api/{name}?attention=true").json()["items"]) for name in ("calls", "runs")),
        }
        awaited_names += [person.username] * is_awaited
    return awaited_names


def create_reviewer(name, group, *roles):
    return create_account(name, "reviewer", *roles, groups=[group], email=f"{name}@example.com")


def list_mailed_names(inbox):
    deliver_notifications()
    return sorted(name for name, _ in inbox.pop_subjects())


def test_call_waits_only_for_reviewers_whose_approval_would_count(inbox, app):
    app.create_rule("pay", "review", name="finance", group="Finance", exclude_submitter=True)
    app.create_rule("pay", "review", name="legal", group="legal")
    submitter = create_reviewer("submitter2", "finance", "submitter")
    people = [create_reviewer("finance1", "finance"), create_reviewer("finance2", "FINANCE")]
    people += [create_reviewer("legal1", "legal"), submitter]
    call = app.submit_run(build_payment_turn(), submitter=submitter).get_pending_call()
    assert list_awaited_names(app, call, people) == ["finance1", "finance2", "legal1"]
    app.submit_decision(call, reviewer=people[0])
    assert list_awaited_names(app, call, people) == list_mailed_names(inbox) == ["legal1"]


def test_call_waits_for_its_approver_once_a_group_change_meets_every_requirement(inbox, app):
    for group in ("finance", "legal"):
        app.create_rule("pay", "review", name=group, group=group)
    approver = create_reviewer("finance1", "finance")
    call = app.submit_decision(app.submit_run(build_payment_turn()).get_pending_call(), reviewer=approver)
    app.update_policy_row(approver, groups=["finance", "legal"])
    assert list_awaited_names(app, call, [approver]) == list_mailed_names(inbox) == ["finance1"]


def test_mine_filter_continues_past_calls_that_wait_for_others(app, monkeypatch):
    monkeypatch.setattr(attention, "FIRST_QUERY_ROW_COUNT", 2)
    app.create_rule("pay", "review", approvals=2)
    calls = [app.submit_run(build_payment_turn()).get_pending_call() for _ in range(4)]
    for call in (calls[0], calls[2]):
        app.submit_decision(call)
    assert list_queue_ids(app.create_page_client(app.reviewer), "?mine=1") == [calls[1].id, calls[3].id]
