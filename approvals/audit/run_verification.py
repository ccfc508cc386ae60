"""Verification of runs' rows against their chains. No finding quotes stored text, which may be forged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import DataError
from django.db.models import QuerySet

from approvals.audit import chain, keys
from approvals.models import SITE_CHAIN, Call, CheckpointHead, Event, Run, Setup

# SQLite accepts any type in any column, and PostgreSQL accepts timestamps outside the range of `datetime`.
UNREADABLE_VALUE_ERRORS = (ValueError, TypeError, AttributeError, DataError)
ROW_CHUNK_SIZE = 250


@dataclass
class ChainVerifier:
    """Verifier of one chain's events, which accumulates its head and the state of each call."""

    # The heads that checkpoints have signed, by `seq`.
    signed_heads: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    seq: int = 0
    head: str = ""
    event_count: int = 0
    call_states: dict[UUID, str] = field(default_factory=dict)
    first_problem: str = ""

    def verify_events(self, events: Iterable[Any]) -> None:
        """Verify `events` in order. After the first problem, the remaining events are only counted."""
        for event in events:
            self.event_count += 1
            if self.first_problem:
                continue
            self.seq += 1
            self.head = chain.compute_next_head(self.head, event)
            if event.seq != self.seq:
                self.first_problem = f"Event {self.seq} is missing or out of order."
            elif not keys.is_valid_mac(self.head, event.mac):
                self.first_problem = f"Event {self.seq} was changed, moved or inserted."
            elif self.seq in self.signed_heads and self.signed_heads[self.seq] != {self.head}:
                self.first_problem = f"Events 1 to {self.seq} differ from those that a checkpoint covers."
            elif event.call_state:
                self.call_states[event.call_id] = event.call_state

    def find_problem(self, row: Any) -> str:
        """Return the chain's first problem, or "". `row` is the run or site, with the expected `seq` and `head`."""
        if self.first_problem:
            return self.first_problem
        if (last_signed_seq := max(self.signed_heads, default=0)) > self.seq:
            return f"The chain ends at event {self.seq}, but a checkpoint covers {last_signed_seq} events."
        if (row.seq, row.head) != (self.seq, self.head):
            return f"The chain ends at event {self.seq}, which does not match the seq and head in its row."
        return ""


@dataclass(frozen=True)
class VerificationResult:
    # One message per problem.
    problems: tuple[str, ...]
    events: int
    # True if a checkpoint covers the run's newest event.
    checkpointed: bool

    @property
    def intact(self) -> bool:
        return not self.problems


class RunVerifier:
    def __init__(self, *, has_intact_checkpoints: bool = False) -> None:
        self.has_intact_checkpoints = has_intact_checkpoints
        # Setup digest -> whether the stored setup matches it.
        self._setup_results = {"": True}

    def verify_runs(
        self, signed_heads: Iterable[tuple[UUID, int, str]] = (), **id_lookups: UUID
    ) -> dict[UUID, VerificationResult]:
        """Verify each run whose id matches `id_lookups` (`gt=`, `exact=`, ...) against its chain and `signed_heads`.

        Includes deleted runs that an event, call or checkpoint still refers to.
        """

        def iterate_rows(queryset: QuerySet[Any], column: str, *field_names: str) -> Iterator[Any]:
            matching_rows = queryset.filter(**{f"{column}__{lookup}": value for lookup, value in id_lookups.items()})
            return matching_rows.values_list(*field_names, named=True).iterator(ROW_CHUNK_SIZE)

        chain_verifiers: defaultdict[UUID, ChainVerifier] = defaultdict(ChainVerifier)
        for run_id, seq, head in signed_heads:
            chain_verifiers[run_id].signed_heads[seq].add(head)
        last_signed_seqs = {
            run_id: max(chain_verifier.signed_heads) for run_id, chain_verifier in chain_verifiers.items()
        }
        for run_id, seq, head in iterate_rows(CheckpointHead.objects.all(), "run_id", "run_id", "seq", "head"):
            chain_verifiers[run_id].signed_heads[seq].add(head)
        # A range condition lets the database skip the site's chain instead of scanning it.
        ordered_events = Event.objects.filter(run_id__gt=SITE_CHAIN).order_by("run_id", "seq")
        for run_id, events in groupby(
            iterate_rows(ordered_events, "run_id", *chain.EVENT_FIELDS, "mac"), attrgetter("run_id")
        ):
            chain_verifiers[run_id].verify_events(events)
        calls_by_run = defaultdict(list)
        for call in iterate_rows(Call.objects.all(), "run_id", *chain.CALL_FIELDS):
            calls_by_run[call.run_id].append((call.turn, call.position, call.id, chain.compute_call_state(call)))

        results_by_run_id = {}
        for run in iterate_rows(Run.objects.all(), "id", *chain.RUN_FIELDS, "seal", "checkpointed"):
            chain_verifier = chain_verifiers.pop(run.id, None) or ChainVerifier()
            problems = list(self._list_run_problems(run, chain_verifier, sorted(calls_by_run.pop(run.id, []))))
            is_falsely_checkpointed = run.checkpointed and last_signed_seqs.get(run.id) != run.seq
            if is_falsely_checkpointed and self.has_intact_checkpoints and not problems:
                problems.append(
                    f"The run is marked as covered by a checkpoint, but no checkpoint covers event {run.seq}."
                )
            results_by_run_id[run.id] = VerificationResult(
                tuple(problems), chain_verifier.event_count, chain_verifier.seq in chain_verifier.signed_heads
            )
        for run_id in chain_verifiers.keys() | calls_by_run.keys():
            chain_verifier = chain_verifiers[run_id]
            orphan_type = "events" if chain_verifier.event_count else "calls" if run_id in calls_by_run else ""
            problem = (
                f"The run was deleted, but still has {orphan_type}."
                if orphan_type
                else "The run was deleted, but a checkpoint covers it."
            )
            results_by_run_id[run_id] = VerificationResult((problem,), chain_verifier.event_count, False)
        return results_by_run_id

    def _list_run_problems(
        self, run: Any, verifier: ChainVerifier, calls: list[tuple[int, int, UUID, str]]
    ) -> Iterator[str]:
        stored_states = {call_id: call_state for _, _, call_id, call_state in calls}
        if chain_problem := verifier.find_problem(run):
            yield chain_problem
        elif stored_states != verifier.call_states:
            for call_id in sorted(stored_states.keys() | verifier.call_states.keys()):
                if call_id not in stored_states:
                    yield f"Call {call_id} was deleted."
                elif call_id not in verifier.call_states:
                    yield f"Call {call_id} is not in the run's chain."
                elif stored_states[call_id] != verifier.call_states[call_id]:
                    yield f"Call {call_id} differs from the state that the run's chain last recorded."
        newest_turn_states = (call_state for turn, _, _, call_state in calls if turn == run.turn)
        if not run.seal:
            yield "The run has no seal. The seal is cleared when a damaged run is quarantined."
        elif stored_states == verifier.call_states and not keys.is_valid_mac(
            chain.compute_run_state(run, newest_turn_states), run.seal
        ):
            yield "The run's row does not match its seal."
        if not self._is_setup_intact(run.setup_digest):
            yield "The run's setup (instructions and tool definitions) was changed or deleted."

    def _is_setup_intact(self, digest: str) -> bool:
        if digest not in self._setup_results:
            body_json = Setup.objects.filter(digest=digest).values_list("body_json", flat=True).first()
            self._setup_results[digest] = (
                isinstance(body_json, str) and sha256(body_json.encode()).hexdigest() == digest
            )
        return self._setup_results[digest]
