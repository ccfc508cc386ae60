"""A worker's in-memory copy of a run's transcript and decisions, verified against the run's sealed head."""

import json
from collections.abc import Sequence
from uuid import UUID

from approvals.audit import chain
from approvals.db.run_reader import read_events
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, Event, Run

APPROVAL_EVENT_KINDS = ("call.approved", "call.allowed")


class RunHistory:
    def __init__(self) -> None:
        self.seq, self.head = 0, ""
        # The transcript: one JSON string per message.
        self.messages: list[str] = []
        self._approval_events: dict[UUID | None, Event] = {}
        self.has_rejection = False
        # The approved calls that failed with the outcome of an attempt.
        self.failed_call_ids: set[UUID] = set()

    def load_new_events(self, run: Run) -> None:
        """Load the events of `run` after `self.seq`. Raise DamagedRecordError if they do not hash to `run.head`."""
        events = read_events(run.id, self.seq, run.seq) if run.seq > self.seq else []
        head = self.head
        for event in events:
            head = chain.compute_next_head(head, event)
        if head != run.head:
            raise chain.DamagedRecordError("The run's events were altered.")
        self.append_events(run, events)

    def append_events(self, run: Run, events: Sequence[Event]) -> None:
        self.seq, self.head = run.seq, run.head
        self.messages += [event.message_json for event in events if event.message_json]
        self._approval_events |= {event.call_id: event for event in events if event.kind in APPROVAL_EVENT_KINDS}
        for event in events:
            if event.kind == "call.rejected":
                self.has_rejection = True
            elif event.call_id and self._is_failed_attempt(event):
                self.failed_call_ids.add(event.call_id)

    def _is_failed_attempt(self, event: Event) -> bool:
        is_approved_call_failure = event.kind == "call.failed" and event.call_id in self._approval_events
        return is_approved_call_failure and "attempt" in json.loads(event.data_json)

    def has_recorded_approval(self, run_transaction: RunTransaction, call: Call) -> bool:
        """Return True if the latest approval event of `call` contains its current digest."""
        uncommitted_events = (
            event
            for event in reversed(run_transaction.events)
            if event.call_id == call.id and event.kind in APPROVAL_EVENT_KINDS
        )
        event = next(uncommitted_events, None) or self._approval_events.get(call.id)
        return event is not None and json.loads(event.data_json)["digest"] == call.digest
