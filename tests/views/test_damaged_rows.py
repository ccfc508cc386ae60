"""Tests that extreme JSON values and damaged JSON columns break no page, API route, export or periodic job."""

import base64
import csv
import io
import json
import random
import zipfile
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from approvals.actions.site.keys import KEYS_ADOPTED_KIND, adopt_keys, require_shared_keys
from approvals.audit.chain import DamagedRecordError
from approvals.audit.keys import KeyMismatchError
from approvals.gate.run_transaction import DamagedRunError
from approvals.models import Call, Event
from approvals.search.indexer import rebuild_index
from approvals.worker import sweep
from tests.support.account_fixtures import COMMAND_ACTOR, create_channel, deliver_notifications
from tests.support.audit_helpers import execute_sql
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.tools.files.expanding_files import build_jpeg_with_repeated_scans
from tools import previews

MALFORMED_TEXTS = ['{"a": "\\u12', "5", '[{"a": 1}]', "[" * 100_000, '{"a":' * 900 + "1" + "}" * 900, "9" * 5000]
EXTREME_VALUES = [None, -1, 10**30, float("nan"), "", "\ud800", [], [1], {}, {"\udc00": [[]]}]
CALL_COLUMNS = [field.name for field in Call._meta.fields if field.name.endswith("_json")]
DEEP_VALUE = json.loads("[" * 30 + "]" * 30)


class SiteClient:
    """Requests the pages and API routes as a person with every role, and fails on a 500 or on invalid JSON."""

    def __init__(self, app):
        self.person = app.create_person("operator", "submitter", "reviewer", "auditor", "admin")
        self.pages, self.api = app.create_page_client(self.person), app.create_api_client(self.person)

    def get_page(self, path, statuses=(200,)):
        response = self.pages.get(path)
        assert response.status_code in statuses, path
        return response.text

    def get_json(self, path):
        response = self.api.get(f"/api{path}")
        assert response.status_code == 200, path
        return parse_standard_json(response.content)

    def post_json(self, path, body):
        return self.api.post(f"/api{path}", json.dumps(body), content_type="application/json")

    def request_lists(self, expected_call):
        for path in ("/queue", "/queue/changes", "/queue?mine=1", "/queue/batch", "/calls", "/calls?attention=1"):
            assert str(expected_call.id) in self.get_page(path), path
        for path in ("/runs", "/runs/changes", "/runs?attention=1"):
            assert str(expected_call.run_id) in self.get_page(path), path
        for path in ("/calls", "/calls?status=pending", "/calls?attention=true", "/calls?q=pay"):
            assert str(expected_call.id) in [item["id"] for item in self.get_json(path)["items"]], path
        json_lines, csv_text = (
            b"".join(self.api.get(f"/api/calls/export?format={export_format}").streaming_content).decode()
            for export_format in ("jsonl", "csv")
        )
        call_count = Call.objects.count()
        assert len([parse_standard_json(line) for line in json_lines.splitlines()]) == call_count
        assert len(list(csv.DictReader(io.StringIO(csv_text)))) == call_count
        rule = {"name": "trial", "tool": "*", "action": "deny", "when": "!has(preview.absent)"}
        assert parse_standard_json(self.post_json("/rules/trial", rule).content)["examined"]

    def request_record(self, call):
        """Request everything that shows `call` or its run. Return the text of the call's and the run's pages."""
        for path in (f"/queue/{call.id}/edit", f"/new?from={call.run_id}"):
            self.get_page(path, statuses=(200, 409))
        for suffix in ("changes", "in-place"):
            self.get_page(f"/queue/{call.id}/{suffix}")
        for suffix in ("changes", "before/99", "timeline", "verdict"):
            self.get_page(f"/runs/{call.run_id}/{suffix}")
        for path in (f"/calls/{call.id}", f"/runs/{call.run_id}", f"/runs/{call.run_id}/events"):
            self.get_json(path)
        return self.get_page(f"/queue/{call.id}"), self.get_page(f"/runs/{call.run_id}")


def parse_standard_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def write_column(row, column, text):
    key_sql, key_values = (
        ("id = %s", [row.id.hex]) if hasattr(row, "id") else ("run_id = %s AND seq = %s", [row.run_id.hex, row.seq])
    )
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {row._meta.db_table} SET {column} = %s WHERE {key_sql}", [text, *key_values])


def iterate_mutations(value):
    """Yield copies of `value` in which one nested value is removed, or replaced by one of `EXTREME_VALUES`."""
    yield from EXTREME_VALUES
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other_key: other_item for other_key, other_item in value.items() if other_key != key}
            yield from (value | {key: mutation} for mutation in iterate_mutations(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], mutation, *value[index + 1 :]] for mutation in iterate_mutations(item))


@pytest.fixture
def site_client(app):
    return SiteClient(app)


