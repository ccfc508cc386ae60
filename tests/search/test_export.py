"""Tests of the CSV and JSON Lines exports through the API, the pages and the command."""

import csv
import io
import json
from datetime import datetime

import pytest
from django.core.management import CommandError, call_command

from approvals.models import SITE_CHAIN, Event
from approvals.search import export, paging
from tests.support.search_helpers import build_refund_turn, get_row_ids

pytestmark = pytest.mark.usefixtures("no_checkpoint_file")


def parse_csv_rows(response):
    assert response.streaming
    return list(csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig"), newline="")))


def list_export_events():
    return [
        (event.actor, event.data["name"], event.data["after"])
        for event in Event.objects.filter(run_id=SITE_CHAIN, kind="list.exported")
    ]


def test_csv_export_preserves_unicode_and_escapes_formulas(app, auditor_api):
    run = app.submit_run(build_refund_turn("商品 שבור"), "Done.")
    app.submit_decision(run.get_pending_call(), comment='=HYPERLINK("http://example.com")')
    [row] = parse_csv_rows(auditor_api.get("/api/calls/export?tool=refund"))
    assert row["comment"] == '\'=HYPERLINK("http://example.com")'
    assert "商品 שבור" in row["input"]
    assert (row["submitter"], row["decided_by"], row["status"]) == ("submitter1", "reviewer1", "succeeded")
    assert list_export_events() == [("auditor9", "calls", {"format": "csv", "tool": "refund"})]


@pytest.mark.once
def test_format_text_cell_escapes_formula_prefixes_and_truncates():
    for cell_text in ("=1", "+1", "-1+2", "@A1", "\t=1", "\r=1", " =1", "\uff1d1", '"=1', "\ufeff=1"):
        assert export.format_text_cell(cell_text).startswith("'")
    assert export.format_text_cell("a;=1\n@b") == "a;'=1\n'@b"
    assert export.format_text_cell("ORD-1; a=b\nc") == "ORD-1; a=b\nc"
    assert len(export.format_text_cell("x" * 100_000)) < 32_767


def test_jsonl_export_is_exact_and_complete_across_batches(app, auditor_api, monkeypatch):
    monkeypatch.setattr(paging, "IDS_PER_QUERY", 2)
    monkeypatch.setattr(paging, "BYTES_PER_BATCH", 1)
    calls = [app.submit_run(build_refund_turn(f"=line\n{index}")).get_pending_call() for index in range(3)]
    exported_rows = [
        json.loads(line) for line in auditor_api.get("/api/calls/export?format=jsonl").getvalue().splitlines()
    ]
    assert [(line["id"], line["input"]) for line in exported_rows] == [(str(call.id), call.input) for call in calls]
    assert [datetime.fromisoformat(line["created_at"]) for line in exported_rows] == [call.created_at for call in calls]
    assert len(auditor_api.get("/api/calls/export?format=jsonl&q=line").getvalue().splitlines()) == 3


def test_page_export_contains_only_visible_runs(app):
    app.submit_run("Private.")
    run, page_client = app.submit_run(build_refund_turn(), model="example-model"), app.create_page_client(app.reviewer)
    [row] = parse_csv_rows(page_client.post("/runs/export?agent=default", {"format": "csv"}))
    assert (row["id"], row["cost"]) == (str(run.id), "unknown")
    assert page_client.get("/runs/export").status_code == 405
    assert page_client.post("/runs/export?since=x", {"format": "csv"}).status_code == 422
    assert list_export_events() == [("reviewer1", "runs", {"format": "csv", "agent": "default"})]


def test_export_command_accepts_list_filters(app, capfd):
    run, _ = app.submit_run(build_refund_turn(order=10482)), app.submit_run(build_refund_turn())
    call_command("export", "runs", "--format=jsonl", "--q=10482", "--status=waiting")
    assert [json.loads(line)["id"] for line in capfd.readouterr().out.splitlines()] == get_row_ids(run)
    with pytest.raises(CommandError, match="waited: There is no such filter"):
        call_command("export", "runs", "--waited=day")
    assert len(list_export_events()) == 1
