"""Adds the audience of calls and runs, replayed from their events, and regroups the daily statistics by it.

No sealed column changes.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from typing import Any

from django.db import migrations, models

from approvals.models.audience import build_audience, merge_audiences

ROWS_PER_BATCH = 2000
ALL_OWNERS = 0


def iterate_run_batches(apps: Any) -> Iterator[dict[Any, str]]:
    """Yield `{run id: audience}` for all runs. Batches bound both the memory and the transaction's idle time."""
    runs = apps.get_model("approvals", "Run").objects.order_by("id").values_list("id", "audience")
    batch = dict(runs[:ROWS_PER_BATCH])
    while batch:
        yield batch
        batch = dict(runs.filter(id__gt=max(batch))[:ROWS_PER_BATCH])


def parse_audience(data_json: str) -> str:
    try:
        # Rule 0 is the default requirement, which a group's requirement overrides.
        requirements = json.loads(data_json)["demands"]
        return build_audience([requirement["group"] for requirement in requirements if requirement["rule"]] or [""])
    except ValueError, TypeError, KeyError, RecursionError:
        return ""  # The event is damaged, which `audit verify` reports.


def store_audiences(model: Any, audiences_by_id: dict[Any, str]) -> None:
    ids_by_audience = defaultdict(list)
    for row_id, audience in audiences_by_id.items():
        ids_by_audience[audience].append(row_id)
    for audience, row_ids in ids_by_audience.items():
        for id_batch in batched(row_ids, ROWS_PER_BATCH):
            model.objects.filter(id__in=id_batch).update(audience=audience)


def replay_audiences(apps: Any, editor: Any) -> None:
    # A call's row is not enough: an edit that a rule denies clears its requirements.
    events = apps.get_model("approvals", "Event").objects.filter(kind__in=["call.parked", "call.ruled", "call.unknown"])
    for run_batch in iterate_run_batches(apps):
        required_audiences, call_audiences, queued_call_ids = {}, {}, defaultdict(set)
        batch_events = events.filter(run_id__range=(min(run_batch), max(run_batch))).order_by("run_id", "seq")
        for run_id, call_id, kind, data_json in batch_events.values_list("run_id", "call_id", "kind", "data_json"):
            if kind != "call.unknown":
                required_audiences[call_id] = parse_audience(data_json)
            if kind != "call.ruled" or call_id in call_audiences:
                call_audiences[call_id] = required_audiences.get(call_id, build_audience([""]))
                queued_call_ids[run_id].add(call_id)
        store_audiences(apps.get_model("approvals", "Call"), call_audiences)
        store_audiences(
            apps.get_model("approvals", "Run"),
            {
                run_id: merge_audiences(call_audiences[call_id] for call_id in call_ids)
                for run_id, call_ids in queued_call_ids.items()
            },
        )
    # A quarantine makes calls unknown without an event.
    quarantined_calls = apps.get_model("approvals", "Call").objects.filter(status="unknown", audience="")
    quarantined_runs = apps.get_model("approvals", "Run").objects.filter(id__in=quarantined_calls.values("run_id"))
    for rows in (quarantined_runs, quarantined_calls):
        rows.update(audience=build_audience([""]))


def regroup_statistics(apps: Any, editor: Any) -> None:
    """Replace `reviewed` with the audience in each run's contribution, and sum the contributions again."""
    indexed_runs = apps.get_model("approvals", "IndexedRun").objects
    upsert_sql = """
        INSERT INTO approvals_dailystatistic AS stored (owner, day, audience, name, key, count, cost_micros, unpriced)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT (owner, day, audience, name, key) DO UPDATE SET
            count = stored.count + excluded.count,
            cost_micros = stored.cost_micros + excluded.cost_micros,
            unpriced = stored.unpriced + excluded.unpriced"""
    for run_batch in iterate_run_batches(apps):
        sums: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0, 0])
        batch_rows = indexed_runs.filter(id__range=(min(run_batch), max(run_batch)))
        updated_rows = list(batch_rows)
        for indexed_run in updated_rows:
            submitter_id, _, statistic_rows = json.loads(indexed_run.share_json)
            audience = run_batch.get(indexed_run.id, "")
            indexed_run.share_json = json.dumps([submitter_id, audience, statistic_rows], separators=(",", ":"))
            for day, name, key, *amounts in statistic_rows:
                for owner_id in (submitter_id, ALL_OWNERS):
                    totals = sums[owner_id, day, audience, name, key]
                    totals[:] = map(sum, zip(totals, amounts, strict=True))
        batch_rows.delete()
        indexed_runs.bulk_create(updated_rows)
        with editor.connection.cursor() as cursor:
            cursor.executemany(upsert_sql, [(*key, *totals) for key, totals in sums.items()])


class Migration(migrations.Migration):
    dependencies = [("approvals", "0010_rate_limits_and_clock")]

    operations = [
        migrations.RemoveIndex("call", "call_in_queue"),
        migrations.AddField("call", "audience", models.TextField(default="")),
        migrations.AddField("run", "audience", models.TextField(default="")),
        # A composite primary key cannot be altered.
        migrations.DeleteModel("DailyStatistic"),
        # `pg_restore --clean` of an older backup leaves the new table behind.
        migrations.RunSQL("DROP TABLE IF EXISTS approvals_dailystatistic", migrations.RunSQL.noop),
        migrations.CreateModel(
            "DailyStatistic",
            [
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "owner",
                        "day",
                        "audience",
                        "name",
                        "key",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("owner", models.BigIntegerField()),
                ("day", models.DateField()),
                ("audience", models.TextField()),
                ("name", models.CharField(max_length=20)),
                ("key", models.CharField(max_length=200)),
                ("count", models.BigIntegerField()),
                ("cost_micros", models.BigIntegerField()),
                ("unpriced", models.BigIntegerField()),
            ],
        ),
        migrations.RunPython(replay_audiences),
        migrations.RunPython(regroup_statistics),
        migrations.AddIndex(
            "call",
            models.Index(
                fields=["tool", "agent_name", "submitter", "audience", "status"],
                condition=models.Q(is_question=False, status__in=["pending", "unknown"]),
                name="call_in_queue",
            ),
        ),
        migrations.AddIndex(
            "run", models.Index(fields=["audience"], condition=models.Q(audience__gt=""), name="run_by_audience")
        ),
        # Without statistics, the first lists would be planned as if no run had an audience.
        migrations.RunSQL(["ANALYZE approvals_run", "ANALYZE approvals_call"]),
    ]
