"""Tests that the search index stays complete across checkpoints, crashes and concurrent indexers."""

import io
from unittest.mock import Mock

import pytest
from django.core.management import call_command
from django.db import OperationalError, connection

from approvals.audit import checkpoints
from approvals.models import Call, DailyStatistic, IndexEntry
from approvals.search import aggregates, index, indexer
from tests.support.mock_api import build_tool_turn
from tests.support.search_helpers import build_refund_turn, get_row_ids, list_matching_ids

pytestmark = pytest.mark.usefixtures("no_checkpoint_file")


def get_index_snapshot():
    terms = {index_entry.subject_id: sorted(index_entry.terms.split()) for index_entry in IndexEntry.objects.all()}
    return IndexEntry.objects.count(), terms, set(DailyStatistic.objects.filter(count__gt=0).values_list())


def test_incremental_indexing_equals_full_reindex(app):
    run = app.submit_run(build_tool_turn("lookup"), build_refund_turn(order=1), build_refund_turn(order=2), "Done.")
    for verdict, should_checkpoint in [("approve", True), ("reject", False)]:
        indexer.index_pending_changes()
        app.submit_decision(run.get_pending_call(), verdict, comment=f"I {verdict}")
        if should_checkpoint:
            checkpoints.sign_pending_changes()
    indexer.index_pending_changes()
    incremental_snapshot = get_index_snapshot()
    call_command("reindex", stdout=io.StringIO())
    assert get_index_snapshot() == incremental_snapshot
    assert incremental_snapshot[0] == 4


def test_checkpointed_change_is_indexed(app, auditor_api):
    run = app.submit_run(build_refund_turn(order=31337))
    checkpoints.sign_pending_changes()
    assert run.row.checkpointed
    assert list_matching_ids(auditor_api, "calls", q="31337") == get_row_ids(run.get_pending_call())


def test_change_is_indexed_after_indexer_crash(app, auditor_api, monkeypatch):
    run = app.submit_run(build_refund_turn(order=31337))
    checkpoints.sign_pending_changes()
    with monkeypatch.context() as scoped_monkeypatch, pytest.raises(OperationalError):
        scoped_monkeypatch.setattr(aggregates, "replace_contributions", Mock(side_effect=OperationalError))
        indexer.index_pending_changes()
    assert list_matching_ids(auditor_api, "calls", q="31337") == get_row_ids(run.get_pending_call())
    assert IndexEntry.objects.count() == 2


def test_stale_indexer_does_not_overwrite_newer_entries(app, auditor_api, monkeypatch):
    run, deferred_writes = app.submit_run(build_refund_turn(), "Done."), []
    with monkeypatch.context() as scoped_monkeypatch:
        scoped_monkeypatch.setattr(index, "store_index_data", deferred_writes.append)
        indexer.index_pending_changes()
    call = app.submit_decision(run.get_pending_call(), comment="overtaken")
    indexer.index_pending_changes()
    index.store_index_data(*deferred_writes)
    assert IndexEntry.objects.filter(terms__contains_terms=["overtaken"]).get().subject_id == call.id
    assert auditor_api.get("/api/overview").json()["calls"]["status"] == {"succeeded": 1}


def test_indexing_without_changes_executes_two_statements(app):
    app.submit_run(build_refund_turn())
    checkpoints.sign_pending_changes()
    indexer.index_pending_changes()
    statements = []
    with connection.execute_wrapper(lambda execute, sql, *args: statements.append(sql) or execute(sql, *args)):
        indexer.index_pending_changes()
    assert len(statements) == 2


def test_text_exceeding_entry_size_is_fully_indexed(app, auditor_api):
    run = app.submit_run(build_refund_turn())
    # Exceeds PostgreSQL's size limit for one `tsvector`.
    long_text = " ".join(f"{number}-{'x' * 20}" for number in range(1000, 41_000))
    Call.objects.update(input_json=f'{{"reason":"{long_text}"}}')
    assert (
        list_matching_ids(auditor_api, "calls", q="40999", agent="default")
        == list_matching_ids(auditor_api, "calls", q="1000")
        == get_row_ids(run.get_pending_call())
    )


def test_malformed_row_does_not_block_indexing(app, auditor_api):
    app.submit_run(build_refund_turn())
    Call.objects.update(input_json="{", result_json="[1]")
    intact_run = app.submit_run(build_refund_turn(order=31337))
    assert list_matching_ids(auditor_api, "runs", q="31337") == get_row_ids(intact_run)


def test_index_refresh_timeout_returns_503_instead_of_incomplete_results(app, auditor_api, monkeypatch):
    app.submit_run(build_refund_turn())
    monkeypatch.setattr(indexer, "READ_REFRESH_TIMEOUT_SECONDS", -1)
    assert (
        auditor_api.get("/api/calls?q=refund").status_code
        == app.create_page_client(app.reviewer).get("/overview").status_code
        == 503
    )
    assert len(list_matching_ids(auditor_api, "calls", status="pending", tool="refund")) == 1
