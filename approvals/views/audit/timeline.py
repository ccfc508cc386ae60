"""Views for a run's event timeline and its verification result."""

from uuid import UUID

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from approvals.audit.chain import DamagedRecordError
from approvals.audit.timeline import build_timeline_entries
from approvals.audit.verification import verify_run
from approvals.gate.errors import NotFoundError
from approvals.gate.setups import load_setup
from approvals.models import Event, Role, Run
from approvals.views.access import get_request_person
from approvals.views.shortcuts import get_visible_run

EVENTS_PER_PAGE = 100


class TimelineFilterForm(forms.Form):
    call = forms.UUIDField(required=False)


@require_safe
def show_timeline(request: HttpRequest, run_id: UUID) -> HttpResponse:
    run, form = get_visible_run(get_request_person(request), run_id), TimelineFilterForm(request.GET)
    if not form.is_valid():
        raise NotFoundError("The query parameter “call” is not a valid UUID.")
    call_id = form.cleaned_data["call"]
    events = Event.objects.filter(run_id=run.id, **({"call_id": call_id} if call_id else {})).order_by("seq")
    page = Paginator(events, EVENTS_PER_PAGE).get_page(request.GET.get("page"))
    is_auditor = get_request_person(request).has_role(Role.AUDITOR)
    context = {
        "run": run,
        "call_id": call_id,
        "page": page,
        "page_numbers": list(page.paginator.get_elided_page_range(page.number, on_each_side=2, on_ends=1)),
        "entries": build_timeline_entries(list(page)),
        "setup": _load_setup_summary(run) if page.number == 1 and is_auditor else None,
    }
    return render(request, "audit/timeline.html", context)


@require_safe
def show_verification_result(request: HttpRequest, run_id: UUID) -> HttpResponse:
    """Render the verification result of run `run_id`. Requested separately, because it reads the entire chain."""
    return render(
        request,
        "audit/verification_result.html",
        {"verification_result": verify_run(get_visible_run(get_request_person(request), run_id))},
    )


def _load_setup_summary(run: Run) -> dict[str, object] | None:
    try:
        setup = load_setup(run.setup_digest)
    except DamagedRecordError:
        return None  # The run has not started, or the verification result reports the damage.
    tool_descriptions = {tool["name"]: tool.get("description", "") for tool in setup["tools"]}
    return {"settings": setup["agent"], "system prompt": setup["system"], "tools": tool_descriptions}
