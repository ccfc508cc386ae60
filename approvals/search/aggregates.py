"""Daily statistics for the overview. Each one counts the rows that one list filter matches."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from itertools import batched
from typing import Any

from django.db import connection

from approvals.models.index import ALL_OWNERS
from approvals.search.time_ids import extract_id_date

RUN_FIELDS = ("id", "submitter_id", "submitter_name", "agent_name", "audience", "cost_micros")
CALL_FIELDS = ("id", "run_id", "turn", "tool", "status", "decider", "parked_at", "decided_at")
# The inclusive upper bound of each bucket.
WAIT_BUCKETS = {
    "minute": timedelta(minutes=1),
    "10_minutes": timedelta(minutes=10),
    "hour": timedelta(hours=1),
    "8_hours": timedelta(hours=8),
    "day": timedelta(days=1),
    "longer": timedelta.max,
}
UPSERT_SQL = """
    INSERT INTO approvals_dailystatistic AS stored (owner, audience, day, name, key, count, cost_micros, unpriced)
    VALUES {} ON CONFLICT (owner, day, audience, name, key) DO UPDATE SET
        count = stored.count + excluded.count,
        cost_micros = stored.cost_micros + excluded.cost_micros,
        unpriced = stored.unpriced + excluded.unpriced"""
ROWS_PER_STATEMENT = 500

# [submitter's id, audience, rows of [day, name, key, count, cost_micros, unpriced]]
RunContribution = list[Any]


def get_wait_bucket(call: Any) -> str:
    """Return the `WAIT_BUCKETS` key for the time that `call` waited for a decision, or "" if no person decided."""
    if call.decider != "person" or not (call.parked_at and call.decided_at):
        return ""
    return next(bucket for bucket, max_wait in WAIT_BUCKETS.items() if call.decided_at - call.parked_at <= max_wait)


def compute_run_contribution(run: Any, calls: Iterable[Any]) -> RunContribution:
    """Return the amounts that `run` and all of its `calls` add to the daily statistics."""
    call_counts: Counter[tuple[str, str, str]] = Counter()
    for call in calls:
        day = extract_id_date(call.id).isoformat()
        call_counts[day, "status", call.status] += 1
        if call.decider:
            call_counts[day, "decider", call.decider] += 1
        if bucket := get_wait_bucket(call):
            call_counts[day, "waited", bucket] += 1
        if call.status == "rejected":
            call_counts[day, "rejected", call.tool] += 1
    day, run_totals = extract_id_date(run.id).isoformat(), [1, run.cost_micros or 0, int(run.cost_micros is None)]
    run_rows = [[day, "agent", run.agent_name, *run_totals], [day, "submitter", run.submitter_name, *run_totals]]
    return [
        run.submitter_id,
        run.audience,
        run_rows + [[*statistic_key, count, 0, 0] for statistic_key, count in call_counts.items()],
    ]


def replace_contributions(
    old_contributions: Iterable[RunContribution], new_contributions: Iterable[RunContribution]
) -> None:
    deltas: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0, 0])
    for sign, contributions in ((-1, old_contributions), (1, new_contributions)):
        for submitter_id, audience, statistic_rows in contributions:
            for day, dimension, key, count, cost_micros, unpriced_count in statistic_rows:
                for owner_id in (submitter_id, ALL_OWNERS):
                    delta_sums = deltas[owner_id, audience, day, dimension, key]
                    delta_sums[:] = (
                        delta_sums[0] + sign * count,
                        delta_sums[1] + sign * cost_micros,
                        delta_sums[2] + sign * unpriced_count,
                    )
    delta_rows = [(*key, *delta_sums) for key, delta_sums in deltas.items() if any(delta_sums)]
    with connection.cursor() as cursor:
        for row_batch in batched(delta_rows, ROWS_PER_STATEMENT):
            placeholders = ", ".join(["(%s, %s, %s, %s, %s, %s, %s, %s)"] * len(row_batch))
            cursor.execute(UPSERT_SQL.format(placeholders), [value for row in row_batch for value in row])
