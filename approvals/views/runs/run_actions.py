"""Views that cancel a run, submit a follow-up, renew a run's budget, or resume its auto-approval."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from approvals.actions.runs import lifecycle
from approvals.actions.runs.user_messages import Attachment
from approvals.views.access import get_request_actor
from approvals.views.middleware import is_htmx_request


@require_POST
def cancel_run(request: HttpRequest, run_id: UUID) -> HttpResponse:
    return redirect_to_run(request, lifecycle.cancel_run(run_id, actor=get_request_actor(request)).id)


@require_POST
def submit_follow_up(request: HttpRequest, run_id: UUID) -> HttpResponse:
    lifecycle.submit_follow_up(
        run_id, request.POST.get("prompt", ""), read_uploaded_attachments(request), actor=get_request_actor(request)
    )
    return redirect_to_run(request, run_id)


@require_POST
def continue_run(request: HttpRequest, run_id: UUID) -> HttpResponse:
    return redirect_to_run(request, lifecycle.renew_run_budget(run_id, actor=get_request_actor(request)).id)


@require_POST
def resume_auto_approval(request: HttpRequest, run_id: UUID) -> HttpResponse:
    return redirect_to_run(request, lifecycle.resume_auto_approval(run_id, actor=get_request_actor(request)).id)


def read_uploaded_attachments(request: HttpRequest) -> list[Attachment]:
    return [Attachment(file.name or "", file.read()) for file in request.FILES.getlist("attachments")]


def redirect_to_run(request: HttpRequest, run_id: UUID) -> HttpResponse:
    """Redirect to the page of run `run_id`. If `request` is from htmx, return 204 and trigger a poll instead."""
    return (
        HttpResponse(status=204, headers={"HX-Trigger": "run-updated"})
        if is_htmx_request(request)
        else redirect("run", run_id)
    )
