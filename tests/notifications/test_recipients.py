"""Tests of who is notified of which events, and of how messages are batched and formatted."""

import json
from datetime import timedelta

import pytest
from django.conf import settings
from django.urls import reverse
from django.utils import timezone
from standardwebhooks import Webhook

from approvals.actions.accounts import people
from approvals.models import Message, Notice
from approvals.notifications.batching import batch_notices
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    SIGNING_SECRET,
    create_account,
    create_channel,
    deliver_notifications,
)
from tests.support.mock_api import build_tool_turn, merge_turns

PENDING_SUBJECT = "refund waits for a decision"


def build_refund_turn(amount, **arguments):
    return build_tool_turn("refund", tag="$tag", order=4711, amount=amount, **arguments)


@pytest.fixture
def finance_group_members(inbox, app):
    for person in app.submitter, app.reviewer:
        app.update_policy_row(person, email=f"{person}@example.com")
    app.create_rule("refund", "review", "input.amount > 500", group="finance", approvals=2)
    usernames = ("finance1", "finance2", "finance3")
    reviewers = [
        create_account(name, "reviewer", groups=["finance"], email=f"{name}@example.com") for name in usernames
    ]
    people.deactivate_person(reviewers.pop().pk, actor=COMMAND_ACTOR)
    create_account("no-reviewer", "auditor", "admin", groups=["finance"], email="no-reviewer@example.com")
    return reviewers


def test_group_rule_notifies_only_group_members_and_group_channel(inbox, app, finance_group_members, http_receiver):
    create_channel(f"json://{http_receiver.host}/finance", name="finance", every_call=False, group="finance")
    create_channel(f"json://{http_receiver.host}/others", name="others", every_call=False)
    run = app.submit_run(build_refund_turn(900), "Done.")
    deliver_notifications()
    email_body = inbox.emails[0].get_content()
    assert f"{settings.SAYSO_URL}{reverse('call', args=[run.get_pending_call().id])}\n" in email_body
    assert inbox.pop_subjects() == [("finance1", PENDING_SUBJECT), ("finance2", PENDING_SUBJECT)]
    assert [request.path for request in http_receiver.requests] == ["/finance"]
    assert "4711" not in (email_body + http_receiver.requests[0].body.decode()).replace(
        str(run.get_pending_call().id), ""
    )

    for person in finance_group_members:
        app.submit_decision(run.get_pending_call(), reviewer=person)
    deliver_notifications()
    assert f"{settings.SAYSO_URL}{reverse('run', args=[run.id])}\n" in inbox.emails[0].get_content()
    assert inbox.pop_subjects() == [("submitter1", "A run completed")]

    app.submit_run(build_refund_turn(100))
    deliver_notifications()
    assert [name for name, _ in inbox.pop_subjects()] == ["finance1", "finance2", "reviewer1"]
    assert [request.path for request in http_receiver.requests] == ["/finance", "/others"]


def test_sixty_calls_are_batched_into_one_message(inbox, app, finance_group_members, http_receiver):
    create_channel(f"http://{http_receiver.host}/")
    for _ in range(3):
        app.submit_run(merge_turns(*(build_refund_turn(600 + index) for index in range(20))))
    deliver_notifications()
    assert f"60 × refund\n{settings.SAYSO_URL}{reverse('queue')}\n" in inbox.emails[0].get_content()
    assert inbox.pop_subjects() == [
        (person.username, "60 calls wait for a decision") for person in finance_group_members
    ]
    [request] = http_receiver.requests
    events = Webhook(SIGNING_SECRET).verify(request.body, request.headers)["data"]["events"]
    assert len({event["call"] for event in events}) == 60
    assert set(events[0]) == {"type", "timestamp", "url", "run", "agent", "status", "call", "tool"}


