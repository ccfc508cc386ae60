"""The batch review page, which decides many calls with one confirmation."""

from collections import Counter, defaultdict
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from approvals.actions.runs.decisions import Decision, apply_decision_batch
from approvals.actions.validation import MAX_COMMENT_CHARACTERS, validate_text
from approvals.gate.errors import ActionError, InvalidInputError
from approvals.gate.policy import get_current_policy
from approvals.models import Call, Role, Run
from approvals.search.attention import filter_awaiting_calls
from approvals.views.access import get_request_actor, require_roles
from approvals.views.display import summaries
from approvals.views.duplicates import count_duplicate_calls
from approvals.views.middleware import is_htmx_request
from approvals.views.review.batch_table import BatchTable
from approvals.views.review.call_presenter import CallPresenter
from approvals.views.review.queue_filter import QueueFilter
from approvals.views.shortcuts import build_redirect_response

MAX_BATCH_CALLS = 500
MAX_BATCH_CHARACTERS = 10_000_000
MAX_LISTED_RUNS = 3


@require_roles(Role.REVIEWER)
def review_batch(request: HttpRequest) -> HttpResponse:
    queue_filter = QueueFilter(request)
    if request.method == "POST":
        return _submit_batch(request, queue_filter)
    selected_ids = {_parse_call_id(raw_id) for raw_id in request.GET.getlist("call")[:MAX_BATCH_CALLS]}
    calls, has_more = _load_batch_calls(queue_filter, selected_ids)
    calls_by_tool, duplicate_counts = defaultdict(list), count_duplicate_calls(calls)
    for call in calls:
        calls_by_tool[call.tool].append(call)
    run_ids = list(dict.fromkeys(call.run_id for call in calls))
    policy = get_current_policy()
    representative_calls = {call.demands_json: call for call in calls}.values()
    requirements_by_rule = {
        requirement["rule"]: requirement
        for call in representative_calls
        for requirement in CallPresenter(call, queue_filter.person, policy).requirements
    }
    context = {
        "queue_filter": queue_filter,
        "tables": [BatchTable(tool, tool_calls, duplicate_counts) for tool, tool_calls in calls_by_tool.items()],
        "call_count": len(calls),
        "has_more": has_more,
        "excluded_count": 0 if has_more else max(0, len(selected_ids) - len(calls)),
        "runs": Run.objects.filter(id__in=run_ids[:MAX_LISTED_RUNS]).order_by("id"),
        "omitted_run_count": len(run_ids[MAX_LISTED_RUNS:]),
        "requirements": [requirement for requirement in requirements_by_rule.values() if requirement["rule"]],
    }
    return render(request, "review/batch.html", context)


def _load_batch_calls(queue_filter: QueueFilter, selected_ids: set[UUID]) -> tuple[list[Call], bool]:
    """Return the pending calls that await `queue_filter.person`, and whether more exist than fit in one batch.

    A nonempty `selected_ids` restricts the result to those ids.
    """
    queryset, character_count = queue_filter.filter_calls("pending"), 0
    if selected_ids:
        queryset = queryset.filter(id__in=selected_ids)
    calls: list[Call] = []
    for call in filter_awaiting_calls(queue_filter.person, queryset)[: MAX_BATCH_CALLS + 1].iterator(100):
        if len(calls) == MAX_BATCH_CALLS or character_count > MAX_BATCH_CHARACTERS:
            return calls, True
        if not call.is_damaged:
            calls.append(call)
            character_count += len(call.input_json) + len(call.preview_json)
    return calls, False


def _submit_batch(request: HttpRequest, queue_filter: QueueFilter) -> HttpResponse:
    comment = validate_text("comment", request.POST.get("comment", ""), MAX_COMMENT_CHARACTERS)
    rejected_ids, decisions = set(request.POST.getlist("drop")), []
    for id_and_digest in request.POST.getlist("call_digest"):
        call_id, _, digest = id_and_digest.partition(":")
        is_rejected = call_id in rejected_ids
        call_comment = comment if is_rejected else ""
        decisions.append(
            Decision(_parse_call_id(call_id), "reject" if is_rejected else "approve", digest, call_comment)
        )
    outcomes = apply_decision_batch(decisions, actor=get_request_actor(request))
    status_counts = Counter(outcome.status for outcome in outcomes.values() if isinstance(outcome, Call))
    summary = (
        f"Approved {status_counts['approved'] + status_counts['pending']:,} and rejected {status_counts['rejected']:,}."
    )
    if status_counts["pending"]:
        summary += f" Somebody else must also approve {status_counts['pending']:,} of them."
    run_id = queue_filter.values.get("run")
    next_url = reverse("run", args=[run_id]) if run_id else reverse("queue")
    error_messages = {call_id: str(error) for call_id, error in outcomes.items() if isinstance(error, ActionError)}
    if not error_messages:
        messages.success(request, summary)
        return build_redirect_response(request, next_url)
    context: dict[str, Any] = {"summary": summary, "next_url": next_url}
    failed_calls = Call.objects.filter_visible_to(queue_filter.person).filter(id__in=error_messages)
    context["failures"] = [
        {
            "call": call,
            "argument_summary": summaries.summarize_arguments(call.input_json),
            "error_message": error_messages[call.id],
        }
        for call in failed_calls.only("tool", "input_json")
    ]
    return render(request, "review/batch_report.html" + "#report" * is_htmx_request(request), context)


def _parse_call_id(raw_id: str) -> UUID:
    try:
        return UUID(raw_id)
    except ValueError:
        raise InvalidInputError({"": f"Call id {raw_id[:40]!r} is not a valid UUID."}) from None
