"""API endpoints that list, export and aggregate runs and calls."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal
from uuid import UUID

from django.http import HttpResponse, StreamingHttpResponse
from ninja import Field, Query, Router, Schema
from pydantic import BaseModel

from approvals.api import runs
from approvals.api.auth import ApiRequest, get_request_person
from approvals.api.serializers import CallOut, Json, RunOut, build_json_response, serialize_call, serialize_run
from approvals.db.compiled_queries import CompiledQuery, build_instance_from_row, list_column_names
from approvals.gate.errors import InvalidInputError
from approvals.models import Call
from approvals.models.audience import Viewer
from approvals.models.call import OPEN_STATUSES
from approvals.search import export, overview
from approvals.search.filters import CallFilters, Filters, RunFilters

router = Router(tags=["lists"])


class PaginationParameters(BaseModel):
    order: Literal["oldest", "newest"] = "oldest"
    cursor: UUID | None = None
    limit: int = Field(50, ge=1, le=500)


class ExportParameters(BaseModel):
    format: export.ExportFormat = "csv"


class CallsQuery(PaginationParameters, CallFilters): ...


class RunsQuery(PaginationParameters, RunFilters): ...


class CallsExport(ExportParameters, CallFilters): ...


class RunsExport(ExportParameters, RunFilters): ...


class CallsOut(Schema):
    items: list[CallOut]
    cursor: UUID | None


class RunsOut(Schema):
    items: list[RunOut]
    cursor: UUID | None


@router.get("/calls", response=CallsOut)
def list_calls(request: ApiRequest, query: Query[CallsQuery]) -> HttpResponse:
    """List calls, oldest first by default. `cursor` selects the next page, and is null on the last page."""
    _validate_query_parameters(request, query)
    if request.GET.keys() <= {"status", "limit"} and query.status in OPEN_STATUSES:
        rows = _compile_oldest_calls_query(Viewer.from_person(get_request_person(request)), query.status, query.limit)()
        return _build_page_response([build_instance_from_row(Call, row) for row in rows], query.limit, serialize_call)
    return _build_list_response(request, query, serialize_call)


# All methods of one path must be on the same router, and `runs.router` has POST /runs.
@runs.router.get("/runs", response=RunsOut)
def list_runs(request: ApiRequest, query: Query[RunsQuery]) -> HttpResponse:
    """List runs, oldest first by default. `cursor` selects the next page, and is null on the last page."""
    _validate_query_parameters(request, query)
    return _build_list_response(request, query, serialize_run)


@router.get("/calls/export")
def export_calls(request: ApiRequest, query: Query[CallsExport]) -> StreamingHttpResponse:
    """Stream the calls that match the filters, in `format`. The export is recorded in the audit trail."""
    _validate_query_parameters(request, query)
    return export.build_download_response(query, query.format, actor=request.auth)


@router.get("/runs/export")
def export_runs(request: ApiRequest, query: Query[RunsExport]) -> StreamingHttpResponse:
    """Stream the runs that match the filters, in `format`. The export is recorded in the audit trail."""
    _validate_query_parameters(request, query)
    return export.build_download_response(query, query.format, actor=request.auth)


@router.get("/overview")
def get_overview(request: ApiRequest, days: int = Query(30, ge=1, le=overview.MAX_DAYS)) -> HttpResponse:  # type: ignore[type-arg]
    """Return call counts and run costs for the last `days` UTC days. `cost` excludes the `unpriced` runs."""
    period_overview = overview.compute_overview(get_request_person(request), days)
    call_counts = {
        dimension: {
            dimension_value: total.count
            for dimension_value, total in period_overview.totals_by_dimension[dimension].items()
        }
        for dimension in ("status", "decider", "waited", "rejected")
    }
    run_totals = {dimension: period_overview.totals_by_dimension[dimension] for dimension in ("agent", "submitter")}
    run_totals["day"] = {day.isoformat(): total for day, total in sorted(period_overview.runs_by_day.items())}
    run_costs = {
        dimension: {dimension_value: _serialize_total(total) for dimension_value, total in totals.items()}
        for dimension, totals in run_totals.items()
    }
    return build_json_response(
        {"since": period_overview.since, "until": period_overview.until, "calls": call_counts, "runs": run_costs}
    )


def _serialize_total(total: overview.StatisticTotal) -> Json:
    return {"count": total.count, "cost": export.format_dollars(total.known_cost_micros), "unpriced": total.unpriced}


@lru_cache(maxsize=200)
def _compile_oldest_calls_query(viewer: Viewer, status: Call.Status, limit: int) -> CompiledQuery:
    """Return the query for the oldest `limit + 1` calls with `status` that are visible to `viewer`.

    Cached, because API clients poll it.
    """
    calls = CallFilters.parse_query_parameters({"status": status}).build_result_set(viewer.person).rows
    return CompiledQuery(lambda: calls.order_by("id").values_list(*list_column_names(Call))[: limit + 1])


def _build_list_response(
    request: ApiRequest, query: CallsQuery | RunsQuery, serialize_item: Callable[[Any], Json]
) -> HttpResponse:
    rows = query.build_result_set(get_request_person(request)).get_page(
        query.cursor, query.limit + 1, newest_first=query.order == "newest"
    )
    return _build_page_response(rows, query.limit, serialize_item)


def _build_page_response(rows: Sequence[Any], limit: int, serialize_item: Callable[[Any], Json]) -> HttpResponse:
    cursor = rows[limit - 1].id if len(rows) > limit else None
    return build_json_response({"items": [serialize_item(row) for row in rows[:limit]], "cursor": cursor})


def _validate_query_parameters(request: ApiRequest, query: Filters) -> None:
    """Raise `InvalidInputError` if a parameter of `request` is repeated or is not a field of `query`.

    Ignoring such a filter would return extra rows.
    """
    problems = {
        name: f"The query parameter must occur once, but has {len(values)} values."
        for name, values in request.GET.lists()
        if len(values) > 1
    }
    problems |= dict.fromkeys(
        request.GET.keys() - type(query).model_fields.keys(), f"There is no such filter for {query.name}."
    )
    if problems:
        raise InvalidInputError(problems)
