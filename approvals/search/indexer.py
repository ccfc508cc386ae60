"""Incremental indexing of changed runs, with no overhead for the transactions that write them.

The audit trail serves as the change log: a run has `checkpointed=False` until a checkpoint lists it, and
checkpoints commit in the order of their numbers. Timestamps or ids cannot serve as a cursor, because transactions
commit out of order.
"""

import json
import math
import time
from collections.abc import Iterator, Sequence
from itertools import batched
from uuid import UUID

from django.db import transaction
from django.db.models import F, OuterRef, Subquery
from django.db.models.functions import Coalesce

from approvals.db.compiled_queries import CompiledQuery
from approvals.models import Checkpoint, DailyStatistic, IndexedRun, IndexEntry, IndexProgress, Run
from approvals.search import index

INDEX_INTERVAL_SECONDS = 5
# The maximum time that a read spends indexing pending changes.
READ_REFRESH_TIMEOUT_SECONDS = 10
EVENTS_PER_BATCH = 4000
RUNS_PER_QUERY = 2000
CHECKPOINTS_PER_QUERY = 20

RunVersion = tuple[UUID, int]

_uncheckpointed_runs_query = CompiledQuery(
    lambda: (
        Run.objects.filter(checkpointed=False)
        .filter(seq__gt=Coalesce(Subquery(IndexedRun.objects.filter(id=OuterRef("id")).values("seq")), 0))
        .values_list("id", "seq")
    )
)
_unindexed_checkpoints_query = CompiledQuery(
    lambda: (
        Checkpoint.objects.annotate(progress=Coalesce(Subquery(IndexProgress.objects.values("checkpoint")), 0))
        .filter(number__gt=F("progress"))
        .order_by("number")
        .values_list("progress", "number", "body_json")[:CHECKPOINTS_PER_QUERY]
    )
)


class IndexNotReadyError(Exception):
    def __init__(self) -> None:
        super().__init__("The search index is still being built. Retry the request in a few minutes.")


def index_pending_changes(timeout_seconds: float = math.inf) -> None:
    """Index all committed changes. Raises `IndexNotReadyError` after `timeout_seconds`; finished batches persist."""
    deadline = time.monotonic() + timeout_seconds
    # Query runs before checkpoints, so that a run checkpointed in between is read twice instead of missed.
    _index_outdated_runs([(run_id, seq) for run_id, seq in _uncheckpointed_runs_query()], deadline)
    while checkpoint_rows := _unindexed_checkpoints_query():
        _index_outdated_runs(
            [run_version for *_, body_json in checkpoint_rows for run_version in _parse_run_versions(body_json)],
            deadline,
        )
        indexed_checkpoint_number, last_checkpoint_number, _ = checkpoint_rows[-1]
        with transaction.atomic():
            index.acquire_index_lock()
            IndexProgress.objects.filter(checkpoint=indexed_checkpoint_number).update(checkpoint=last_checkpoint_number)
        if len(checkpoint_rows) < CHECKPOINTS_PER_QUERY:
            return


def refresh_index_for_read() -> None:
    """Index pending changes, so that a search includes recent writes. Raises `IndexNotReadyError` on timeout."""
    index_pending_changes(READ_REFRESH_TIMEOUT_SECONDS)


def rebuild_index() -> None:
    """Clear the index and rebuild it from the run rows, which works even if checkpoints are damaged."""
    with transaction.atomic():
        index.acquire_index_lock()
        for model_class in (IndexEntry, IndexedRun, DailyStatistic):
            model_class._default_manager.all().delete()
        IndexProgress.objects.update(checkpoint=0)
    run_version_queryset, last_run_id = Run.objects.order_by("id").values_list("id", "seq"), UUID(int=0)
    while run_versions := list(run_version_queryset.filter(id__gt=last_run_id)[:RUNS_PER_QUERY]):
        _index_outdated_runs(run_versions, math.inf)
        last_run_id = run_versions[-1][0]
    index_pending_changes()


def _parse_run_versions(body_json: str) -> list[RunVersion]:
    try:
        return [(UUID(run_id), int(seq)) for run_id, seq, _ in json.loads(body_json)["runs"]]
    except ValueError, TypeError, KeyError, AttributeError:
        return []  # The checkpoint is damaged, which `audit verify` reports.


def _index_outdated_runs(run_versions: Sequence[RunVersion], deadline: float) -> None:
    for run_version_batch in batched(dict(run_versions).items(), RUNS_PER_QUERY):
        for open_turns in _batch_outdated_runs(run_version_batch):
            if time.monotonic() > deadline:
                raise IndexNotReadyError
            index.index_runs(open_turns)


def _batch_outdated_runs(run_versions: Sequence[RunVersion]) -> Iterator[dict[UUID, int]]:
    """Yield `{run_id: first turn to index}` for the outdated `run_versions`, per about `EVENTS_PER_BATCH` events."""
    indexed_rows = IndexedRun.objects.filter(id__in=[run_id for run_id, _ in run_versions]).values_list(
        "id", "seq", "open_turn"
    )
    index_states = {run_id: index_state for run_id, *index_state in indexed_rows}
    open_turns, event_count = {}, 0
    for run_id, seq in run_versions:
        indexed_seq, open_turn = index_states.get(run_id, (0, 0))
        if seq > indexed_seq:
            open_turns[run_id], event_count = open_turn, event_count + seq - indexed_seq
        if event_count >= EVENTS_PER_BATCH:
            yield open_turns
            open_turns, event_count = {}, 0
    if open_turns:
        yield open_turns