@pytest.fixture
def target_call(app):
    """A pending call with an edit, a preview, a rule and one approval, in the second turn of its run."""
    app.create_rule("transfer_funds", "review", approvals=3)
    transfer_turn = merge_turns(build_tool_turn("transfer_funds", tag="$tag"), build_tool_turn("lookup"))
    run = app.submit_run(build_tool_turn("lookup"), transfer_turn | {"text": "Paying.", "thinking": "Due."}, "Done.")
    app.submit_decision(run.get_pending_call(), edit={"amount": 2})
    app.submit_decision(run.get_pending_call())
    return run.get_pending_call()


@pytest.fixture
def intact_call(app, target_call):
    return app.submit_run(build_tool_turn("pay", tag="$tag"), "Done.").get_pending_call()


@pytest.mark.parametrize("column", CALL_COLUMNS)
def test_damaged_call_is_marked_and_cannot_be_approved(app, site_client, target_call, intact_call, column):
    text = MALFORMED_TEXTS[CALL_COLUMNS.index(column) % len(MALFORMED_TEXTS)]
    write_column(target_call, column, text)
    site_client.request_lists(intact_call)
    for page_html in site_client.request_record(target_call):
        assert "This record is damaged" in page_html and 'value="approve"' not in page_html
    assert site_client.get_json(f"/calls/{target_call.id}")["damaged"]
    assert str(target_call.id) not in site_client.get_page("/queue/batch")
    if len(text) < 1000:
        assert site_client.get_page("/queue/changes").count(">damaged<") == 1
    decisions = [
        {"id": str(call.id), "verdict": "approve", "digest": call.digest} for call in (target_call, intact_call)
    ]
    outcomes = site_client.post_json("/decisions", {"decisions": decisions}).json()["items"]
    assert [outcome["code"] for outcome in outcomes] == [409, 200]
    assert outcomes[1]["call"]["damaged"] is False


@pytest.mark.parametrize("column", ["memory_json", "tool_choice_json"])
def test_damaged_run_is_marked_and_its_call_cannot_be_approved(app, site_client, target_call, intact_call, column):
    write_column(target_call.run, column, "[1]")
    site_client.request_lists(intact_call)
    for page_html in site_client.request_record(target_call):
        assert "This record is damaged" in page_html and 'value="approve"' not in page_html
    with pytest.raises(DamagedRunError):
        app.submit_decision(target_call, reviewer=site_client.person)


@pytest.mark.parametrize("column", ["data_json", "message_json"])
def test_damaged_events_are_marked_and_no_call_executes(app, site_client, target_call, intact_call, column):
    for event in Event.objects.all():
        if event.run_id != intact_call.run_id:
            write_column(event, column, MALFORMED_TEXTS[event.seq % len(MALFORMED_TEXTS)])
    site_client.request_lists(intact_call)
    for page_html in site_client.request_record(target_call):
        assert "This record is damaged" in page_html and 'value="approve"' not in page_html
    assert "is damaged" in site_client.get_page("/log")
    for path in ("/events", f"/runs/{target_call.run_id}/events"):
        assert site_client.get_json(path)["items"][0]["damaged"]
    app.submit_decision(target_call, reviewer=site_client.person)
    with pytest.raises(DamagedRecordError):
        app.submit_decision(target_call, reviewer=app.create_person("reviewer2", "reviewer"))
    assert Call.objects.get(id=target_call.id).attempts == 0


@pytest.mark.once
def test_call_whose_events_were_deleted_is_marked(site_client, target_call, intact_call):
    execute_sql("DELETE FROM approvals_event WHERE run_id = {run}", run=target_call.run_id)
    assert "This record is damaged" in site_client.get_page("/queue")


@pytest.mark.once
def test_damaged_key_fingerprints_can_be_adopted_again(app):
    require_shared_keys()
    write_column(Event.objects.filter(kind=KEYS_ADOPTED_KIND).latest("seq"), "data_json", "{")
    with pytest.raises(KeyMismatchError, match="adopt-keys"):
        require_shared_keys()
    adopt_keys(actor=COMMAND_ACTOR)
    require_shared_keys()


def test_damaged_call_stops_no_notification_index_or_sweep(inbox, app, http_receiver):
    create_channel(f"http://{http_receiver.host}/", with_arguments=True)
    damaged_call, intact_call = (
        app.submit_run(build_tool_turn("pay", tag="$tag")).get_pending_call() for _ in range(2)
    )
    app.update_policy_row(app.reviewer, email="reviewer@example.com")
    for column in CALL_COLUMNS:
        write_column(damaged_call, column, "{")
    deliver_notifications()
    assert str(intact_call.id) in inbox.emails[0].get_content()
    assert intact_call.input["tag"] in http_receiver.requests[0].body.decode()
    rebuild_index()
    Call.objects.filter(id=damaged_call.id).update(due_at=timezone.now() - timedelta(seconds=1))
    sweep.process_due_calls()
    app.create_rule("pay", "deny")
    sweep.apply_new_rules()
    assert [call.status for call in Call.objects.order_by("id")] == ["cancelled", "denied"]


