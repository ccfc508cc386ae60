"""Run transactions, the only write path for a run and its calls.

They use optimistic concurrency control: read without locks, modify in memory, then write the rows and events
atomically. The write conflicts if the run or the policy has changed since the read, and the transaction is
retried.
"""

from collections.abc import Callable, Hashable
from operator import attrgetter
from uuid import UUID

from django.db import IntegrityError
from django.utils import timezone

from approvals.audit import chain, keys
from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.audit.events import build_event
from approvals.db.connections import acquire_connection
from approvals.db.run_reader import read_run_state
from approvals.db.versioned_write import RunWrite, VersionConflictError, commit_run_write
from approvals.gate.errors import ConflictError, NotFoundError
from approvals.gate.policy import Policy, get_current_policy
from approvals.gate.wakeup import wake_workers
from approvals.models import Call, Event, Notice, Person, Run
from approvals.models.audience import build_audience, merge_audiences
from approvals.rules.evaluation import list_effective_requirements

# The same for missing and hidden runs, so that the message does not reveal which IDs exist.
RUN_NOT_FOUND_MESSAGE = "The run ID or call ID does not exist or is not visible to you."
# The events that put a call into the review queue.
QUEUEING_EVENT_KINDS = ("call.parked", "call.unknown")
# The run fields that may change without an event.
_get_unaudited_fields = attrgetter("status", "worker_id", "due_at", "takeovers", "memory_json")


class DamagedRunError(ConflictError, chain.DamagedRecordError):
    def __init__(self, run_id: UUID) -> None:
        super().__init__("This run's record was altered outside Sayso, so nothing more is done with it.")
        self.run_id = run_id


class RunTransaction:
    def __init__(self, run: Run, calls: list[Call], policy: Policy) -> None:
        # `calls` contains the newest turn's calls in order. Calls of earlier turns are immutable.
        self.run, self.calls, self.policy = run, calls, policy
        self._call_states = {call.id: chain.compute_call_state(call) for call in calls}
        self.begin_transaction()

    @classmethod
    def load_run(cls, run_id: UUID | None = None, *, call_id: UUID | None = None) -> RunTransaction:
        if not (run_state := read_run_state(run_id, call_id)):
            raise NotFoundError(RUN_NOT_FOUND_MESSAGE)
        run, calls, policy_version = run_state
        run_transaction = cls(run, calls, get_current_policy(policy_version))
        if not keys.is_valid_mac(run_transaction._compute_run_state(), run.seal):
            raise DamagedRunError(run.id)
        return run_transaction

    def begin_transaction(self) -> None:
        """Start the next transaction from the current in-memory state."""
        self.now = timezone.now()
        self.events: list[Event] = []
        self.modified_calls: dict[UUID, Call] = {}
        # Additional writes in the same database transaction. Each may raise VersionConflictError.
        self.extra_writes: dict[Hashable, Callable[[], object]] = {}
        self._initial_unaudited_fields = _get_unaudited_fields(self.run)

    def require_viewer(self, actor: Actor) -> Person:
        """Return the person of `actor` with current roles. Raise NotFoundError if the run is not visible to them."""
        person = self.policy.people.get(actor.id)
        if not (person and person.is_active and self.run.is_visible_to(person)):
            raise NotFoundError(RUN_NOT_FOUND_MESSAGE)
        return person

    def find_call(self, call_id: UUID) -> Call | None:
        return next((call for call in self.calls if call.id == call_id), None)

    def log_event(
        self,
        kind: str,
        call: Call | None = None,
        *,
        actor: Actor = SYSTEM_ACTOR,
        message: object = None,
        **event_data: object,
    ) -> Event:
        """Append an event of `kind`. Passing `call` also marks its row to be written on commit."""
        if call:
            self.modified_calls[call.id] = call
            if kind in QUEUEING_EVENT_KINDS or (kind == "call.ruled" and call.audience):
                self._update_audiences(call)
        self.events.append(
            build_event(self.run.id, self.now, kind, actor, event_data, call.id if call else None, message)
        )
        return self.events[-1]

    def seal_run(self) -> None:
        """Append the events to the run's chain, increment `run.version` and recompute `run.seal`."""
        self._call_states |= {call.id: chain.compute_call_state(call) for call in self.modified_calls.values()}
        for event in self.events:
            if event.call_id in self.modified_calls:
                event.call_state = self._call_states[event.call_id]
            chain.append_event(self.run, event)
        self.run.version += 1
        self.run.checkpointed = self.run.checkpointed and not self.events
        self.run.seal = keys.compute_mac(self._compute_run_state())

    def commit_transaction(self) -> None:
        """Write the changes. After a VersionConflictError, discard this instance and load the run again."""
        if not self.events and _get_unaudited_fields(self.run) == self._initial_unaudited_fields:
            return
        self.seal_run()
        notifiable_events = (
            [event for event in self.events if event.kind in Notice.EVENT_KINDS]
            if self.policy.has_notifications
            else []
        )
        notices = [
            Notice(kind=event.kind, run_id=event.run_id, call_id=event.call_id, at=event.at)
            for event in notifiable_events
        ]
        run_write = RunWrite(self.run, list(self.modified_calls.values()), self.events, self.policy.version, notices)
        try:
            commit_run_write(run_write, list(self.extra_writes.values()))
        except IntegrityError as error:
            if self._has_seq_collision():
                raise DamagedRunError(self.run.id) from error
            raise
        if self.run.status == "queued" and self.run.due_at == self.now and not self.run.takeovers:
            wake_workers(self.run.id)

    def _update_audiences(self, call: Call) -> None:
        """Set the audience of `call` from its approval requirements, and that of the run from its calls."""
        previous_audience = call.audience
        call.audience = build_audience(
            requirement["group"] for requirement in list_effective_requirements(call.demands)
        )
        if previous_audience in ("", call.audience):
            self.run.audience = merge_audiences([self.run.audience, call.audience])
            return
        # An edit or a changed rule moved the call to other reviewers, so the run's audience may shrink.
        loaded_calls = [*self.calls, *self.modified_calls.values()]
        earlier_calls = Call.objects.filter(run_id=self.run.id, turn__lt=call.turn)
        with acquire_connection():
            earlier_audiences = list(earlier_calls.values_list("audience", flat=True).distinct())
        self.run.audience = merge_audiences([*earlier_audiences, *(other_call.audience for other_call in loaded_calls)])

    def _has_seq_collision(self) -> bool:
        """Return True if a stored event of this run already has the `seq` of one of `self.events`."""
        with acquire_connection():
            return Event.objects.filter(run_id=self.run.id, seq__in=[event.seq for event in self.events]).exists()

    def _compute_run_state(self) -> str:
        return chain.compute_run_state(self.run, (self._call_states[call.id] for call in self.calls))


def run_in_transaction[T](
    operation: Callable[[RunTransaction], T], run_id: UUID | None = None, *, call_id: UUID | None = None
) -> T:
    """Apply `operation` to the run `run_id`, or to the run of `call_id`, and commit. Retry it on a version conflict."""
    while True:
        run_transaction = RunTransaction.load_run(run_id, call_id=call_id)
        result = operation(run_transaction)
        try:
            run_transaction.commit_transaction()
        except VersionConflictError:
            continue
        return result
