"""Views that list and export runs and calls."""

import json
from typing import Any, get_args
from zlib import crc32

from django.db.models import FETCH_RAISE, Subquery, Sum, Value
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from approvals.db.compiled_queries import CompiledQuery
from approvals.gate.errors import InvalidInputError
from approvals.gate.policy import get_current_policy
from approvals.models import Call, Checkpoint, Role, Run, Site
from approvals.search import attention
from approvals.search.export import ExportFormat, build_download_response
from approvals.search.filters import CallFilters, Filters, InvalidFiltersError, RunFilters
from approvals.views.access import get_request_actor, get_request_person
from approvals.views.history.access import require_history_access
from approvals.views.history.list_page import ListPage, get_raw_filters, increment_uuid

MAX_SUMMARY_CHARACTERS = 140

# The result changes whenever any run changes: either the run is not yet checkpointed, or there is a new checkpoint.
_activity_query = CompiledQuery(
    lambda: Site.objects.values_list(
        "policy_version",
        Subquery(Checkpoint.objects.order_by("-number").values("number")[:1]),
        Subquery(
            Run.objects.filter(checkpointed=False)
            .values(all=Value(1))
            .annotate(version_sum=Sum("version"))
            .values("version_sum")
        ),
    )
)


@require_history_access
def list_runs(request: HttpRequest) -> HttpResponse:
    context = _build_run_list_context(request, _compute_state_checksum(_activity_query()))
    return _render_list_page(request, "history/runs.html", context | {"statuses": Run.Status.values})


@require_history_access
def poll_run_list(request: HttpRequest) -> HttpResponse:
    """Re-render the displayed rows, or respond with 204 if the `activity_version` parameter is current.

    Newer runs are announced but not inserted, which avoids a layout shift during a click.
    """
    if (activity_version := _compute_state_checksum(_activity_query())) == request.GET.get("activity_version"):
        return HttpResponse(status=204)
    context = _build_run_list_context(request, activity_version)
    return render(
        request,
        "history/run_list_updates.html",
        context | {"is_unchanged": context["rows_version"] == request.GET.get("rows_version")},
    )


@require_history_access
def list_calls(request: HttpRequest) -> HttpResponse:
    list_page = ListPage.load_page(
        request, CallFilters, deferred_fields=("result_json", "preview_json", "original_json")
    )
    runs = Run.objects.filter(id__in={call.run_id for call in list_page.rows}).only("title", "model", "submitter_name")
    runs_by_id = runs.fetch_mode(FETCH_RAISE).in_bulk()
    rows = [(call, _summarize_arguments(call.input), runs_by_id[call.run_id]) for call in list_page.rows]
    return _render_list_page(
        request, "history/calls.html", {"list_page": list_page, "rows": rows, "statuses": Call.Status.values}
    )


@require_POST
@require_history_access
def export_filtered_rows(request: HttpRequest, filters_class: type[Filters]) -> StreamingHttpResponse:
    """Stream the rows that match the `filters_class` filters in `request` as a file.

    Requires POST for CSRF protection, because it writes an audit event.
    """
    export_format: Any = request.POST.get("format")
    if export_format not in get_args(ExportFormat):
        raise InvalidInputError({"format": "The export format must be csv or jsonl."})
    try:
        return build_download_response(
            filters_class.parse_query_parameters(get_raw_filters(request)),
            export_format,
            actor=get_request_actor(request),
        )
    except InvalidFiltersError as error:
        raise InvalidInputError(error.problems) from None


def _build_run_list_context(request: HttpRequest, activity_version: str) -> dict[str, Any]:
    list_page = ListPage.load_page(request, RunFilters, deferred_fields=("answer", "memory_json"))
    open_calls = Call.objects.filter(run__in=[run.id for run in list_page.rows if run.turn_open])
    is_question_by_run_id = dict(
        attention.filter_awaiting_calls(get_request_person(request), open_calls).values_list("run_id", "is_question")
    )
    rows_version = _compute_state_checksum(
        [(run.id, run.version) for run in list_page.rows], sorted(is_question_by_run_id), list_page.has_newer
    )
    poll_cursor = increment_uuid(list_page.rows[0].id) if list_page.rows else request.GET.get("before")
    rows = [(run, run.id in is_question_by_run_id, is_question_by_run_id.get(run.id)) for run in list_page.rows]
    return {
        "list_page": list_page,
        "rows": rows,
        "rows_version": rows_version,
        "poll_query": list_page.build_query_string(
            before=poll_cursor, activity_version=activity_version, rows_version=rows_version
        ),
    }


def _render_list_page(request: HttpRequest, template_name: str, context: dict[str, Any]) -> HttpResponse:
    person, agents = get_request_person(request), get_current_policy().agents.values()
    can_see_other_runs = person.has_role(Role.REVIEWER, Role.AUDITOR)
    context["agents"] = [agent.name for agent in agents if can_see_other_runs or agent.is_usable_by(person)]
    return render(request, template_name, context, status=400 if context["list_page"].filter_errors else 200)


def _compute_state_checksum(*state: object) -> str:
    return str(crc32(repr(state).encode()))


def _summarize_arguments(arguments: dict[str, Any]) -> str:
    display_values = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in arguments.values()
    )
    summary = " · ".join(" ".join(value[:MAX_SUMMARY_CHARACTERS].split()) for value in display_values if value)
    return summary if len(summary) < MAX_SUMMARY_CHARACTERS else summary[:MAX_SUMMARY_CHARACTERS] + "…"
