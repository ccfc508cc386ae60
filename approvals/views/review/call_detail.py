"""The page of one call, and its polling endpoint."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from approvals.db.compiled_queries import CompiledQuery
from approvals.gate.policy import get_current_policy
from approvals.models import Call, Role, Run
from approvals.views.access import get_request_person
from approvals.views.middleware import is_htmx_request
from approvals.views.review.call_context import build_call_context
from approvals.views.review.call_presenter import CALL_STATE_FIELDS, CallPresenter
from approvals.views.review.queue import build_queue_context
from approvals.views.review.queue_filter import QueueFilter
from approvals.views.shortcuts import (
    ID_PARAMETER,
    build_no_content_response,
    build_redirect_response,
    compute_state_version,
    get_visible_call,
)

_call_state_query = CompiledQuery(
    lambda: Call.objects.filter(id=ID_PARAMETER).values_list("submitter_id", "run__audience", *CALL_STATE_FIELDS)
)


def show_call(request: HttpRequest, call_id: UUID) -> HttpResponse:
    call = get_visible_call(get_request_person(request), call_id)
    if call.is_question:
        return build_redirect_response(request, f"{reverse('run', args=[call.run_id])}#call-{call.id}")
    return render_call_page(request, call)


def render_call_page(request: HttpRequest, call: Call | None, status: int = 200, **extra_context: Any) -> HttpResponse:
    """Render `call` with HTTP `status`: only its pane if `request` is from htmx, otherwise the full queue page."""
    queue_filter = QueueFilter(request)
    context = (build_call_context(call, queue_filter.person) if call else {}) | {
        "queue_filter": queue_filter,
        **extra_context,
    }
    if is_htmx_request(request):
        return render(request, "review/call_pane.html", context, status=status)
    if queue_filter.person.has_role(Role.REVIEWER, Role.AUDITOR):
        context |= build_queue_context(queue_filter)
    return render(request, "review/queue.html", context, status=status)


def poll_call(request: HttpRequest, call_id: UUID) -> HttpResponse:
    """Render an update banner if the call `call_id` has changed, or respond with 204. Never replaces the call pane."""
    person = get_request_person(request)
    for submitter_id, audience, *call_state in _call_state_query(id=call_id):
        is_visible = Run(submitter_id=submitter_id, audience=audience).is_visible_to(person)
        if is_visible and request.GET.get("version") == compute_state_version(*call_state):
            return build_no_content_response()
    call = get_visible_call(person, call_id)
    is_display_current = request.GET.get("displayed_state") == f"{call.status}.{call.attempts}.{call.digest}"
    context = {
        "call": call,
        "presenter": CallPresenter(call, person, get_current_policy()),
        "is_display_current": is_display_current,
    }
    return render(
        request,
        "review/call_updates.html",
        context | {"displayed_state": request.GET.get("displayed_state", ""), "is_update": True},
    )
