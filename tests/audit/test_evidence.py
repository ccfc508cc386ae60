"""Tests of evidence export and of its offline verification."""

import subprocess
import sys
import zipfile

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.core.management import call_command

from approvals.actions.site.keys import rotate_audit_key
from approvals.audit.actor import Actor
from approvals.audit.evidence_verification import InvalidEvidenceError, parse_public_keys, verify_evidence
from approvals.audit.keyring import export_public_keys
from approvals.models import Event
from tests.support.audit_helpers import create_paid_run, execute_sql
from tests.support.mock_api import PROJECT_DIRECTORY

pytestmark = pytest.mark.usefixtures("isolated_data_directory")


@pytest.fixture
def evidence_path(app, tmp_path):
    call_command(
        "audit", "evidence", str(create_paid_run(app, "Geprüft ✓").id), "-o", path := tmp_path / "evidence.zip"
    )
    return path


def verify_evidence_with_site_keys(path):
    return verify_evidence(path, parse_public_keys(export_public_keys().encode()))


@pytest.mark.once
def test_check_command_needs_no_installation_and_creates_no_files(evidence_path, tmp_path):
    rotate_audit_key(actor=Actor.from_command_line())
    (working_directory := tmp_path / "elsewhere").mkdir()
    (key_path := tmp_path / "key.pem").write_text(export_public_keys(), newline="\r\n")
    command = [sys.executable, PROJECT_DIRECTORY / "manage.py", "audit", "check", evidence_path, "--key", key_path]
    process = subprocess.run(command, cwd=working_directory, env={}, capture_output=True, text=True)
    assert (process.returncode, list(working_directory.iterdir())) == (0, []), process.stderr
    assert "The evidence verifies" in process.stdout


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_modified_added_or_removed_file_fails_verification(evidence_path, tmp_path):
    with zipfile.ZipFile(evidence_path) as archive:
        archive_files = [(name, archive.read(name)) for name in archive.namelist()]
        archive.extractall(tmp_path / "unpacked")
    assert verify_evidence_with_site_keys(tmp_path / "unpacked") == verify_evidence_with_site_keys(evidence_path)
    forged_file_sets = [[*archive_files, ("notes.html", b"")], [("index.html", b"forged"), *archive_files]]
    for index, (name, content) in enumerate(archive_files):
        other_files = archive_files[:index] + archive_files[index + 1 :]
        forged_file_sets += [other_files, [*other_files, (name, content + b" ")]]
    for forged_files in forged_file_sets:
        with zipfile.ZipFile(forged_path := tmp_path / "forged.zip", "w") as archive:
            for name, content in forged_files:
                archive.writestr(name, content)
        with pytest.raises(InvalidEvidenceError):
            verify_evidence_with_site_keys(forged_path)


@pytest.mark.once
def test_wrong_key_or_invalid_file_raises_descriptive_error(evidence_path):
    with pytest.raises(InvalidEvidenceError, match="not signed with this key"):
        verify_evidence(evidence_path, [Ed25519PrivateKey.generate().public_key()])
    with pytest.raises(InvalidEvidenceError, match="no Ed25519 public key"):
        parse_public_keys(evidence_path.read_bytes())
    evidence_path.write_bytes(evidence_path.read_bytes()[:-100])
    with pytest.raises(InvalidEvidenceError, match="not a readable ZIP"):
        verify_evidence_with_site_keys(evidence_path)


def test_export_requires_run_visibility_and_records_event(app, tmp_path):
    run, path = create_paid_run(app), tmp_path / "evidence.zip"
    url = f"/api/runs/{run.id}/evidence"
    assert app.create_api_client(app.create_person("submitter2", "submitter")).get(url).status_code == 404
    for person in (app.submitter, app.create_person("auditor1", "auditor")):
        path.write_bytes(app.create_api_client(person).get(url).getvalue())
        assert ("setup.json" in verify_evidence_with_site_keys(path)["files"]) == (person != app.submitter)
    export_events = Event.objects.filter(kind="evidence.exported").order_by("seq")
    assert [(event.actor, event.data["run"]) for event in export_events] == [
        ("submitter1", str(run.id)),
        ("auditor1", str(run.id)),
    ]


def test_export_of_damaged_run_returns_409(app):
    run = create_paid_run(app)
    execute_sql("UPDATE approvals_call SET decided_by = 'other'")
    assert app.create_api_client(app.submitter).get(f"/api/runs/{run.id}/evidence").status_code == 409
