"""Detection of and recovery from a database restore, after which executed calls may be missing from the database."""

import logging
from dataclasses import dataclass, field
from uuid import UUID

from approvals.actions.permissions import require_role
from approvals.actions.site.keys import rotate_audit_key
from approvals.actions.site.suspension import build_confirmation_link, suspend_site
from approvals.audit import checkpoints, keyring, keys
from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.audit.restore_gaps import RESTORE_NOTICED_KIND, RESTORED_KIND
from approvals.gate.call_transitions import mark_unknown
from approvals.gate.run_transaction import DamagedRunError, RunTransaction, run_in_transaction
from approvals.models import Call, Checkpoint, Role, Run
from approvals.models.call import OPEN_STATUSES
from approvals.models.run import UNFINISHED_STATUSES

logger = logging.getLogger(__name__)
RESTORE_DETECTED_PAUSE_REASON = (
    "The database is older than the newest checkpoint, so it was restored from a backup or records were deleted. "
    "After a restore, run `sayso restored`."
)
RESTORE_RECOVERY_PAUSE_REASON = "The database was restored from a backup."
RESTORED_CALL_NOTE = "The database was restored from a backup. This call may have been run after that backup was taken."
RESTORED_RUN_REVIEW_REASON = (
    "The database was restored from a backup. This run may already have done this after that backup was taken."
)


def sign_checkpoint() -> None:
    """Sign a checkpoint for pending changes. If checkpoints were lost, record the restore gap first."""
    try:
        checkpoints.sign_pending_changes()
    except checkpoints.CheckpointLostError:
        detect_restore()
        checkpoints.sign_pending_changes()


def detect_restore() -> None:
    """Suspend Sayso and record a restore gap if the checkpoint file in the data directory is not in the database."""
    if not checkpoints.is_checkpoint_missing_from_database(file_checkpoint := checkpoints.read_checkpoint_file()):
        return
    assert file_checkpoint
    with policy_transaction():
        if not checkpoints.is_checkpoint_missing_from_database(file_checkpoint):
            return
        last_stored_number = Checkpoint.objects.order_by("number").values_list("number", flat=True).last() or 0
        # Later checkpoints chain from this one, so the restore gap before it remains detectable.
        Checkpoint.objects.filter(number=file_checkpoint.number).delete()
        file_checkpoint.save(force_insert=True)
        record_site_event(
            RESTORE_NOTICED_KIND,
            actor=SYSTEM_ACTOR,
            first_lost=min(last_stored_number + 1, file_checkpoint.number),
            last_lost=file_checkpoint.number,
            known_until=file_checkpoint.body["at"],
        )
        suspend_site(RESTORE_DETECTED_PAUSE_REASON, actor=SYSTEM_ACTOR)
    logger.error("Sayso is paused, and sign-ins and tokens are suspended. %s", RESTORE_DETECTED_PAUSE_REASON)


@dataclass
class RestoreResult:
    run_count: int = 0
    call_count: int = 0
    damaged_run_ids: list[UUID] = field(default_factory=list)
    confirmation_link: str = ""


def recover_after_restore(*, actor: Actor) -> RestoreResult:
    """Mark open gated calls unknown and disable auto-approval in unfinished runs. Leaves Sayso suspended.

    The recovery is idempotent, so it can be repeated after an interruption.
    """
    require_role(actor, Role.ADMIN)
    keyring.require_audit_keys()
    detect_restore()
    suspend_site(RESTORE_RECOVERY_PAUSE_REASON, actor=actor)
    # A key that was retired after the backup must not be reused.
    while keys.get_key_path(keys.get_active_key_number() + 1).exists():
        rotate_audit_key(actor=actor)

    def mark_run_restored(run_transaction: RunTransaction) -> int:
        if not run_transaction.run.has_ended:
            run_transaction.run.update_memory(distrust=RESTORED_RUN_REVIEW_REASON)
        run_transaction.log_event("run.restored", actor=actor)
        # Includes pending calls, which may have been approved and executed after the backup.
        open_calls = [
            call for call in run_transaction.calls if call.gated and not call.is_terminal and not call.is_question
        ]
        for call in open_calls:
            mark_unknown(run_transaction, call, RESTORED_CALL_NOTE, actor)
        return len(open_calls)

    restore_result = RestoreResult()
    unfinished_run_ids = Run.objects.filter(status__in=UNFINISHED_STATUSES).values_list("id", flat=True)
    open_call_run_ids = Call.objects.filter(status__in=OPEN_STATUSES).values_list("run_id", flat=True)
    for run_id in sorted({*unfinished_run_ids, *open_call_run_ids}):
        try:
            restore_result.call_count += run_in_transaction(mark_run_restored, run_id)
            restore_result.run_count += 1
        except DamagedRunError:
            restore_result.damaged_run_ids.append(run_id)
    record_site_event(RESTORED_KIND, actor=actor, runs=restore_result.run_count, calls=restore_result.call_count)
    sign_checkpoint()
    restore_result.confirmation_link = build_confirmation_link()
    return restore_result
