"""The template context of one call's review pane."""

from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Substr

from approvals.gate.policy import get_current_policy
from approvals.models import Call, Event, Person, Role
from approvals.views.display import summaries
from approvals.views.display.transcript import build_response_parts, get_stated_reason, get_user_message_text
from approvals.views.duplicates import list_duplicate_calls
from approvals.views.review.call_presenter import CallPresenter

MAX_CALLS_PER_SIDE = 4
MAX_PRIOR_RESULTS = 3
USER_MESSAGE_EVENT_KINDS = ("run.submitted", "run.followed_up")


def build_call_context(call: Call, person: Person) -> dict[str, Any]:
    run, presenter = call.run, CallPresenter(call, person, get_current_policy())
    events = Event.objects.filter(run_id=run.id, seq__lte=run.seq).order_by("-seq")
    # `call` was read before `run`, so `call.turn <= run.turn` and the index is never negative.
    response_event = _get_event_or_placeholder(events.filter(kind="model.replied")[run.turn - call.turn :])
    user_event = _get_event_or_placeholder(events.filter(kind__in=USER_MESSAGE_EVENT_KINDS, seq__lt=response_event.seq))
    task_event = user_event if user_event.seq == 1 else _get_event_or_placeholder(events.filter(seq=1))
    presenter.has_damaged_context = any(row.is_damaged for row in (run, response_event, user_event, task_event))
    return {
        "call": call,
        "run": run,
        "presenter": presenter,
        "duplicates": list_duplicate_calls(call, person)
        if presenter.is_waiting and person.has_role(Role.REVIEWER, Role.AUDITOR)
        else [],
        "task": get_user_message_text(task_event),
        "attachments": task_event.data.get("attachments"),
        "follow_up": get_user_message_text(user_event) if user_event is not task_event else "",
        "stated_reason": get_stated_reason(response_event),
        "hosted_tool_parts": [
            display_part for display_part in build_response_parts(response_event) if display_part["kind"] == "hosted"
        ],
        "prior_call_presenters": [
            CallPresenter(prior_call, person, presenter.policy) for prior_call in _list_prior_calls(call)
        ],
        **_build_turn_context(call),
    }


def _get_event_or_placeholder(events: QuerySet[Event]) -> Event:
    """Return the first of `events` or, if it was deleted, an unsaved event that is damaged."""
    return events.first() or Event(seq=1)


def _list_prior_calls(call: Call) -> list[Call]:
    """Return the last `MAX_PRIOR_RESULTS` calls whose results the model had received when it requested `call`."""
    prior_calls = Call.objects.filter(run_id=call.run_id, turn__lt=call.turn).only(
        "tool", "status", "input_json", "result_json"
    )
    return list(prior_calls.order_by("-turn", "-position")[:MAX_PRIOR_RESULTS])[::-1]


def _build_turn_context(call: Call) -> dict[str, Any]:
    turn_calls = Call.objects.filter(run_id=call.run_id, turn=call.turn)
    tool_statuses = list(turn_calls.values_list("tool", "status"))
    if len(tool_statuses) == 1:
        return {}
    adjacent_calls = turn_calls.filter(
        position__range=(call.position - MAX_CALLS_PER_SIDE, call.position + MAX_CALLS_PER_SIDE)
    ).order_by("position")
    rows = adjacent_calls.values(
        "id", "position", "tool", "status", json_prefix=Substr("input_json", 1, summaries.MAX_JSON_CHARACTERS)
    )
    return {
        "turn_call_count": len(tool_statuses),
        "turn_calls": [{**row, "argument_summary": summaries.summarize_arguments(row["json_prefix"])} for row in rows],
        "pending_same_tool_count": tool_statuses.count((call.tool, "pending")),
    }