def test_batching_waits_for_quiet_period_and_minimum_interval_up_to_maximum_delay(
    inbox, app, finance_group_members, settings
):
    settings.SAYSO_NOTIFY_QUIET_SECONDS = 100

    def batch_notices_and_count_messages(*ages_seconds):
        for notice, age_seconds in zip(Notice.objects.order_by("id"), ages_seconds, strict=True):
            Notice.objects.filter(id=notice.id).update(at=timezone.now() - timedelta(seconds=age_seconds))
        batch_notices()
        return Message.objects.filter(person=finance_group_members[0]).count()

    app.submit_run(merge_turns(build_refund_turn(600), build_refund_turn(700)))
    assert [batch_notices_and_count_messages(200, 0), batch_notices_and_count_messages(200, 100)] == [0, 1]
    app.submit_run(merge_turns(build_refund_turn(600), build_refund_turn(700)))
    assert [batch_notices_and_count_messages(200, 100), batch_notices_and_count_messages(1200, 0)] == [1, 2]


def test_submitter_is_notified_of_question_rejection_and_completion(inbox, app, finance_group_members):
    question_run = app.submit_run(build_tool_turn("ask_person", question="Which order?"))
    deliver_notifications()
    assert str(question_run.id) in inbox.emails[0].get_content()
    assert inbox.pop_subjects() == [("submitter1", "An agent has a question")]
    app.submit_decision(
        app.submit_run(build_refund_turn(10), "I could not.").get_pending_call(), "reject", comment="No."
    )
    deliver_notifications()
    # Reviewers get no email, because the call was decided before its notice was batched.
    assert inbox.pop_subjects() == [("submitter1", "refund was rejected, and 1 more")]


def test_eligible_reviewers_are_notified_of_unknown_call(inbox, app, finance_group_members):
    app.create_rule("pay_with_failure", "review", group="finance")
    app.submit_decision(
        app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")).get_pending_call(),
        reviewer=finance_group_members[0],
    )
    deliver_notifications()
    assert inbox.pop_subjects() == [
        (person.username, "The outcome of pay_with_failure needs checking") for person in finance_group_members
    ]


def test_reminder_skips_reviewers_who_already_approved(inbox, app, finance_group_members):
    run = app.submit_run(build_refund_turn(900))
    app.submit_decision(run.get_pending_call(), reviewer=finance_group_members[0])
    Notice.objects.update(kind="call.reminded")
    deliver_notifications()
    assert inbox.pop_subjects() == [("finance2", "refund will soon expire")]


def test_notifications_follow_personal_topics_and_email_address(inbox, app, finance_group_members):
    app.create_page_client(finance_group_members[0]).post(
        "/account/", {"email": "finance1@example.com", "topics": ["unknown"]}
    )
    app.create_page_client(finance_group_members[1]).post(
        "/account/", {"email": "elsewhere@example.com", "topics": ["waiting"]}
    )
    app.submit_run(build_refund_turn(900))
    deliver_notifications()
    assert inbox.pop_subjects() == [("elsewhere", PENDING_SUBJECT)]


def test_arguments_are_escaped_for_chat_and_verbatim_for_webhook(app, http_receiver):
    create_channel(f"json://{http_receiver.host}/chat", with_arguments=True)
    create_channel(f"http://{http_receiver.host}/hook", with_arguments=True)
    reason = "<!channel> @everyone [pay](https://example.com/x) **now**\n\u202e שלום"
    app.submit_run(build_refund_turn(5, reason=reason))
    deliver_notifications()
    payloads_by_path = {request.path: json.loads(request.body) for request in http_receiver.requests}
    assert payloads_by_path["/hook"]["data"]["events"][0]["input"]["reason"] == reason
    _, _, summary_line = payloads_by_path["/chat"]["message"].splitlines()
    assert all(expected_text in summary_line for expected_text in ("order = 4711", "U+202E שלום", "＠everyone"))
    assert not set(summary_line) & set("<>@[]()*/\u202e")


def test_markdown_channel_receives_escaped_text_and_valid_link(app, http_receiver):
    create_channel(f"json://{http_receiver.host}/?format=markdown")
    call = app.submit_run(build_tool_turn("pay_with_key", tag="$tag")).get_pending_call()
    deliver_notifications()
    call_url = settings.SAYSO_URL + reverse("call", args=[call.id])
    assert json.loads(http_receiver.requests[0].body)["message"].endswith(f"\n\npay\\_with\\_key [Open]({call_url})")
