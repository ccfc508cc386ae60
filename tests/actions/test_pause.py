"""Tests of the pause switch through the API, the commands and the page."""

from django.core.management import call_command

from approvals.gate.policy import get_current_policy
from approvals.models import SITE_CHAIN, Event
from tests.gate.test_rule_enforcement import build_payment_turn
from tests.support.mock_api import build_tool_turn
from tests.support.policy_fixtures import JsonApiClient


def test_pause_permits_decisions_and_read_only_calls_but_blocks_side_effects(app, admin_api):
    admin_api.create_rule("pay", "allow", "input.amount == 2")
    assert admin_api("post", "pause", {"paused": True, "reason": "Bank is down"}) == {
        "paused": True,
        "reason": "Bank is down",
    }
    reviewed_run, auto_approved_run = (
        app.submit_run(build_tool_turn("lookup"), build_payment_turn(1), "Done."),
        app.submit_run(build_payment_turn(2), "Done."),
    )
    app.submit_decision(reviewed_run.get_pending_call())
    assert (reviewed_run.list_call_statuses(), auto_approved_run.list_call_statuses()) == (
        ["succeeded", "approved"],
        ["approved"],
    )
    assert reviewed_run.list_side_effects() == auto_approved_run.list_side_effects() == []
    admin_api("post", "pause", {"paused": False})
    app.drive_queued_runs()
    assert len(reviewed_run.list_side_effects()) == len(auto_approved_run.list_side_effects()) == 1


def test_pause_and_resume_commands_record_each_state_change_once(db):
    for command in (["pause", "--reason", "Audit"], ["pause"], ["resume"], ["resume"]):
        call_command(*command)
        assert get_current_policy().is_paused == (command[0] == "pause")
    paused_event, resumed_event = Event.objects.filter(
        run_id=SITE_CHAIN, kind__in=["site.paused", "site.resumed"]
    ).order_by("seq")
    assert paused_event.data["after"] == resumed_event.data["before"] == {"paused": True, "reason": "Audit"}
    assert paused_event.data["via"] == "command"


def test_pause_page_toggles_pause_and_other_pages_show_reason(app, admin):
    page_client = app.create_page_client(admin)
    for _ in range(2):
        assert "admin1" in page_client.post("/pause", {"target_state": "pause", "reason": "<b>Audit"}, follow=True).text
    assert "&lt;b&gt;Audit" in app.create_page_client(app.reviewer).get("/rules").text
    assert "Sayso is running" in page_client.post("/pause", {"target_state": "resume"}, follow=True).text


def test_pause_requires_admin_role(app):
    auditor = app.create_person("auditor1", "auditor", "reviewer")
    JsonApiClient(app.create_api_client(auditor))("post", "pause", {"paused": True}, expected_status=403)
    assert app.create_page_client(auditor).post("/pause", {"target_state": "pause"}).status_code == 403
    assert not get_current_policy().is_paused