@pytest.mark.once
def test_malformed_preview_from_tool_fails_call(app, monkeypatch):
    monkeypatch.setattr(previews, "fields", lambda values: previews.Preview([{"kind": "table", "rows": 5}]))
    [call] = app.submit_run(build_tool_turn("transfer_funds", tag="$tag"), "Done.").list_calls()
    assert (call.status, call.is_damaged) == ("failed", False) and "tools.previews" in call.result


def list_column_mutations(call):
    """Return (row, column, text) for each mutation of the JSON columns of `call`, its run and its run's events."""
    call.preview = (
        previews.text("a")
        + previews.fields({"a": 1})
        + previews.table(["a"], [[1]])
        + previews.changes(["a"], [([1], [2])])
        + previews.diff("a", "b", "c")
        + previews.email(sender="a", to=["b"], subject="c", body="d")
    ).data
    call.result, call.run.tool_choice = [{"type": "text", "text": "a"}], {"type": "tool", "name": "pay"}
    events = list(Event.objects.filter(run_id=call.run_id).order_by("seq"))
    events[0].data = events[0].data | {"attachments": [{"name": "a", "bytes": 1, "sha256": "b"}]}
    response_event = next(event for event in reversed(events) if event.kind == "model.replied")
    hosted_blocks = [
        {"type": "text", "text": "a", "citations": [{"url": "https://example.com", "title": "b"}]},
        {"type": "server_tool_use", "name": "web_search", "input": {"query": "a"}},
        {"type": "web_search_tool_result", "content": [{"url": "https://example.com"}]},
        {"type": "web_fetch_tool_result", "content": {"error_code": "a"}},
    ]
    response_event.message = {"role": "assistant", "content": response_event.message["content"] + hosted_blocks}
    return [
        (row, field.name, json.dumps(mutation))
        for row in (call, call.run, *events)
        for field in row._meta.fields
        if field.name.endswith("_json")
        for mutation in iterate_mutations(json.loads(getattr(row, field.name) or "null"))
    ]


@pytest.mark.once
def test_no_mutation_of_json_column_breaks_page(site_client, target_call, intact_call):
    for row, column, text in random.Random(0).sample(list_column_mutations(target_call), 8):
        write_column(row, column, text)
        site_client.request_lists(intact_call)
        site_client.request_record(target_call)
        write_column(row, column, getattr(row, column))


def test_extreme_arguments_are_shown_exported_and_signed(app, site_client, intact_call):
    huge_integer = 12345678901234567890123
    run = app.submit_run(
        build_tool_turn("absent_tool", values=[10**4000, -huge_integer, DEEP_VALUE, 1e308]),
        build_tool_turn("pay", tag="$tag", amount=huge_integer),
        "Done.",
    )
    call = run.get_pending_call()
    for edit in ({"tag": "\ud800"}, {"\ud800": 1}, {"tag": json.loads("[" * 500 + "]" * 500)}, {"hold": float("nan")}):
        body = {"verdict": "approve", "digest": call.digest, "input": edit}
        assert site_client.post_json(f"/calls/{call.id}/decision", body).status_code == 422
    site_client.request_lists(intact_call)
    for page_html in site_client.request_record(call):
        assert str(huge_integer) in page_html and "damaged" not in page_html
    events = site_client.get_json(f"/runs/{run.id}/events")["items"]
    assert not any(event["damaged"] for event in events)
    assert [event for event in events if event["kind"] == "call.proposed"][1]["data"]["input"]["amount"] == huge_integer
    evidence_data = b"".join(site_client.api.get(f"/api/runs/{run.id}/evidence").streaming_content)
    assert str(huge_integer).encode() in zipfile.ZipFile(io.BytesIO(evidence_data)).read("index.html")


@pytest.mark.once
@pytest.mark.parametrize(
    "value", [10**30, "\ud800", {"\ud800": 10**30}, json.loads("[" * 900 + "]" * 900)], ids=range(4)
)
def test_extreme_request_values_cause_no_server_error(app, site_client, intact_call, value):
    valid_bodies = {
        "/runs": {"prompt": "a", "agent": None, "model": None, "max_turns": None, "tool_choice": None},
        "/rules": {"name": "a", "tool": "pay", "action": "review", "when": "", "approvals": 1, "expires_after": 60},
        "/agents": {"name": "a", "max_turns": 1, "tools": []},
        f"/calls/{intact_call.id}/resolution": {"outcome": "happened", "attempt": 1, "comment": ""},
        f"/calls/{intact_call.id}/decision": {"verdict": "approve", "digest": "a", "comment": "", "input": None},
    }
    for path, body in valid_bodies.items():
        for key in (*body, "\ud800"):
            assert 400 <= site_client.post_json(path, body | {key: value}).status_code < 500, (path, key)


@pytest.mark.once
def test_expanding_attachment_is_refused(site_client):
    attachment = {"name": "a.jpg", "content_base64": base64.b64encode(build_jpeg_with_repeated_scans(200)).decode()}
    response = site_client.post_json("/runs", {"prompt": "a", "attachments": [attachment]})
    assert response.status_code == 422 and "100 scans" in response.json()["problems"]["attachments"]
