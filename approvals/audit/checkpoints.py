"""Checkpoints: signed lists of chain heads. A chain proves its events authentic; a checkpoint detects deletions."""

import fcntl
import json
import os
from hashlib import sha256
from pathlib import Path
from uuid import UUID

from django.conf import settings
from django.db import IntegrityError, transaction
from django.utils import timezone

from approvals.audit import keyring, keys
from approvals.models import Checkpoint, CheckpointHead, Run, Site
from approvals.models.json_text import dump_json

CHECKPOINT_FORMAT = "sayso-checkpoint-1"
MAX_HEADS_PER_CHECKPOINT = 2000


class CheckpointLostError(Exception):
    """Raised when the checkpoint in `checkpoint.json` is missing from the database."""


def compute_checkpoint_digest(checkpoint: Checkpoint) -> str:
    return sha256(checkpoint.body_json.encode()).hexdigest()


def is_authentic_checkpoint(checkpoint: Checkpoint) -> bool:
    return (
        keys.is_valid_signature(checkpoint.body_json, checkpoint.signature)
        and checkpoint.body["format"] == CHECKPOINT_FORMAT
        and checkpoint.body["number"] == checkpoint.number
    )


def sign_pending_changes() -> None:
    """Sign checkpoints until every chain head is covered. Safe to call from concurrent processes.

    Raises `CheckpointLostError` if the checkpoint in `checkpoint.json` is missing from the database.
    """
    while _sign_next_checkpoint():
        pass


def get_checkpoint_file_path() -> Path:
    return Path(settings.SAYSO_DATA_DIR, "checkpoint.json")


def read_checkpoint_file() -> Checkpoint | None:
    """Return the checkpoint in `checkpoint.json`, or None if the file does not exist.

    The file is written after the checkpoint's row, so read it before querying for that row.
    """
    try:
        return Checkpoint(**json.loads(get_checkpoint_file_path().read_text()))
    except FileNotFoundError:
        return None
    except ValueError, TypeError:
        return Checkpoint(0, "", "")


def is_checkpoint_missing_from_database(file_checkpoint: Checkpoint | None) -> bool:
    if (
        not file_checkpoint
        or Checkpoint.objects.filter(number=file_checkpoint.number, signature=file_checkpoint.signature).exists()
    ):
        return False
    return is_authentic_checkpoint(file_checkpoint)


def _sign_next_checkpoint() -> bool:
    """Sign one checkpoint if any head has changed. Return True if uncovered changes may remain."""
    file_checkpoint, last_checkpoint = read_checkpoint_file(), Checkpoint.objects.order_by("number").last()
    if not (last_checkpoint and file_checkpoint and last_checkpoint.signature == file_checkpoint.signature):
        if is_checkpoint_missing_from_database(file_checkpoint):
            raise CheckpointLostError
        if last_checkpoint and is_authentic_checkpoint(last_checkpoint):
            _write_checkpoint_file(last_checkpoint)
    site_head = list(Site.objects.values_list("seq", "head").get())
    run_heads = list(
        Run.objects.filter(checkpointed=False)
        .order_by("id")
        .values_list("id", "seq", "head")[:MAX_HEADS_PER_CHECKPOINT]
    )
    if (
        not run_heads
        and last_checkpoint
        and is_authentic_checkpoint(last_checkpoint)
        and last_checkpoint.body["site"] == site_head
    ):
        return False
    keyring.require_audit_keys()
    checkpoint = Checkpoint(number=last_checkpoint.number + 1 if last_checkpoint else 1)
    checkpoint.body_json = dump_json(
        {
            "format": CHECKPOINT_FORMAT,
            "number": checkpoint.number,
            "at": timezone.now().isoformat(),
            "previous": compute_checkpoint_digest(last_checkpoint) if last_checkpoint else "",
            "site": site_head,
            "runs": [[str(run_id), seq, head] for run_id, seq, head in run_heads],
        }
    )
    checkpoint.signature = keys.sign_text(checkpoint.body_json)
    head_rows = [CheckpointHead(run_id=run_id, seq=seq, head=head) for run_id, seq, head in run_heads]
    try:
        with transaction.atomic():
            checkpoint.save(force_insert=True)
            CheckpointHead.objects.bulk_create(head_rows, ignore_conflicts=True)
    except IntegrityError:
        return True  # Another process inserted this checkpoint number first.
    _write_checkpoint_file(checkpoint)
    return bool(run_heads) and _mark_runs_checkpointed(run_heads) > 0 and len(run_heads) == MAX_HEADS_PER_CHECKPOINT


def _mark_runs_checkpointed(heads: list[tuple[UUID, int, str]]) -> int:
    """Set `checkpointed` on the runs in `heads` and return the row count.

    A run that is locked or has a newer head is left for the next checkpoint.
    """
    covered_runs = Run.objects.filter(
        checkpointed=False, id__range=(heads[0][0], heads[-1][0]), head__in=[head for _, _, head in heads]
    )
    with transaction.atomic():
        unlocked_ids = covered_runs.select_for_update(skip_locked=True, no_key=True).values("id")
        return Run.objects.filter(id__in=unlocked_ids).update(checkpointed=True)


def _write_checkpoint_file(checkpoint: Checkpoint) -> None:
    checkpoint_path = get_checkpoint_file_path()
    with checkpoint_path.with_suffix(".lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return  # The lock holder may be suspended, so do not block. The next signing retries.
        if (
            (file_checkpoint := read_checkpoint_file())
            and file_checkpoint.number >= checkpoint.number
            and is_authentic_checkpoint(file_checkpoint)
        ):
            return
        with (temporary_path := checkpoint_path.with_suffix(".new")).open("w") as file:
            json.dump({name: getattr(checkpoint, name) for name in ("number", "body_json", "signature")}, file)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(checkpoint_path)
