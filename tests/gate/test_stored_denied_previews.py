"""Tests that the preview which release 0.1.0 kept in the row of a denied call is not shown."""

import importlib
from pathlib import Path

import pytest
from django.apps import apps

from approvals import migrations
from approvals.audit.checkpoints import sign_pending_changes
from approvals.gate.call_transitions import abort_call
from approvals.gate.run_transaction import run_in_transaction
from approvals.models import IndexEntry
from approvals.search import indexer
from tests.gate.test_denied_calls import SECRET, assert_secret_not_shown, build_update_turn, database  # noqa: F401

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("database")]


def test_stored_preview_of_denied_call_is_not_shown(app):
    def deny_without_discarding_preview(run_transaction):
        run_transaction.calls[0].preview_error = f"invalid integer: {SECRET}"
        abort_call(run_transaction, run_transaction.calls[0], "denied", "A rule denied this call.")

    run = app.submit_run(build_update_turn())
    indexer.index_pending_changes()
    terms_with_preview = IndexEntry.objects.get(subject_id=run.get_pending_call().id).terms
    run_in_transaction(deny_without_discarding_preview, run.id)
    sign_pending_changes()
    indexer.index_pending_changes()
    [call] = run.list_calls()
    IndexEntry.objects.filter(subject_id=call.id).update(terms=terms_with_preview)

    [migration_path] = Path(migrations.__file__).parent.glob("*_denied_previews.py")
    importlib.import_module(f"approvals.migrations.{migration_path.stem}").invalidate_index_entries(apps, None)

    assert_secret_not_shown(app, run)
    api_client, page_client = app.create_api_client(app.submitter), app.create_page_client(app.submitter)
    responses = [api_client.get(f"/api/calls/export?format={name}") for name in ("csv", "jsonl")]
    responses += [api_client.get(f"/api/calls/{call.id}"), page_client.get(f"/queue/{call.id}")]
    for response in responses:
        assert str(call.id).encode() in (content := response.getvalue()) and SECRET.encode() not in content
    assert SECRET in run.list_calls()[0].preview_json
