"""The site log view, which lists the events of the site chain."""

from django import forms
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from approvals.audit.timeline import build_timeline_entries
from approvals.models import SITE_CHAIN, Event, Role
from approvals.models.json_text import dump_json
from approvals.views.access import require_roles

EVENTS_PER_PAGE = 50
SIGN_IN_FILTER, EXPORT_FILTER = Q(kind__startswith="person.sign"), Q(kind__endswith=".exported")
TOPICS = {
    "sign-ins": ("Sign-ins", SIGN_IN_FILTER),
    "people": ("People and tokens", Q(kind__regex=r"^(person|token|password|totp|sign_in_policy)\.") & ~SIGN_IN_FILTER),
    "agents": ("Agents and tools", Q(kind__regex=r"^(agent|tool)\.")),
    "rules": ("Rules", Q(kind__startswith="rule.")),
    "channels": ("Channels", Q(kind__startswith="channel.")),
    "exports": ("Exports", EXPORT_FILTER),
    "site": ("Pauses, keys and restores", Q(kind__regex=r"^(site|key|run)\.") & ~EXPORT_FILTER),
}


class SiteLogFilterForm(forms.Form):
    topic = forms.ChoiceField(
        required=False, choices=[("", "Everything"), *((name, label) for name, (label, _) in TOPICS.items())]
    )
    name = forms.CharField(label="By or about", required=False, max_length=200)
    before = forms.IntegerField(required=False, min_value=1, max_value=2**31 - 1)


@require_safe
@require_roles(Role.AUDITOR, Role.ADMIN)
def show_site_log(request: HttpRequest) -> HttpResponse:
    form, events = SiteLogFilterForm(request.GET), Event.objects.filter(run_id=SITE_CHAIN).order_by("-seq")
    if not form.is_valid():
        events = events.none()
    if topic := form.cleaned_data.get("topic"):
        events = events.filter(TOPICS[topic][1])
    if search_text := form.cleaned_data.get("name"):
        events = events.filter(Q(actor__icontains=search_text) | Q(data_json__icontains=dump_json(search_text)[1:-1]))
    if before_seq := form.cleaned_data.get("before"):
        events = events.filter(seq__lt=before_seq)
    page_events = list(events[: EVENTS_PER_PAGE + 1])
    older_cursor = page_events[EVENTS_PER_PAGE - 1].seq if len(page_events) > EVENTS_PER_PAGE else None
    context = {
        "form": form,
        "entries": build_timeline_entries(page_events[:EVENTS_PER_PAGE]),
        "older_cursor": older_cursor,
        "before_seq": before_seq,
    }
    return render(request, "audit/site_log.html", context)
