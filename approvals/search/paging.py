"""Keyset pagination by id. Its cost is independent of the offset, and inserts never skip or repeat a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import FETCH_RAISE, QuerySet
from django.db.models.expressions import Combinable
from django.db.models.functions import Coalesce

IDS_PER_QUERY = 20_000
ROWS_PER_BATCH = 1000
BYTES_PER_BATCH = 4 * 2**20
# The number of rows that the probe scans, and the number of matches in them that justifies an ordered scan.
PROBE_ROW_COUNT = 2500
MIN_PROBE_MATCH_COUNT = 8


@dataclass(frozen=True)
class ResultSet:
    rows: QuerySet[Any]
    # All rows in the date range. Set only if `rows` uses the search index.
    candidate_rows: QuerySet[Any] | None = None
    # True if all rows wait for a person. They are few and recent, so the planner must not scan from the oldest row.
    has_only_recent_rows: bool = False
    # True if an index other than the primary key yields all rows, and they are few enough to sort.
    has_few_rows: bool = False

    def get_page(
        self, cursor: UUID | None, page_size: int, *, newest_first: bool, deferred_fields: tuple[str, ...] = ()
    ) -> list[Any]:
        """Return up to `page_size` rows after `cursor`. Accessing one of their `deferred_fields` raises an
        exception.
        """
        rows = _apply_cursor(self.rows, cursor, newest_first)
        row_ids = rows.values_list("id", flat=True)
        if self.has_few_rows or (self.has_only_recent_rows and not newest_first):
            page_ids = _select_ids_by_sorting(row_ids, page_size, newest_first)
        elif self.candidate_rows is not None:
            page_ids = _select_ids_with_probe(
                row_ids, _apply_cursor(self.candidate_rows, cursor, newest_first), page_size, newest_first
            )
        else:
            return list(rows.defer(*deferred_fields).fetch_mode(FETCH_RAISE)[:page_size])
        rows = _apply_cursor(self.rows.model.objects.filter(id__in=page_ids), None, newest_first)
        return list(rows.defer(*deferred_fields).fetch_mode(FETCH_RAISE))

    def iterate_row_batches(self, size_expression: Combinable) -> Iterator[QuerySet[Any]]:
        """Yield all rows in batches, oldest first. `size_expression` computes a row's size in bytes.

        No transaction stays open between batches, as the consumer may be slow.
        """
        cursor = None
        while row_sizes := list(
            _apply_cursor(self.rows, cursor, False).values_list("id", size_expression)[:IDS_PER_QUERY]
        ):
            for batch_ids in _batch_ids_by_size(row_sizes):
                if self.candidate_rows is None:
                    yield self.rows.filter(id__range=(batch_ids[0], batch_ids[-1])).order_by("id")
                else:
                    yield self.rows.model.objects.filter(id__in=batch_ids).order_by("id")
            if len(row_sizes) < IDS_PER_QUERY:
                return
            cursor = row_sizes[-1][0]


def _batch_ids_by_size(row_sizes: list[tuple[UUID, int]]) -> Iterator[list[UUID]]:
    batch_ids, total_bytes = [], 0
    for row_id, row_bytes in row_sizes:
        batch_ids.append(row_id)
        if (total_bytes := total_bytes + row_bytes) >= BYTES_PER_BATCH or len(batch_ids) == ROWS_PER_BATCH:
            yield batch_ids
            batch_ids, total_bytes = [], 0
    if batch_ids:
        yield batch_ids


def _apply_cursor(rows: QuerySet[Any], cursor: UUID | None, newest_first: bool) -> QuerySet[Any]:
    if cursor:
        rows = rows.filter(id__lt=cursor) if newest_first else rows.filter(id__gt=cursor)
    return rows.order_by("-id" if newest_first else "id")


def _select_ids_with_probe(
    ids: QuerySet[Any, UUID], candidate_rows: QuerySet[Any], page_size: int, newest_first: bool
) -> list[UUID]:
    """Return the first `page_size` of `ids`, by an ordered scan if matches are frequent, otherwise by sorting them.

    The planner assumes that terms and filters are independent, so it would scan a million rows for two that never
    occur together. Probing `PROBE_ROW_COUNT` of the `candidate_rows` measures the actual frequency.
    """
    boundary_ids = list(candidate_rows.values_list("id", flat=True)[PROBE_ROW_COUNT : PROBE_ROW_COUNT + 1])
    if not boundary_ids:
        return list(ids[:page_size])
    probe_matches = list(ids.filter(**{"id__gt" if newest_first else "id__lt": boundary_ids[0]})[:page_size])
    if len(probe_matches) == page_size:
        return probe_matches
    if len(probe_matches) >= MIN_PROBE_MATCH_COUNT:
        return list(ids[:page_size])
    return _select_ids_by_sorting(ids, page_size, newest_first)


def _select_ids_by_sorting(ids: QuerySet[Any, UUID], page_size: int, newest_first: bool) -> list[UUID]:
    unindexed_id = Coalesce("id", "id")
    return list(ids.order_by(unindexed_id.desc() if newest_first else unindexed_id)[:page_size])
