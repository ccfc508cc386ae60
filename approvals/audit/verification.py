"""Verification of the entire audit trail, or of one run."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain as concatenate
from uuid import UUID

from django.db.models import CharField, Q
from django.db.models.functions import Cast

from approvals.audit import chain, checkpoints, keyring, policy_replay
from approvals.audit.restore_gaps import RestoreGaps, read_restore_gaps
from approvals.audit.run_verification import (
    ROW_CHUNK_SIZE,
    UNREADABLE_VALUE_ERRORS,
    ChainVerifier,
    RunVerifier,
    VerificationResult,
)
from approvals.audit.snapshot import snapshot_transaction
from approvals.models import SITE_CHAIN, Call, Checkpoint, Event, Run, Site

RUN_BATCH_SIZE = 500
MAX_UUID = UUID(int=2**128 - 1)
SignedHead = tuple[UUID, int, str]


def verify_run(run: Run) -> VerificationResult:
    """Verify the rows of `run` against its entire chain, in one snapshot."""
    keyring.require_audit_keys()
    with snapshot_transaction():
        return _verify_single_run(RunVerifier(), run.id)


def _verify_single_run(
    run_verifier: RunVerifier, run_id: UUID, signed_heads: Iterable[SignedHead] = ()
) -> VerificationResult:
    try:
        return run_verifier.verify_runs(signed_heads, exact=run_id).get(run_id) or VerificationResult(
            ("The run was deleted.",), 0, False
        )
    except UNREADABLE_VALUE_ERRORS:
        return VerificationResult(("One of the run's rows contains a value that Sayso never writes.",), 0, False)


@dataclass(frozen=True)
class Finding:
    # None if the problem is not specific to one run.
    run_id: UUID | None
    problem: str


class SignedHeadStore:
    """Sorted store of all checkpoints' heads, in a temporary SQLite file because they may not fit in memory."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE heads (run, seq, head, PRIMARY KEY (run, seq, head)) WITHOUT ROWID")

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        heads = [(str(SITE_CHAIN), *checkpoint.body["site"]), *checkpoint.body["runs"]]
        self._connection.executemany("INSERT OR IGNORE INTO heads VALUES (?, ?, ?)", heads)

    def list_run_heads(self, after_id: UUID, until_id: UUID) -> list[SignedHead]:
        rows = self._connection.execute(
            "SELECT * FROM heads WHERE run > ? AND run <= ?", (str(after_id), str(until_id))
        )
        return [(UUID(run_id), seq, head) for run_id, seq, head in rows]

    def list_site_heads(self) -> Iterator[tuple[int, str]]:
        return self._connection.execute("SELECT seq, head FROM heads WHERE run = ?", [str(SITE_CHAIN)])

    def close(self) -> None:
        self._connection.close()


