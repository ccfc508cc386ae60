"""Views that decide, edit, resolve or answer one call, from the queue or inline on the run page."""

from collections.abc import Callable
from typing import Any, get_args
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from approvals.actions.runs import resolution
from approvals.actions.runs.decisions import Decision, apply_decision
from approvals.gate.errors import ActionError, ConflictError, InvalidInputError
from approvals.models import Call, Role
from approvals.views.access import get_request_actor, get_request_person, require_roles
from approvals.views.display import summaries
from approvals.views.middleware import is_htmx_request
from approvals.views.review.call_detail import render_call_page
from approvals.views.review.edit_form import CallEditForm
from approvals.views.review.queue_filter import QueueFilter
from approvals.views.runs.run_actions import redirect_to_run
from approvals.views.shortcuts import build_redirect_response, get_visible_call

RESOLUTION_LABELS = {"happened": "Recorded as having happened", "did_not_happen": "Recorded as not having happened"}


@require_POST
def submit_decision(request: HttpRequest, call_id: UUID) -> HttpResponse:
    verdict = _get_posted_choice(request, "verdict", ("approve", "reject"))
    decision = Decision(call_id, verdict, request.POST.get("digest", ""), request.POST.get("comment", ""))
    decision_label = "Approved" if verdict == "approve" else "Rejected"
    return _apply_action_and_show_next_call(
        request, call_id, lambda: apply_decision(decision, actor=get_request_actor(request)), decision_label, "pending"
    )


@require_POST
def submit_resolution(request: HttpRequest, call_id: UUID) -> HttpResponse:
    outcome, raw_attempt = (
        _get_posted_choice(request, "outcome", get_args(resolution.ResolutionOutcome)),
        request.POST.get("attempt", ""),
    )
    if not (raw_attempt.isdecimal() and len(raw_attempt) < 9):
        raise InvalidInputError({"": "The form field “attempt” must be an integer with 1 to 8 digits."})

    def apply_resolution() -> Call:
        comment = request.POST.get("comment", "")
        return resolution.resolve_call(
            call_id, outcome, attempt=int(raw_attempt), comment=comment, actor=get_request_actor(request)
        )

    return _apply_action_and_show_next_call(
        request, call_id, apply_resolution, RESOLUTION_LABELS.get(outcome, "Approved to run again"), "unknown"
    )


@require_POST
def submit_answer(request: HttpRequest, call_id: UUID) -> HttpResponse:
    answer = request.POST.get("choice") or request.POST.get("answer", "")
    return redirect_to_run(
        request, resolution.answer_question(call_id, answer, actor=get_request_actor(request)).run_id
    )


@require_roles(Role.REVIEWER)
def edit_call(request: HttpRequest, call_id: UUID) -> HttpResponse:
    call = get_visible_call(get_request_person(request), call_id)
    if call.status != "pending" or call.is_question:
        return render_call_page(
            request, call, 409, error_message="Only a call that is pending a decision can be edited."
        )
    if request.method != "POST":
        return render_call_page(request, call, form=CallEditForm(call))
    form, comment = CallEditForm(call, request.POST), request.POST.get("comment", "")
    try:
        if request.POST.get("digest") != call.digest:
            raise ConflictError(
                f"Call {call_id} changed while you were editing. Review its current arguments and save again."
            )
        if form.is_valid():
            apply_decision(
                Decision(call_id, "approve", call.digest, comment, form.edited_arguments, is_change_required=True),
                actor=get_request_actor(request),
            )
            if Call.objects.filter_visible_to(get_request_person(request)).filter(id=call_id).exists():
                return _navigate_to_call(request, call_id)
            messages.success(request, f"Saved your edit. The {call.tool} call is now for other reviewers.")
            return build_redirect_response(request, reverse("queue"))
    except ActionError as error:
        form.add_action_errors(error)
    return render_call_page(request, call, 422, form=form, comment=comment)


def _get_posted_choice(request: HttpRequest, field_name: str, choices: tuple[str, ...]) -> Any:
    if request.POST.get(field_name) not in choices:
        raise InvalidInputError({field_name: f"The value must be one of: {', '.join(choices)}."})
    return request.POST[field_name]


def _apply_action_and_show_next_call(
    request: HttpRequest, call_id: UUID, apply_action: Callable[[], Call], decision_label: str, previous_status: str
) -> HttpResponse:
    if "is_inline" in request.POST:
        return redirect_to_run(request, apply_action().run_id)
    queue_filter = QueueFilter(request)
    try:
        decided_call = apply_action()
    except ActionError as error:
        call = get_visible_call(queue_filter.person, call_id)
        return render_call_page(
            request, call, error.status, error_message=str(error), comment=request.POST.get("comment", "")
        )
    confirmation_context = {
        "decided_call": decided_call,
        "decision_label": decision_label,
        "decided_call_summary": summaries.summarize_arguments(decided_call.input_json),
    }
    return _navigate_to_call(
        request, queue_filter.find_next_call_id(decided_call, previous_status), **confirmation_context
    )


def _navigate_to_call(request: HttpRequest, call_id: UUID | None, **extra_context: Any) -> HttpResponse:
    url = (reverse("call", args=[call_id]) if call_id else reverse("queue")) + QueueFilter(request).query_string
    if not is_htmx_request(request):
        return build_redirect_response(request, url)
    response = render_call_page(
        request, get_visible_call(get_request_person(request), call_id) if call_id else None, **extra_context
    )
    response["HX-Replace-Url"] = url
    return response
