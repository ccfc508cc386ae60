"""Timeline entries: events prepared for display on a page or in evidence."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.utils import timezone

from approvals.audit.sentences import format_event_sentence
from approvals.models import Call, Event
from approvals.models.model_specs import count_total_tokens

Json = dict[str, Any]
# Preview events store a call's arguments, preview and digest. Decision events refer to that digest.
PREVIEW_KINDS = ("call.proposed", "call.edited", "call.previewed")
DECISION_KINDS = ("call.approved", "call.endorsed", "call.rejected", "call.allowed")
RESULT_KINDS = ("call.succeeded", "call.failed", "call.denied")
VERBS_BY_SEVERITY = {
    "success": ("approved", "endorsed", "allowed", "succeeded", "completed"),
    "warning": (
        "parked",
        "edited",
        "previewed",
        "stopped",
        "interrupted",
        "discarded",
        "paused",
        "restored",
        "expired",
    ),
    "danger": ("rejected", "denied", "failed", "unknown", "late_result", "quarantined", "restore_noticed"),
}
_SEVERITY_BY_VERB = {verb: severity for severity, verbs in VERBS_BY_SEVERITY.items() for verb in verbs}
DAMAGED_EVENT_SENTENCE = "This event is damaged and cannot be read."
DAMAGED_RESULT_TEXT = "This result is damaged and cannot be read."
# Raised when the data of an event lacks a key or a type that its kind implies.
MALFORMED_DATA_ERRORS = (ValueError, TypeError, KeyError, AttributeError, IndexError)


@dataclass
class TimelineEntry:
    event: Event
    sentence: str
    data: Json = field(default_factory=dict)
    # Text written by a person, text written by the model, and Sayso's reason for the event.
    person_text: str = ""
    model_text: str = ""
    reason: str = ""
    # The data of the event that recorded the arguments and the preview.
    preview_data: Json | None = None
    result: Any = None
    # [name, old value, new value] for each changed setting.
    changes: list[list[Any]] = field(default_factory=list)
    # The settings of a created or deleted object.
    settings: Json | None = None
    usage: Json | None = None
    message: Json | None = None
    # The run that an event of the site's chain refers to.
    run_id: UUID | None = None
    is_damaged: bool = False

    @property
    def severity(self) -> str:
        return "danger" if self.is_damaged else _SEVERITY_BY_VERB.get(self.event.kind.partition(".")[2], "")

    @property
    def is_decision(self) -> bool:
        return self.event.kind in DECISION_KINDS

    @property
    def via_label(self) -> str:
        via = str(self.data.get("via", ""))
        labels = {"": "", "page": "on a page", "command": "on the command line", "link": "through a one-time link"}
        return labels.get(via, f"with the token “{via.removeprefix('token ')}”")

    @property
    def formatted_time(self) -> str:
        local_time = timezone.localtime(self.event.at)
        return f"{local_time.day} {local_time:%b %Y, %H:%M:%S %Z}"

    @property
    def raw_json(self) -> str:
        """The stored event as indented JSON, without the data keys that the entry displays in full."""
        event, displayed_keys = self.event, ("input", "preview", "before", "after")
        event_fields = {name: getattr(event, name) for name in ("seq", "kind", "at", "actor", "call_id", "mac")}
        event_fields |= {"data": {name: value for name, value in self.data.items() if name not in displayed_keys}}
        event_fields |= {"message": _omit_base64_data(self.message)}
        return json.dumps(
            {name: value for name, value in event_fields.items() if value}, indent=2, ensure_ascii=False, default=str
        )


def build_timeline_entries(events: Sequence[Event]) -> list[TimelineEntry]:
    """Return an entry for each of `events`, which must belong to one chain.

    A decision's entry includes the preview that was decided on, even if that event is not in `events`.
    """
    call_ids = {event.call_id for event in events if event.call_id}
    calls_by_id = Call.objects.only("tool", "status", "result_json").in_bulk(call_ids)
    previews_by_call_and_digest: dict[tuple[UUID | None, str], Json] = {}
    if decided_call_ids := {event.call_id for event in events if event.kind in DECISION_KINDS}:
        for event in Event.objects.filter(
            run_id=events[0].run_id, call_id__in=decided_call_ids, kind__in=PREVIEW_KINDS
        ):
            # A call with invalid arguments has no digest.
            if isinstance(digest := event.data.get("digest"), str):
                previews_by_call_and_digest[event.call_id, digest] = event.data
    return [
        _build_timeline_entry_with_fallback(event, calls_by_id.get(event.call_id), previews_by_call_and_digest)
        for event in events
    ]


def _build_timeline_entry_with_fallback(event: Event, call: Call | None, previews: dict[Any, Json]) -> TimelineEntry:
    if not event.is_damaged:
        with suppress(*MALFORMED_DATA_ERRORS):
            return _build_timeline_entry(event, call, previews)
    return TimelineEntry(event, DAMAGED_EVENT_SENTENCE, {"data": str(event.data_json)}, is_damaged=True)


def _build_timeline_entry(event: Event, call: Call | None, previews: dict[Any, Json]) -> TimelineEntry:
    event_data, event_kind = _omit_denied_preview(event.data, call), event.kind
    entry = TimelineEntry(
        event,
        format_event_sentence(event_kind, event.actor, event_data, call.tool if call else "a call that is gone"),
        event_data,
    )
    entry.message, entry.run_id = event.message, UUID(event_data["run"]) if "run" in event_data else None
    if "usage" in event_data:
        entry.usage = {
            "tokens": count_total_tokens(event_data["usage"]),
            "cost_micros": event_data["cost_micros"] and int(event_data["cost_micros"]),
        }
    entry.person_text = event_data.get("comment") or event_data.get("answer") or ""
    entry.reason = next((event_data[name] for name in ("why", "reason", "note", "error") if event_data.get(name)), "")
    if event_kind in PREVIEW_KINDS:
        entry.preview_data = event_data
    elif event_kind in DECISION_KINDS:
        preview_data = previews.get((event.call_id, event_data.get("digest")))
        entry.preview_data = preview_data and _omit_denied_preview(preview_data, call)
    elif event_kind in RESULT_KINDS and call:
        entry.result = DAMAGED_RESULT_TEXT if call.is_damaged else _format_result(call.result)
    elif "result" in event_data:
        entry.result = _format_result(event_data["result"])
    elif event.message and event_kind != "run.results":
        message_text = "\n\n".join(block["text"] for block in event.message["content"] if block["type"] == "text")
        entry.person_text, entry.model_text = (
            (message_text, "") if event.message["role"] == "user" else ("", message_text)
        )
    elif (old_values := event_data.get("before")) and (new_values := event_data.get("after")):
        entry.changes = [[name, old_values.get(name), new_values.get(name)] for name in old_values | new_values]
    else:
        setting_values = old_values or event_data.get("after") or event_data.get("filters") or {}
        entry.settings = {name: value for name, value in setting_values.items() if value not in (None, "", [])}
    return entry


def _omit_denied_preview(event_data: Json, call: Call | None) -> Json:
    """Return `event_data` without its preview if `call` is denied. The event may predate the denial."""
    is_preview_hidden = call and call.status == "denied" and "preview" in event_data
    return event_data | {"preview": None, "preview_error": ""} if is_preview_hidden else event_data


def _format_result(content: str | list[Json] | None) -> str | None:
    if not isinstance(content, list):
        return content
    return "\n\n".join(block.get("text") or f"({block['type']})" for block in content)


def _omit_base64_data(value: Any) -> Any:
    """Return `value` with each base64 payload replaced by its character count."""
    if isinstance(value, list):
        return [_omit_base64_data(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64":
        return value | {"data": f"({len(str(value.get('data'))):,} characters)"}
    return {name: _omit_base64_data(item) for name, item in value.items()}
