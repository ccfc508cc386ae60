"""Conversion of a range of a run's events into conversation entries."""

from collections import Counter, defaultdict
from typing import Any

from django.urls import reverse
from django.utils.safestring import SafeString

from approvals.audit.timeline import DAMAGED_EVENT_SENTENCE
from approvals.gate.policy import get_current_policy
from approvals.models import Call, Event, Person, Role, Run
from approvals.models.model_specs import count_total_tokens
from approvals.views.display.status import render_status_badge
from approvals.views.display.text import render_ltr_text
from approvals.views.display.transcript import build_response_parts, get_user_message_text
from approvals.views.duplicates import list_duplicate_calls
from approvals.views.review.call_context import USER_MESSAGE_EVENT_KINDS
from approvals.views.review.call_presenter import CallPresenter

TURNS_PER_PAGE = 8
# A turn with more calls renders one line for each, and loads a call's details when it is expanded.
MAX_DETAILED_CALLS = 8
NOTE_BY_EVENT_KIND = {
    "model.discarded": "A reply was set aside, and none of its calls ran.",
    "run.budget_renewed": "The run was given its budget again.",
    "run.stopped": "The run stopped.",
    "run.failed": "The run failed.",
    "run.cancelled": "The run was cancelled.",
}


def compute_page_start(run: Run, before_seq: int) -> tuple[int, int]:
    """Return the first `seq` of the page of `run` that ends before `before_seq`, and the number of earlier turns.

    A page has `TURNS_PER_PAGE` turns. The earliest page starts at `seq` 2, directly after the task.
    """
    response_events = Event.objects.filter(run_id=run.id, seq__lt=before_seq, kind="model.replied").order_by("-seq")
    # A page starts at the next earlier response if this one has no readable turn number.
    for event in response_events.only("data_json")[TURNS_PER_PAGE - 1 : 2 * TURNS_PER_PAGE]:
        if (earlier_turn_count := event.data.get("turn", 0) - 1) > 0:
            return event.seq, earlier_turn_count
    return 2, 0


def build_conversation_entries(run: Run, person: Person, start_seq: int, end_seq: int) -> list[dict[str, Any]]:
    """Return the entries of `run` from `start_seq` to `end_seq` inclusive, for `person`. Each has a unique `id`."""
    queryset = Event.objects.filter(
        run_id=run.id,
        seq__range=(start_seq, end_seq),
        kind__in=[*USER_MESSAGE_EVENT_KINDS, "model.replied", *NOTE_BY_EVENT_KIND],
    )
    events, calls_by_turn = list(queryset.order_by("seq")), defaultdict(list)
    if turns_by_seq := _compute_turn_numbers(run, [event for event in events if event.kind == "model.replied"]):
        turn_range = min(turns_by_seq.values()), max(turns_by_seq.values())
        for call in Call.objects.filter(run_id=run.id, turn__range=turn_range).order_by("turn", "position"):
            call.run = run
            calls_by_turn[call.turn].append(call)
    policy, entries = get_current_policy(), []
    for event in events:
        entry: dict[str, Any] = {"id": f"event-{event.seq}", "event": event}
        if event.is_damaged:
            entries.append(entry | {"kind": "note", "text": DAMAGED_EVENT_SENTENCE})
        elif event.kind in USER_MESSAGE_EVENT_KINDS:
            entries.append(entry | {"kind": "user_message", "text": get_user_message_text(event)})
        elif event.kind == "model.replied":
            token_count = count_total_tokens(event.data["usage"])
            entries.append(
                entry | {"kind": "response", "parts": build_response_parts(event), "token_count": token_count}
            )
        # Skips the run's latest end event, which run_state.html displays below the conversation.
        elif not (event.kind == f"run.{run.status}" and event is events[-1] and end_seq >= run.seq):
            entries.append(
                entry | {"kind": "note", "text": f"{NOTE_BY_EVENT_KIND[event.kind]} {event.data.get('reason', '')}"}
            )
        if event.seq in turns_by_seq:
            presenters = [
                CallPresenter(call, person, policy, run.is_damaged or event.is_damaged)
                for call in calls_by_turn[turns_by_seq[event.seq]]
            ]
            entries += _build_turn_entries(presenters, entry["id"])
    return entries


def _compute_turn_numbers(run: Run, response_events: list[Event]) -> dict[int, int]:
    """Return the turn number of each of the consecutive `response_events` of `run`, by `seq`."""
    if not response_events:
        return {}
    first_event = response_events[0]
    first_turn = first_event.data.get("turn") or (
        Event.objects.filter(run_id=run.id, seq__lte=first_event.seq, kind="model.replied").count()
    )
    return {event.seq: turn for turn, event in enumerate(response_events, first_turn)}


def build_call_entry(presenter: CallPresenter) -> dict[str, Any]:
    call, can_view_queue = presenter.call, presenter.person.has_role(Role.REVIEWER, Role.AUDITOR)
    duplicates = list_duplicate_calls(call, presenter.person) if can_view_queue and presenter.is_waiting else []
    return {"kind": "call", "id": f"call-{call.id}", "presenters": [presenter], "duplicates": duplicates}


def _build_turn_entries(presenters: list[CallPresenter], response_id: str) -> list[dict[str, Any]]:
    if len(presenters) <= MAX_DETAILED_CALLS:
        return list(map(build_call_entry, presenters))
    grouped_presenters = [presenter for presenter in presenters if not presenter.call.is_question]
    group_entry = {
        "kind": "call_group",
        "id": f"{response_id}-calls",
        "call_count": len(grouped_presenters),
        "status_counts": Counter(presenter.call.status for presenter in grouped_presenters).most_common(),
        "awaiting_count": sum(
            presenter.is_awaiting_person and presenter.call.status == "pending" for presenter in grouped_presenters
        ),
        "presenters": grouped_presenters,
        "calls_html": SafeString("".join(map(_render_call_line, grouped_presenters))),
    }
    return [group_entry, *(build_call_entry(presenter) for presenter in presenters if presenter.call.is_question)]


def _render_call_line(presenter: CallPresenter) -> str:
    """Render `presenter.call` collapsed to one line. Avoids a template, which is five times slower for 500 calls."""
    call = presenter.call
    return (
        f'<details class="entry call-card compact{" is-waiting" * presenter.is_waiting}" id="call-{call.id}" '
        f'data-version="{presenter.version}"><summary><b>{render_ltr_text(call.tool)}</b> '
        f'<span class="inline-summary">{presenter.argument_summary}</span> {render_status_badge(call.status)}</summary>'
        f'<div hx-get="{reverse("inline_call", args=[call.id])}" hx-trigger="toggle from:closest details once" '
        'hx-swap="outerHTML"></div></details>'
    )
