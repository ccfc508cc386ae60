"""Queries that read a run, its newest turn's calls and its events. `versioned_write` writes them."""

from collections import namedtuple
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import models
from django.db.models import F, FilteredRelation, Q, Subquery

from approvals.db.compiled_queries import CompiledQuery, QueryParameter, build_instance_from_row
from approvals.db.versioned_write import CALL_COLUMNS, EVENT_COLUMNS, RUN_COLUMNS
from approvals.models.call import Call
from approvals.models.event import Event
from approvals.models.run import Run
from approvals.models.site import Site

EventRow = namedtuple("EventRow", EVENT_COLUMNS)  # type: ignore[misc]
ID_PARAMETER = QueryParameter("id", models.UUIDField())


def _build_run_state_queryset(run_id: object) -> models.QuerySet[Run, Any]:
    newest_calls = FilteredRelation("calls", condition=Q(calls__turn=F("turn")))
    return (
        Run.objects.filter(id=run_id)  # type: ignore[misc]
        .annotate(newest=newest_calls, policy_version=Subquery(Site.objects.values("policy_version")))
        .values_list("policy_version", *RUN_COLUMNS, *(f"newest__{column}" for column in CALL_COLUMNS))
    )


_state_by_run_id_query = CompiledQuery(lambda: _build_run_state_queryset(ID_PARAMETER))
_state_by_call_id_query = CompiledQuery(
    lambda: _build_run_state_queryset(Subquery(Call.objects.filter(id=ID_PARAMETER).values("run_id")[:1]))
)
_event_range_query = CompiledQuery(
    lambda: (
        Event.objects.filter(run_id=ID_PARAMETER, seq__gt=QueryParameter("after", models.IntegerField()))
        .filter(seq__lte=QueryParameter("until", models.IntegerField()))
        .order_by("seq")
        .values_list(*EVENT_COLUMNS)
    )
)


def read_run_state(run_id: UUID | None, call_id: UUID | None = None) -> tuple[Run, list[Call], int] | None:
    """Return the run `run_id` or the run of `call_id`, its newest turn's calls and the policy version.

    All three come from one snapshot. Return None if the run does not exist.
    """
    if not (rows := _state_by_run_id_query(id=run_id) if run_id else _state_by_call_id_query(id=call_id)):
        return None
    call_offset = 1 + len(RUN_COLUMNS)
    calls = [build_instance_from_row(Call, row[call_offset:]) for row in rows if row[call_offset]]
    return build_instance_from_row(Run, rows[0][1:call_offset]), sorted(calls, key=attrgetter("position")), rows[0][0]


def read_events(run_id: UUID, after_seq: int, until_seq: int) -> list[Any]:
    """Return the events of `run_id` with `after_seq < seq <= until_seq`.

    They are named tuples, which cost a tenth as much to build as model instances.
    """
    return list(map(EventRow._make, _event_range_query(id=run_id, after=after_seq, until=until_seq)))
