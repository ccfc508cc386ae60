"""Index entries: the search terms of each call and run. Functions accept model instances or named rows."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

from approvals.search import aggregates
from approvals.search.terms import build_facet, extract_terms

RUN_FIELDS = ("id", "submitter_id", "agent_name", "submitter_name", "answer", "reason")
CALL_FIELDS = (*aggregates.CALL_FIELDS, "input_json", "original_json", "preview_json", "result_json")
EVENT_FIELDS = ("run_id", "call_id", "kind", "actor_id", "actor", "data_json", "message_json")
DECISION_KINDS = ("call.approved", "call.endorsed", "call.rejected", "call.edited", "call.resolved")
# Like events with a person as actor, these contain text that the run and call rows do not.
LATE_RESULT_KINDS = ("call.late_result", "call.late_error")
# A tsvector is limited to 1 MB, and a character takes up to 4 bytes.
MAX_ENTRY_CHARACTERS = 200_000

IndexEntryRow = tuple[UUID, UUID, str]


def build_index_entries(run: Any, calls: Iterable[Any], events: Iterable[Any]) -> Iterator[IndexEntryRow]:
    """Yield `(run_id, subject_id, terms)` rows for `run` and each of `calls`, including the text of their `events`."""
    events_by_call = defaultdict(list)
    for event in events:
        if event.actor_id or event.kind in LATE_RESULT_KINDS:
            events_by_call[event.call_id].append(event)
    run_facets = [build_facet("agent", run.agent_name), build_facet("submitter", run.submitter_name)]
    run_facets += [build_facet("owner", str(run.submitter_id)), build_person_facet("person", run.submitter_name)]
    for call in calls:
        call_events = events_by_call.pop(call.id, ())
        texts = [
            call.tool,
            *_extract_argument_texts(call.input_json),
            *_extract_argument_texts(call.original_json),
            *_extract_preview_texts("" if call.status == "denied" else call.preview_json),
        ]
        texts += [*_extract_content_texts(_parse_stored_json(call.result_json)), *_extract_event_texts(call_events)]
        call_facets = [
            build_facet("status", call.status),
            build_facet("tool", call.tool),
            build_facet("decider", call.decider),
        ]
        call_facets += [build_facet("waited", bucket)] if (bucket := aggregates.get_wait_bucket(call)) else []
        yield from _build_entry_rows(
            run.id, call.id, [*run_facets, *call_facets, *_build_actor_facets(call_events)], texts
        )
    # A late result can arrive after its call's entry is final, so it is indexed in the run's entry.
    run_events = [
        *events_by_call.pop(None, ()),
        *(event for call_events in events_by_call.values() for event in call_events if event.kind in LATE_RESULT_KINDS),
    ]
    texts = [run.answer, run.reason, *_extract_event_texts(run_events)]
    yield from _build_entry_rows(run.id, run.id, [*run_facets, *_build_actor_facets(run_events)], texts)


def build_person_facet(facet_name: str, username: str) -> str:
    """Return the facet `facet_name` for the lowercased `username`. Usernames are unique regardless of case."""
    return build_facet(facet_name, username.lower())


def _build_actor_facets(events: Sequence[Any]) -> Iterator[str]:
    for event in events:
        if event.actor_id:
            yield build_person_facet("person", event.actor)
            if event.kind in DECISION_KINDS:
                yield build_person_facet("decided_by", event.actor)


def _build_entry_rows(run_id: UUID, subject_id: UUID, facets: list[str], texts: list[str]) -> Iterator[IndexEntryRow]:
    joined_terms, start_index = " ".join(extract_terms(texts)) + " ", 0
    while start_index < len(joined_terms):
        end_index = joined_terms.rfind(" ", start_index, start_index + MAX_ENTRY_CHARACTERS) + 1
        yield run_id, subject_id, joined_terms[start_index:end_index] + " ".join(facets)
        start_index = end_index


_decode_json = json.JSONDecoder(parse_int=str, parse_float=str).decode


def _parse_stored_json(raw_json: str) -> Any:
    """Parse `raw_json`, keeping numbers as strings. Return invalid JSON as text, so that indexing continues."""
    try:
        return _decode_json(raw_json) if raw_json else None
    except ValueError, TypeError, RecursionError:
        return str(raw_json)


def _extract_argument_texts(raw_json: str) -> Iterator[str]:
    return _extract_strings(_parse_stored_json(raw_json), include_keys=True)


def _extract_strings(value: Any, *, include_keys: bool) -> Iterator[str]:
    stack = [value]
    while stack:
        if isinstance(item := stack.pop(), str):
            yield item
        elif isinstance(item, list):
            stack += reversed(item)
        elif isinstance(item, dict):
            stack += [*reversed(item.values()), *(item if include_keys else ())]


def _extract_preview_texts(raw_json: str) -> Iterator[str]:
    return _extract_strings(_parse_stored_json(raw_json), include_keys=False)


def _extract_content_texts(content: Any) -> Iterator[str]:
    """Return the text in the `content` of a result or message, without image data."""
    if isinstance(content, list):
        content = [block.get("text") for block in content if isinstance(block, dict)]
    return _extract_strings(content, include_keys=False)


def _extract_event_texts(events: Sequence[Any]) -> Iterator[str]:
    for event in events:
        if isinstance(event_data := _parse_stored_json(event.data_json), dict):
            yield from _extract_strings([event_data.get("comment"), event_data.get("input")], include_keys=False)
            yield from _extract_content_texts(event_data.get("result"))
        if isinstance(message := _parse_stored_json(event.message_json), dict):
            yield from _extract_content_texts(message.get("content"))
