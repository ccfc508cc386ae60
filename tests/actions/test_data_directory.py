"""Tests that a full, deleted or foreign data directory is reported, and that attachments are then refused."""

import base64
import errno
import os
import shutil
import tempfile
from types import SimpleNamespace

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError, connection

from approvals.actions.site import data_directory
from approvals.actions.site.data_directory import data_directory_monitor
from approvals.audit.events import policy_transaction
from approvals.gate import run_transaction
from approvals.models import AuditKey, Event, Run

ATTACHMENTS = [{"name": name, "content_base64": base64.b64encode(b"text").decode()} for name in ("a.txt", "b.txt")]


@pytest.fixture
def directory(app, settings, tmp_path, monkeypatch):
    """A copy of the data directory's keys, which a test may damage."""
    shutil.copytree(settings.SAYSO_KEYS_DIR, tmp_path / "data/keys")
    settings.SAYSO_DATA_DIR, settings.SAYSO_KEYS_DIR = tmp_path / "data", tmp_path / "data/keys"
    data_directory_monitor.next_check_at = 0
    yield tmp_path / "data"
    data_directory_monitor.next_check_at = 0


def raise_disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(params=["no free bytes", "write fails", "deleted", "replaced"])
def break_directory(request, directory, monkeypatch):
    """A function that causes one kind of problem, and returns the text that must report it."""

    def cause_problem():
        data_directory_monitor.next_check_at = 0
        if request.param == "deleted":
            shutil.rmtree(directory)
            return "is missing"
        if request.param == "replaced":
            (directory / "keys/audit-1.key").write_text("ab" * 32)
            return "not the one that belongs to the database"
        if request.param == "write fails":
            monkeypatch.setattr(tempfile, "_mkstemp_inner", raise_disk_full)
            monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
        else:
            monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        return "is full"

    return cause_problem


def list_workspace_paths(directory):
    return [path for path in directory.glob("workspace/**/*") if ".locks" not in path.parts]


def test_healthz_metrics_and_pages_report_problem(app, client, break_directory):
    auditor = app.create_person("auditor1", "auditor")
    api_client, page_client = app.create_api_client(auditor), app.create_page_client(auditor)
    assert (client.get("/healthz").status_code, "data directory" in page_client.get("/pulse").text) == (200, False)
    expected_text = break_directory()
    response = client.get("/healthz")
    assert (response.status_code, expected_text in response.json()["problems"]["data_directory"]) == (503, True)
    assert all(expected_text in page_client.get(path).text for path in ("/pulse", "/runs"))
    assert 'sayso_problem{kind="data_directory"} 1.0' in api_client.get("/api/metrics").text


def test_attachments_are_refused_on_pages_and_in_api(app, directory, break_directory):
    run = app.submit_run("Done.")
    api_client, page_client = app.create_api_client(app.submitter), app.create_page_client(app.submitter)
    expected_text, event_count = break_directory(), Event.objects.count()
    responses = [
        api_client.post(path, {"prompt": "Read.", "attachments": ATTACHMENTS}, "application/json")
        for path in ("/api/runs", f"/api/runs/{run.id}/messages")
    ]
    for path in ("/new", f"/runs/{run.id}/follow-up"):
        # Larger than what Django keeps in memory by default.
        upload = SimpleUploadedFile("a.bin", bytes(3 * 2**20))
        responses.append(
            page_client.post(path, {"prompt": "Read.", "agent": run.row.agent_name, "attachments": upload})
        )
    assert [response.status_code for response in responses] == [507, 507, 422, 507]
    assert all("could not be stored" in response.text and expected_text in response.text for response in responses)
    assert (Run.objects.count(), Event.objects.count(), list_workspace_paths(directory)) == (1, event_count, [])


@pytest.mark.parametrize("is_follow_up", [False, True])
@pytest.mark.parametrize("failing_sync_number", [1, 3, 4], ids=["first file", "second file", "after rename"])
def test_failed_write_leaves_no_attachment(app, directory, monkeypatch, is_follow_up, failing_sync_number):
    run, api_client, synced_descriptors = app.submit_run("Done."), app.create_api_client(app.submitter), []

    def sync_until_disk_is_full(file_descriptor):
        synced_descriptors.append(file_descriptor)
        if len(synced_descriptors) >= failing_sync_number:
            raise_disk_full()

    monkeypatch.setattr(os, "fsync", sync_until_disk_is_full)
    path = f"/api/runs/{run.id}/messages" if is_follow_up else "/api/runs"
    response = api_client.post(path, {"prompt": "Read.", "attachments": ATTACHMENTS}, "application/json")
    assert (response.status_code, "No space left" in response.json()["detail"]) == (507, True)
    assert (Run.objects.get().status, list_workspace_paths(directory)) == ("completed", [])


def test_failed_commit_keeps_attachments_only_if_it_may_have_succeeded(app, directory, monkeypatch):
    def fail_commit(*arguments):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        raise OperationalError("database or disk is full")

    monkeypatch.setattr(run_transaction, "commit_run_write", fail_commit)
    task = {"prompt": "Read.", "attachments": ATTACHMENTS}
    response = app.create_api_client(app.submitter).post("/api/runs", task, "application/json")
    assert (response.status_code, "is full" in response.json()["detail"]) == (503, True)
    assert bool(list_workspace_paths(directory)) == (connection.vendor == "postgresql")


def test_database_with_other_keys_is_reported_by_every_entry_point(app, client, directory):
    api_client, page_client = app.create_api_client(app.submitter), app.create_page_client(app.submitter)
    with policy_transaction():
        AuditKey.objects.update(public_key="ab" * 32)
    for response in (client.get("/healthz"), api_client.get("/api/runs"), page_client.get("/runs")):
        assert (response.status_code, "not the one that belongs" in response.text) == (503, True)


def test_polls_share_one_check_per_interval(app, directory, monkeypatch):
    page_client, check_results = app.create_page_client(app.submitter), []
    monkeypatch.setattr(data_directory, "CHECK_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(data_directory, "find_data_directory_problem", lambda: check_results.append(None))
    for _ in range(5):
        page_client.get("/pulse")
    assert len(check_results) == 1
