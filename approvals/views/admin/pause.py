"""The view that shows and sets the pause switch."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from approvals.actions.site.pause import MAX_REASON_CHARACTERS, set_pause_state
from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.gate.policy import get_current_policy
from approvals.models import SITE_CHAIN, Call, Event, Role
from approvals.views.access import get_request_actor, require_roles
from approvals.views.forms import add_action_errors


class PauseForm(forms.Form):
    # The target state. With a toggle, the second of two admins who both press Pause would resume.
    target_state = forms.ChoiceField(choices=[("pause", "pause"), ("resume", "resume")])
    reason = forms.CharField(max_length=MAX_REASON_CHARACTERS, required=False, help_text="Shown on every page.")


@require_roles(Role.ADMIN, Role.AUDITOR)
def edit_pause_state(request: HttpRequest) -> HttpResponse:
    form = PauseForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        is_paused = form.cleaned_data["target_state"] == "pause"
        try:
            set_pause_state(is_paused, form.cleaned_data["reason"], actor=get_request_actor(request))
        except (InvalidInputError, ConflictError) as error:
            add_action_errors(form, error)
        else:
            if not is_paused:
                messages.success(request, "Resumed. Approved calls run again.")
            return redirect("pause")
    policy, gated_calls = get_current_policy(), Call.objects.filter(gated=True)
    pause_events = Event.objects.filter(run_id=SITE_CHAIN, kind="site.paused").order_by("-seq")
    context = {
        "form": form,
        "policy": policy,
        "pause_event": pause_events.first() if policy.is_paused else None,
        "approved_count": gated_calls.filter(status="approved").count(),
        "running_count": gated_calls.filter(status="running").count(),
    }
    return render(request, "admin/pause.html", context, status=422 if form.errors else 200)
