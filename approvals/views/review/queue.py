"""The queue page, which displays the waiting calls and the selected call, and its polling endpoint."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from html import escape
from typing import Any

from django.db.models import Count, TextField
from django.db.models.functions import Cast, Concat, Substr
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.safestring import SafeString

from approvals.gate.policy import get_current_policy
from approvals.models import Call, Role
from approvals.rules.awaiting import is_awaiting_person
from approvals.views.access import require_roles
from approvals.views.display import summaries
from approvals.views.display.status import render_status_badge
from approvals.views.display.text import render_ltr_text
from approvals.views.display.units import render_relative_time
from approvals.views.review.call_context import build_call_context
from approvals.views.review.queue_filter import QueueFilter
from approvals.views.shortcuts import build_no_content_response, compute_state_version, get_visible_call

ROW_FIELDS = ("id", "status", "approvals_json", "demands_json", "tool", "agent_name", "submitter_id", "created_at")
PREFIX_FIELDS = ("input_json", "preview_json", "original_json", "rules_json", "result_json")


def _build_state_columns() -> list[Any]:
    """Return one column that concatenates the fields that can change a rendered row."""
    return [
        Concat(Cast("id", TextField()), "status", "digest", "approvals_json", "demands_json", output_field=TextField())
    ]


def _build_row_columns() -> list[Any]:
    prefix_columns = [Substr(field, 1, summaries.MAX_JSON_CHARACTERS) for field in PREFIX_FIELDS]
    return [*_build_state_columns(), *prefix_columns, *ROW_FIELDS]


@require_roles(Role.REVIEWER, Role.AUDITOR)
def show_queue(request: HttpRequest) -> HttpResponse:
    queue_filter = QueueFilter(request)
    context = build_queue_context(queue_filter)
    rows = context["rows"]
    if first_row := next((row for row in rows if row["is_awaiting"]), None) or next(iter(rows), None):
        context |= build_call_context(get_visible_call(queue_filter.person, first_row["id"]), queue_filter.person)
    return render(request, "review/queue.html", context | {"is_list_first": True})


@require_roles(Role.REVIEWER, Role.AUDITOR)
def poll_queue(request: HttpRequest) -> HttpResponse:
    queue_filter = QueueFilter(request)
    if request.GET.get("version") == _compute_page_version(queue_filter.fetch_page_rows(_build_state_columns)):
        return build_no_content_response()
    return render(request, "review/queue_rows.html", _build_rows_context(queue_filter))


def build_queue_context(queue_filter: QueueFilter) -> dict[str, Any]:
    return _build_rows_context(queue_filter) | {"filters": _build_filter_options(queue_filter)}


def _compute_page_version(rows: Sequence[Sequence[Any]]) -> str:
    return compute_state_version(*(row[0] for row in rows))


def _build_rows_context(queue_filter: QueueFilter) -> dict[str, Any]:
    page_rows = queue_filter.fetch_page_rows(_build_row_columns)
    calls = [Call(**dict(zip(PREFIX_FIELDS + ROW_FIELDS, field_values, strict=True))) for _, *field_values in page_rows]
    has_next_page = sum(call.status == "pending" for call in calls) > queue_filter.page_size
    policy, queue_url, query_string = get_current_policy(), reverse("queue"), queue_filter.query_string
    scripted_agent_names = {agent.name for agent in policy.agents.values() if agent.scripted}
    rows = []
    for call, (row_state, *_) in zip(calls[: -1 if has_next_page else None], page_rows, strict=False):
        is_awaiting = is_awaiting_person(queue_filter.person, call, policy.people)
        row_html = _render_row(
            call,
            compute_state_version(row_state, is_awaiting),
            f"{queue_url}/{call.id}{query_string}",
            policy.people[call.submitter_id].username,
            is_awaiting,
            call.agent_name in scripted_agent_names,
        )
        rows.append({"id": call.id, "is_awaiting": is_awaiting, "html": row_html})
    return {
        "queue_filter": queue_filter,
        "rows": rows,
        "version": _compute_page_version(page_rows),
        "last_call_id": calls[-2].id if has_next_page else "",
    }


def _render_row(
    call: Call, version: str, url: str, submitter_name: str, is_awaiting: bool, is_scripted: bool
) -> SafeString:
    """Render `call` as a list item that links to `url`. Avoids a template, which is five times slower for a page."""
    badges_html = f"{render_status_badge(call.status)}" if call.status == "unknown" else ""
    if call.status == "pending" and call.approvals:
        badges_html += (
            f'<span class="badge info">{len(call.approvals)} of {_get_max_required_approvals(call.demands_json)}</span>'
        )
    origin_html = (
        f"{render_ltr_text(call.agent_name)}{' (scripted)' * is_scripted} · "
        f"{render_ltr_text(submitter_name)}{' · for others' * (not is_awaiting)}"
    )
    tool_html, is_selectable = escape(call.tool), is_awaiting and call.status == "pending"
    checkbox_html = (
        f'<input type="checkbox" form="batch-selection" name="call" value="{call.id}" '
        f'aria-label="Select this {tool_html} call">'
    )
    selector_html = (
        f'<label class="row-selector">{checkbox_html}</label>'
        if is_selectable
        else '<span class="row-selector"></span>'
    )
    return SafeString(
        f'<li id="row-{call.id}" data-version="{version}" data-status="{call.status}" data-tool="{tool_html}">'
        f'{selector_html}<a href="{escape(url)}">'
        f'<span class="row-header"><b>{tool_html}</b> {badges_html} {render_relative_time(call.created_at)}</span> '
        f'<span class="inline-summary">{summaries.summarize_call(call)}</span> '
        f'<span class="call-origin">{origin_html}</span></a></li>'
    )


@lru_cache(maxsize=100)
def _get_max_required_approvals(requirements_json: str) -> int:
    return max((requirement["approvals"] for requirement in Call(demands_json=requirements_json).demands), default=1)


def _build_filter_options(queue_filter: QueueFilter) -> list[dict[str, Any]]:
    """Return each filter's options with call counts: the values in the queue and those selected in `queue_filter`."""
    people = get_current_policy().people
    option_counts_by_filter: dict[str, Counter[str]] = {"tool": Counter(), "agent": Counter(), "submitter": Counter()}
    listed_calls = Call.objects.filter_in_queue().filter_listed_for(queue_filter.person)
    grouped_counts = listed_calls.values_list("tool", "agent_name", "submitter_id").annotate(count=Count("*"))
    for tool, agent_name, submitter_id, call_count in grouped_counts:
        for filter_name, option in zip(
            option_counts_by_filter, (tool, agent_name, people[submitter_id].username), strict=True
        ):
            option_counts_by_filter[filter_name][option] += call_count
    for filter_name in option_counts_by_filter.keys() & queue_filter.values.keys():
        option_counts_by_filter[filter_name][queue_filter.values[filter_name]] += 0
    return [
        {
            "name": filter_name,
            "options": sorted(option_counts.items()),
            "selected_option": queue_filter.values.get(filter_name),
        }
        for filter_name, option_counts in option_counts_by_filter.items()
    ]
