"""Tests of the timeline, the events API and the site log."""

import re

import pytest
from django.urls import reverse

from approvals.actions.config.agents import update_agent
from approvals.audit.actor import Actor
from approvals.audit.sentences import SENTENCE_TEMPLATES
from approvals.audit.timeline import build_timeline_entries
from approvals.models import Agent
from approvals.views.audit import site_log, timeline
from tests.support.audit_helpers import PAYMENT_TURN, collect_findings, create_paid_run, execute_sql
from tests.support.mock_api import PROJECT_DIRECTORY, build_tool_turn

pytestmark = pytest.mark.usefixtures("isolated_data_directory")


def request_page(app, person, route_name, /, *args, **query):
    return app.create_page_client(person).get(reverse(route_name, args=args), query)


def test_decision_entry_includes_preview_shown_to_its_reviewer(app, monkeypatch):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag", amount=5), "Moved.")
    app.submit_decision(run.get_pending_call(), drive=False)
    run.row.workspace.mkdir(parents=True, exist_ok=True)
    (run.row.workspace / "balance").write_text("9876")
    app.drive_queued_runs()
    app.submit_decision(run.get_pending_call(), reviewer=app.create_person("reviewer2", "reviewer"))
    first_entry, second_entry = (entry for entry in build_timeline_entries(run.list_events()) if entry.is_decision)
    assert (first_entry.sentence, second_entry.sentence) == (
        "reviewer1 approved transfer_funds.",
        "reviewer2 approved transfer_funds.",
    )
    assert "'9876'" not in str(first_entry.preview_data["preview"]) and "'9876'" in str(
        second_entry.preview_data["preview"]
    )
    monkeypatch.setattr(timeline, "EVENTS_PER_PAGE", 1)
    page_html = request_page(app, app.submitter, "timeline", run.id, page=second_entry.event.seq).text
    assert "reviewer2 approved" in page_html and ">9876<" in page_html and "reviewer1 approved" not in page_html


def test_renaming_or_deleting_policy_rows_does_not_change_events(app):
    rule = app.create_rule("pay", "review", name="Large payments")
    run, auditor_client = create_paid_run(app), app.create_api_client(app.create_person("auditor1", "auditor"))
    original_events = auditor_client.get(f"/api/runs/{run.id}/events").json()
    app.update_policy_row(app.reviewer, username="renamed", is_active=False)
    app.update_policy_row(Agent.objects.get(name="default"), name="renamed", tools=[])
    rule.delete()
    assert auditor_client.get(f"/api/runs/{run.id}/events").json() == original_events
    assert "reviewer1 approved pay." in str(original_events) and "Large payments" in str(original_events)
    assert collect_findings()[0] == {}


def test_every_run_event_kind_has_sentence_template():
    source_code = "".join(path.read_text() for path in (PROJECT_DIRECTORY / "approvals").rglob("*.py"))
    kinds = set(re.findall(r'\.log_event\(\s*"([a-z]+\.\w+)"', source_code))
    assert len(kinds) > 15 and kinds <= {kind.split()[0] for kind in SENTENCE_TEMPLATES}


def test_timeline_escapes_markup_and_renders_damaged_event(app):
    run = create_paid_run(app, "<b>{who}</b>")
    assert "&lt;b&gt;{who}" in (page_html := request_page(app, app.reviewer, "timeline", run.id).text)
    assert "<b>" not in page_html and "cannot be read" not in page_html
    execute_sql("UPDATE approvals_event SET data_json = '[' WHERE run_id = {run}", run=run.id)
    assert "cannot be read" in request_page(app, app.reviewer, "timeline", run.id).text
    assert "altered outside Sayso" in request_page(app, app.reviewer, "verification_result", run.id).text


def test_audit_pages_and_endpoints_enforce_roles(app):
    run, other_submitter, auditor = (
        create_paid_run(app),
        app.create_person("submitter2", "submitter"),
        app.create_person("auditor1", "auditor"),
    )
    for route_name in ("timeline", "verification_result", "evidence"):
        assert request_page(app, other_submitter, route_name, run.id).status_code == 404
    for route_name in ("events", "verdict"):
        assert app.create_api_client(other_submitter).get(f"/api/runs/{run.id}/{route_name}").status_code == 404
    assert (
        request_page(app, other_submitter, "site_log").status_code
        == app.create_api_client(other_submitter).get("/api/events").status_code
        == 403
    )
    assert "system prompt" in request_page(app, auditor, "timeline", run.id).text
    assert "system prompt" not in request_page(app, app.submitter, "timeline", run.id).text


def test_events_endpoint_paginates_with_cursor(app):
    run, api_client, event_kinds, cursor = app.submit_run(PAYMENT_TURN), app.create_api_client(app.submitter), [], 0
    while cursor is not None:
        page = api_client.get(f"/api/runs/{run.id}/events", {"cursor": cursor, "limit": 2}).json()
        event_kinds, cursor = event_kinds + [item["kind"] for item in page["items"]], page["cursor"]
    assert event_kinds == [event.kind for event in run.list_events()]


def test_site_log_filters_paginates_and_shows_old_and_new_values(app, monkeypatch):
    auditor = app.create_person("prüfer1", "auditor")
    update_agent("default", {"max_turns": 777}, actor=Actor.from_command_line())
    page_html = request_page(app, auditor, "site_log", topic="agents").text
    assert (
        "changed the agent “default”" in page_html
        and ">20<" in page_html
        and ">777<" in page_html
        and "added" not in page_html
    )
    assert "added prüfer1" in request_page(app, auditor, "site_log", name="prüfer").text
    assert "No event fits" in request_page(app, auditor, "site_log", before="x").text
    monkeypatch.setattr(site_log, "EVENTS_PER_PAGE", 1)
    older_cursor = request_page(app, auditor, "site_log").context["older_cursor"]
    assert "added prüfer1" in request_page(app, auditor, "site_log", before=older_cursor).text
