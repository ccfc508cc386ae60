"""Conditional write of a run with its calls and events: it applies only if the run and policy versions match."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import orjson
from django.db import DataError, IntegrityError, models, transaction

from approvals.db.compiled_queries import execute_prepared_statement, list_column_names
from approvals.db.connections import acquire_connection
from approvals.db.request_batcher import RequestBatcher
from approvals.models.call import Call
from approvals.models.event import Event
from approvals.models.notifications import Notice
from approvals.models.run import Run
from approvals.models.site import Site

RUN_COLUMNS, CALL_COLUMNS, EVENT_COLUMNS = list_column_names(Run), list_column_names(Call), list_column_names(Event)
NOTICE_COLUMNS = list_column_names(Notice)[1:]


class VersionConflictError(Exception):
    """Raised when data that a write depends on has changed since it was read. Nothing was written."""


@dataclass
class RunWrite:
    """The rows of one commit. Applies only if the stored run has `run.version - 1` and `policy_version` is current."""

    run: Run
    calls: Sequence[Call]
    events: Sequence[Event]
    policy_version: int
    notices: Sequence[Notice] = ()


def commit_run_write(run_write: RunWrite, extra_writes: Sequence[Callable[[], object]] = ()) -> None:
    """Durably commit `run_write` and `extra_writes` in one transaction. Any of them may raise VersionConflictError."""
    if not extra_writes:
        write_error = _write_batcher(run_write)
    else:
        with acquire_connection(), transaction.atomic():
            [write_error] = _write_batch([run_write])
            for extra_write in () if write_error else extra_writes:
                extra_write()
    if write_error:
        raise write_error


def _write_batch(run_writes: Sequence[RunWrite]) -> list[Exception | None]:
    try:
        with acquire_connection() as connection:
            if connection.vendor == "postgresql" and not connection.in_atomic_block:
                success_flags = _write_in_one_statement(connection, run_writes)
            else:
                with transaction.atomic():
                    write_function = _write_in_one_statement if connection.vendor == "postgresql" else _write_with_orm
                    success_flags = write_function(connection, run_writes)
    except (IntegrityError, DataError) as error:
        if len(run_writes) > 1:
            return [write_error for run_write in run_writes for write_error in _write_batch([run_write])]
        # A new run can conflict only with a run that has the same `idempotency_key`.
        return [
            VersionConflictError() if run_writes[0].run.version == 1 and run_writes[0].run.idempotency_key else error
        ]
    return [None if is_written else VersionConflictError() for is_written in success_flags]


_write_batcher = RequestBatcher(_write_batch)


def _write_with_orm(connection: Any, run_writes: Sequence[RunWrite]) -> list[bool]:
    policy_version = Site.objects.values_list("policy_version", flat=True).get()
    success_flags = [
        run_write.policy_version == policy_version and _write_run_row(run_write.run) for run_write in run_writes
    ]
    successful_writes = [
        run_write for run_write, is_written in zip(run_writes, success_flags, strict=True) if is_written
    ]
    calls = [call for run_write in successful_writes for call in run_write.calls]
    Call.objects.bulk_create(calls, update_conflicts=True, unique_fields=["id"], update_fields=CALL_COLUMNS[1:])
    Event.objects.bulk_create(event for run_write in successful_writes for event in run_write.events)
    Notice.objects.bulk_create(notice for run_write in successful_writes for notice in run_write.notices)
    return success_flags


def _write_run_row(run: Run) -> bool:
    if run.version == 1:
        return bool(Run.objects.bulk_create([run]))
    return bool(
        Run.objects.filter(id=run.id, version=run.version - 1).update(**_get_column_values(run, RUN_COLUMNS[1:]))
    )


def _write_in_one_statement(connection: Any, run_writes: Sequence[RunWrite]) -> list[bool]:
    """Write `run_writes` like `_write_with_orm`, in one round trip, so that no lock is held while Python runs."""
    policy_version = run_writes[-1].policy_version
    # One write per run, sorted by id, so that two statements cannot deadlock.
    writes_by_run_id = {
        run_write.run.id: run_write for run_write in run_writes if run_write.policy_version == policy_version
    }
    run_rows = [_get_column_values(writes_by_run_id[run_id].run, RUN_COLUMNS) for run_id in sorted(writes_by_run_id)]
    call_rows = [
        _get_column_values(call, CALL_COLUMNS) for run_write in writes_by_run_id.values() for call in run_write.calls
    ]
    event_rows = [
        _get_column_values(event, EVENT_COLUMNS)
        for run_write in writes_by_run_id.values()
        for event in run_write.events
    ]
    notice_rows = [
        _get_column_values(notice, NOTICE_COLUMNS)
        for run_write in writes_by_run_id.values()
        for notice in run_write.notices
    ]
    runs_json, *other_rows_json = (
        orjson.dumps(rows).decode() for rows in (run_rows, call_rows, event_rows, *filter(None, [notice_rows]))
    )
    rows = execute_prepared_statement(
        connection, _build_write_statement(bool(notice_rows)), [runs_json, policy_version, *other_rows_json]
    )
    written_run_ids = {run_id for [run_id] in rows}
    return [
        run_write.run.id in written_run_ids and writes_by_run_id[run_write.run.id] is run_write
        for run_write in run_writes
    ]


@cache
def _build_write_statement(has_notices: bool) -> str:
    def build_upsert_clause(column_names: list[str]) -> str:
        return "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
            f'"{name}" = excluded."{name}"' for name in column_names[1:]
        )

    notices_clause = f""", notices AS (
            INSERT INTO approvals_notice ({", ".join(NOTICE_COLUMNS)}) SELECT {", ".join(NOTICE_COLUMNS)}
            FROM json_populate_recordset(NULL::approvals_notice, %s::json) WHERE run_id IN (SELECT id FROM written))"""
    return f"""
        WITH written AS (
            INSERT INTO approvals_run AS stored
            SELECT * FROM json_populate_recordset(NULL::approvals_run, %s::json) AS incoming
            WHERE (SELECT policy_version FROM approvals_site) = %s::bigint
                AND coalesce((SELECT version FROM approvals_run WHERE id = incoming.id), 0) = incoming.version - 1
            {build_upsert_clause(RUN_COLUMNS)} WHERE stored.version = excluded.version - 1
            RETURNING id),
        calls AS (
            INSERT INTO approvals_call SELECT * FROM json_populate_recordset(NULL::approvals_call, %s::json)
            WHERE run_id IN (SELECT id FROM written)
            {build_upsert_clause(CALL_COLUMNS)}),
        events AS (
            INSERT INTO approvals_event SELECT * FROM json_populate_recordset(NULL::approvals_event, %s::json)
            WHERE run_id IN (SELECT id FROM written))
        {notices_clause if has_notices else ""}
        SELECT id FROM written"""


def _get_column_values(instance: models.Model, column_names: list[str]) -> dict[str, Any]:
    instance_attributes = instance.__dict__
    return {column_name: instance_attributes[column_name] for column_name in column_names}