class AuditTrailVerification:
    """Iterable of all findings in the audit trail. Reads one snapshot, so concurrent writes cause no false findings."""

    def __init__(self, on_progress: Callable[[int, int], object] = lambda verified_count, total_count: None) -> None:
        self.on_progress, self.restore_gaps = on_progress, RestoreGaps()
        self.event_count = self.run_count = self.checkpoint_count = 0

    def __iter__(self) -> Iterator[Finding]:
        keyring.require_audit_keys()
        file_checkpoint = checkpoints.read_checkpoint_file()
        with snapshot_transaction(), closing(SignedHeadStore()) as head_store:
            total_count = Event.objects.count()
            self.on_progress(0, total_count)
            self.restore_gaps = read_restore_gaps()
            checkpoint_problems = list(self._verify_checkpoints(file_checkpoint, head_store))
            yield from (Finding(None, problem) for problem in checkpoint_problems)
            if problem := self._verify_site_chain(head_store):
                yield Finding(None, f"The site's chain (the events that belong to no run) is damaged. {problem}")
            else:
                yield from _verify_policy()
            if self.restore_gaps.unacknowledged_ranges:
                yield Finding(
                    None, "The database is older than a signed checkpoint. After a restore, run `sayso restored`."
                )
            if _has_out_of_range_rows():
                yield Finding(None, "Some rows have a run id that is not a valid Sayso run id.")
            run_verifier = RunVerifier(has_intact_checkpoints=not checkpoint_problems)
            for after_id, until_id in _iterate_run_id_ranges():
                yield from self._verify_run_range(
                    run_verifier, after_id, until_id, head_store.list_run_heads(after_id, until_id)
                )
                self.on_progress(self.event_count, total_count)

    def _verify_checkpoints(self, file_checkpoint: Checkpoint | None, head_store: SignedHeadStore) -> Iterator[str]:
        lost_checkpoints = []
        if file_checkpoint and not checkpoints.is_authentic_checkpoint(file_checkpoint):
            yield "checkpoint.json in the data directory is not signed with a registered audit key."
        elif file_checkpoint and checkpoints.is_checkpoint_missing_from_database(file_checkpoint):
            yield (
                f"The database lacks checkpoint {file_checkpoint.number}, which is in checkpoint.json. "
                "The database may have been restored from a backup."
            )
            lost_checkpoints = [file_checkpoint]
        previous_number, previous_digest = 0, ""
        for checkpoint in concatenate(Checkpoint.objects.order_by("number").iterator(20), lost_checkpoints):
            self.checkpoint_count += 1
            is_authentic = checkpoints.is_authentic_checkpoint(checkpoint)
            first_missing_number, last_missing_number = previous_number + 1, checkpoint.number - 1
            is_in_restore_gap = self.restore_gaps.covers_range(checkpoint.number, checkpoint.number)
            if not is_authentic:
                yield f"Checkpoint {checkpoint.number} was changed or inserted."
            elif not self.restore_gaps.covers_range(first_missing_number, last_missing_number):
                yield (
                    f"Checkpoint {first_missing_number} is missing."
                    if first_missing_number == last_missing_number
                    else f"Checkpoints {first_missing_number} to {last_missing_number} are missing."
                )
            elif (
                first_missing_number == checkpoint.number
                and previous_digest
                and checkpoint.body["previous"] != previous_digest
            ):
                yield f"Checkpoint {checkpoint.number} does not contain the previous checkpoint's digest."
            if is_authentic and not is_in_restore_gap:
                head_store.add_checkpoint(checkpoint)
            previous_number = checkpoint.number
            previous_digest = checkpoints.compute_checkpoint_digest(checkpoint) if is_authentic else ""

    def _verify_site_chain(self, head_store: SignedHeadStore) -> str:
        verifier, events = ChainVerifier(), Event.objects.filter(run_id=SITE_CHAIN).order_by("seq")
        for seq, head in head_store.list_site_heads():
            verifier.signed_heads[seq].add(head)
        try:
            verifier.verify_events(events.values_list(*chain.EVENT_FIELDS, "mac", named=True).iterator(ROW_CHUNK_SIZE))
        except UNREADABLE_VALUE_ERRORS:
            return "An event contains a value that Sayso never writes."
        self.event_count += verifier.event_count
        return verifier.find_problem(Site.objects.first() or Site())

    def _verify_run_range(
        self, run_verifier: RunVerifier, after_id: UUID, until_id: UUID, signed_heads: list[SignedHead]
    ) -> Iterator[Finding]:
        try:
            results_by_run_id = run_verifier.verify_runs(signed_heads, gt=after_id, lte=until_id)
        except UNREADABLE_VALUE_ERRORS:
            yield Finding(None, "Some run, call or event rows contain values that Sayso never writes.")
            run_ids = {*_iterate_run_ids(after_id, until_id), *(signed_head[0] for signed_head in signed_heads)}
            results_by_run_id = {
                run_id: _verify_single_run(
                    run_verifier, run_id, [signed_head for signed_head in signed_heads if signed_head[0] == run_id]
                )
                for run_id in run_ids
            }
        for run_id, result in sorted(results_by_run_id.items()):
            self.run_count, self.event_count = self.run_count + 1, self.event_count + result.events
            if not result.intact:
                yield Finding(run_id, " ".join(result.problems))


def _verify_policy() -> Iterator[Finding]:
    try:
        yield from (Finding(None, problem) for problem in policy_replay.list_policy_mismatches())
    except (*UNREADABLE_VALUE_ERRORS, ArithmeticError):
        yield Finding(None, "A person, token, agent or rule contains a value that Sayso never writes.")


def _iterate_run_id_ranges() -> Iterator[tuple[UUID, UUID]]:
    """Yield `(after_id, until_id)` ranges that cover every possible run id, so that orphaned rows are verified too."""
    after_id = SITE_CHAIN
    while after_id != MAX_UUID:
        until_id = max(_iterate_run_ids(after_id, MAX_UUID), default=MAX_UUID)
        yield after_id, until_id
        after_id = until_id


def _iterate_run_ids(after_id: UUID, until_id: UUID) -> Iterator[UUID]:
    runs = Run.objects.filter(id__gt=after_id, id__lte=until_id).order_by("id")
    for raw_id in runs.values_list(Cast("id", CharField()), flat=True)[:RUN_BATCH_SIZE]:
        # An unparsable id is reported with its id range, or by `_has_out_of_range_rows`.
        with suppress(*UNREADABLE_VALUE_ERRORS):
            if (run_id := UUID(raw_id)) > after_id:
                yield run_id


def _has_out_of_range_rows() -> bool:
    """Return True if a run, call or event has a run id outside all ranges of `_iterate_run_id_ranges`."""
    return (
        Run.objects.filter(Q(id__lte=SITE_CHAIN) | Q(id__gt=MAX_UUID)).exists()
        or Call.objects.filter(Q(run_id__lte=SITE_CHAIN) | Q(run_id__gt=MAX_UUID)).exists()
        or Event.objects.filter(Q(run_id__lt=SITE_CHAIN) | Q(run_id__gt=MAX_UUID)).exists()
    )
