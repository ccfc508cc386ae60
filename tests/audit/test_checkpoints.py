"""Tests of checkpoint signing, key rotation and key mismatches."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import call_command
from django.db import connection

from approvals.actions.site.keys import require_shared_keys, rotate_audit_key
from approvals.actions.site.restores import sign_checkpoint
from approvals.audit import checkpoints, keys
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction
from approvals.audit.verification import verify_run
from approvals.models import Checkpoint, Person, Run
from approvals.worker import sweep
from tests.support.audit_helpers import NO_FINDINGS, PAYMENT_TURN, collect_findings, create_paid_run

pytestmark = pytest.mark.usefixtures("isolated_data_directory")


def test_checkpoint_covers_only_changed_runs_and_is_written_to_file(app):
    first_run = create_paid_run(app)
    assert not verify_run(first_run.row).checkpointed
    sign_checkpoint()
    second_run = create_paid_run(app)
    sign_checkpoint()
    first_checkpoint, second_checkpoint = Checkpoint.objects.order_by("number")
    assert second_checkpoint.body["runs"] == [[str(second_run.id), second_run.row.seq, second_run.row.head]]
    assert second_checkpoint.body["previous"] == checkpoints.compute_checkpoint_digest(first_checkpoint)
    assert checkpoints.read_checkpoint_file().signature == second_checkpoint.signature
    assert verify_run(first_run.row).checkpointed


def test_checkpointing_without_changes_executes_three_queries(app, django_assert_num_queries):
    sign_checkpoint()
    with django_assert_num_queries(3):
        sign_checkpoint()


def test_backlog_is_split_into_multiple_checkpoints(app, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_HEADS_PER_CHECKPOINT", 2)
    for _ in range(5):
        app.submit_run("Hello.", drive=False)
    sign_checkpoint()
    assert (Checkpoint.objects.count(), collect_findings()) == (3, NO_FINDINGS)


def test_run_modified_during_signing_is_covered_by_next_checkpoint(app, monkeypatch):
    run, write_checkpoint_file = app.submit_run(PAYMENT_TURN, "Paid."), checkpoints._write_checkpoint_file
    monkeypatch.setattr(
        checkpoints,
        "_write_checkpoint_file",
        lambda checkpoint: (write_checkpoint_file(checkpoint), app.submit_decision(run.get_pending_call())),
    )
    sign_checkpoint()
    monkeypatch.undo()
    assert not run.row.checkpointed
    sign_checkpoint()
    assert verify_run(run.row).checkpointed and collect_findings() == NO_FINDINGS


def test_concurrent_signing_and_verification_during_runs_report_no_findings(transactional_db, app):
    is_worker_busy = True

    def repeat_job_while_busy(job):
        job_results = [job()]
        while is_worker_busy:
            job_results.append(job())
        connection.close()
        return job_results

    with ThreadPoolExecutor() as pool:
        *signer_futures, verifier_future = [
            pool.submit(repeat_job_while_busy, job) for job in (sign_checkpoint, sign_checkpoint, collect_findings)
        ]
        try:
            for _ in range(4):
                create_paid_run(app)
        finally:
            is_worker_busy = False
    assert all(future.result() for future in signer_futures)
    assert [findings for findings in verifier_future.result() if findings != NO_FINDINGS] == []
    sign_checkpoint()
    assert collect_findings() == NO_FINDINGS and not Run.objects.filter(checkpointed=False).exists()


def test_existing_records_verify_after_key_rotation(app):
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    sign_checkpoint()
    assert rotate_audit_key(actor=Actor.from_command_line()) == 2
    app.submit_decision(run.get_pending_call())
    sign_checkpoint()
    assert [event.mac[:2] for event in run.list_events()][:: run.row.seq - 1] == ["1:", "2:"]
    assert [checkpoint.signature[:2] for checkpoint in Checkpoint.objects.order_by("number")] == ["1:", "2:"]
    assert collect_findings() == NO_FINDINGS


@pytest.mark.parametrize("key_problem", ["is missing", "does not match"])
def test_missing_or_wrong_audit_key_blocks_writes_and_verification(app, settings, tmp_path, key_problem):
    rotate_audit_key(actor=Actor.from_command_line())
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    settings.SAYSO_KEYS_DIR = shutil.copytree(settings.SAYSO_KEYS_DIR, tmp_path / "keys")
    keys.get_key_path(2).unlink() if key_problem == "is missing" else keys.get_key_path(2).write_text("00" * 32)
    keys.read_secret.cache_clear()
    keys.derive_signing_key.cache_clear()
    with policy_transaction():
        pass
    for operation in (
        lambda: app.create_person("admin1", "admin"),
        lambda: app.submit_decision(run.get_pending_call()),
        collect_findings,
    ):
        with pytest.raises(keys.KeyMismatchError, match=f"audit-2.key .* {key_problem}"):
            operation()
    sweep.apply_operation_to_runs([run.id], lambda run_transaction: None)
    assert run.status == "waiting" and not Person.objects.filter(username="admin1").exists()


@pytest.mark.parametrize(
    ("setting_name", "key_file_name"), [("SECRET_KEY", "django.key"), ("SAYSO_VAULT_KEY", "vault.key")]
)
def test_changed_session_or_vault_key_is_refused_until_adopted(app, settings, setting_name, key_file_name):
    require_shared_keys()
    setattr(settings, setting_name, "00" * 32)
    with pytest.raises(keys.KeyMismatchError, match=key_file_name):
        require_shared_keys()
    call_command("audit", "adopt-keys")
    require_shared_keys()
