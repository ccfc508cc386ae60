"""Write operations on the search index. They are safe to run in concurrent processes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q

from approvals.db.bulk_insert import insert_rows
from approvals.models import Call, Event, IndexedRun, IndexEntry, IndexProgress, Run
from approvals.models.json_text import dump_json
from approvals.search import aggregates, entries

RUN_FIELDS = tuple(dict.fromkeys(("seq", "turn", "turn_open", *entries.RUN_FIELDS, *aggregates.RUN_FIELDS)))


@dataclass
class RunIndexData:
    """The index entries and daily statistics computed from one run."""

    run_id: UUID
    seq: int
    open_turn: int
    contribution: aggregates.RunContribution
    entries: list[entries.IndexEntryRow]
    # `entries` omits the calls of turns before this one.
    from_turn: int = 0

    @classmethod
    def from_run(
        cls, run: Any, calls: Iterable[Any], changed_calls: Iterable[Any], events: Iterable[Any]
    ) -> RunIndexData:
        entry_rows = list(entries.build_index_entries(run, changed_calls, events))
        return cls(
            run.id, run.seq, run.turn + (not run.turn_open), aggregates.compute_run_contribution(run, calls), entry_rows
        )

    def can_replace_indexed_run(self, indexed_run: IndexedRun | None) -> bool:
        """Return True if this data may replace `indexed_run`, which another process may have updated or deleted."""
        return (
            indexed_run.seq < self.seq and self.from_turn <= indexed_run.open_turn
            if indexed_run
            else not self.from_turn
        )


def index_runs(open_turns: dict[UUID, int]) -> None:
    """Index the current state of each run in `open_turns`, which maps a run id to the first turn to index."""
    # Read the runs first. Calls and events read later may be newer, and are indexed again with the run's next `seq`.
    runs = list(Run.objects.filter(id__in=open_turns).values_list(*RUN_FIELDS, named=True))
    calls = list(Call.objects.filter(run__in=open_turns).values_list(*aggregates.CALL_FIELDS, named=True))
    changed_calls_by_run = _group_rows_by_run(
        call
        for call_ids in batched([call.id for call in calls if call.turn >= open_turns[call.run_id]], 1000)
        for call in Call.objects.filter(id__in=call_ids).values_list(*entries.CALL_FIELDS, named=True)
    )
    indexable_events = Event.objects.filter(
        Q(actor_id__isnull=False) | Q(kind__in=entries.LATE_RESULT_KINDS), run_id__in=open_turns
    )
    events_by_run = _group_rows_by_run(indexable_events.values_list(*entries.EVENT_FIELDS, named=True))
    calls_by_run = _group_rows_by_run(calls)
    index_data = [
        RunIndexData.from_run(run, calls_by_run[run.id], changed_calls_by_run[run.id], events_by_run[run.id])
        for run in runs
    ]
    store_index_data([replace(run_data, from_turn=open_turns[run_data.run_id]) for run_data in index_data])


@transaction.atomic
def store_index_data(index_data: Sequence[RunIndexData]) -> None:
    acquire_index_lock()
    indexed_runs = IndexedRun.objects.in_bulk([run_data.run_id for run_data in index_data])
    index_data = [
        run_data for run_data in index_data if run_data.can_replace_indexed_run(indexed_runs.get(run_data.run_id))
    ]
    reindexed_data = [run_data for run_data in index_data if run_data.run_id in indexed_runs]
    for subject_ids in batched(
        {subject_id for run_data in reindexed_data for _, subject_id, _ in run_data.entries}, 1000
    ):
        IndexEntry.objects.filter(subject_id__in=subject_ids).delete()
    IndexedRun.objects.filter(id__in=[run_data.run_id for run_data in reindexed_data]).delete()
    insert_rows(
        IndexEntry, ("run_id", "subject_id", "terms"), (row for run_data in index_data for row in run_data.entries)
    )
    indexed_run_rows = (
        (run_data.run_id, run_data.seq, run_data.open_turn, dump_json(run_data.contribution)) for run_data in index_data
    )
    insert_rows(IndexedRun, ("id", "seq", "open_turn", "share_json"), indexed_run_rows)
    aggregates.replace_contributions(
        [indexed_runs[run_data.run_id].contribution for run_data in reindexed_data],
        [run_data.contribution for run_data in index_data],
    )


def acquire_index_lock() -> None:
    """Lock the `IndexProgress` row, which blocks other index writers until this transaction ends."""
    IndexProgress.objects.select_for_update().get_or_create(id=1)


def _group_rows_by_run(rows: Iterable[Any]) -> dict[UUID, list[Any]]:
    rows_by_run = defaultdict(list)
    for row in rows:
        rows_by_run[row.run_id].append(row)
    return rows_by_run
