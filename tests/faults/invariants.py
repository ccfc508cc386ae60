"""Checks of the five invariants in docs/promises.md, which assertion messages cite by number.

The expected values come from the fake bank and the simulated reviewers, not from Sayso's own state.
"""

from collections import Counter

from approvals.audit import chain
from approvals.gate.execution import MAX_IDEMPOTENT_ATTEMPTS
from approvals.gate.run_history import RunHistory
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, Event, Run

AUTO_APPROVED_AMOUNT = 1


class InvariantChecker:
    def __init__(self, bank):
        self.bank, self.run_ids, self.is_paused = bank, [], False
        # By call ID: the approved input and fee, the number of `run_again` resolutions, and the latest resolution.
        self.approved_calls, self.rerun_counts, self.resolutions = {}, Counter(), {}
        self.claimed_amounts, self.cancelled_run_ids, self.event_macs, self.checked_states = {}, set(), {}, set()
        # The runs with a rejection that no reviewer has lifted.
        self.suspended_run_ids = set()
        # By call ID: the worker that is executing a blocked attempt and has kept its lease since the claim.
        self.executing_worker_ids = {}

    def check_step(self, job):
        """Assert that the next step of `job` satisfies invariants 1 to 3."""
        run = Run.objects.get(id=job.driver.run_id)
        assert run.worker_id == job.driver.worker_state.id, "Invariant 3: worker continued without the run's lease"
        if not (attempt := job.gated_attempt):
            return
        call_id, amount = str(attempt.call_id), attempt.arguments["amount"]
        assert run.id not in self.cancelled_run_ids and not self.is_paused, (
            "Invariant 1: call started after cancellation or while paused"
        )
        assert call_id not in self.executing_worker_ids, "Invariant 3: call started while an attempt was executing"
        if call_id in self.approved_calls or amount != AUTO_APPROVED_AMOUNT or run.id in self.suspended_run_ids:
            assert call_id in self.approved_calls, "Invariant 1: call started without a decision"
            approval = self.approved_calls[call_id]
            assert attempt.arguments == approval["input"], "Invariant 2: arguments differ from the approved input"
            if attempt.tool.has_preview and not attempt.may_have_acted_before:
                assert approval["fee"] == self.bank.fee, "Invariant 2: fee differs from the approved preview"
        call = Call.objects.get(id=attempt.call_id)
        expected_claim = ("running", attempt.number, run.worker_id)
        assert (call.status, call.attempts, call.worker_id) == expected_claim, (
            "Invariant 3: call started without a claim"
        )
        self.claimed_amounts[call_id] = amount

    def forget_worker_attempts(self, lost_worker_id):
        self.executing_worker_ids = {
            call_id: worker_id
            for call_id, worker_id in self.executing_worker_ids.items()
            if worker_id != lost_worker_id
        }

    def check_invariants(self):
        effect_counts = self.bank.count_side_effects()
        for call_id, amount in self.bank.side_effects:
            assert self.claimed_amounts.get(call_id) == amount, (
                "Invariant 2: paid amount differs from the claimed amount"
            )
        run_versions = Run.objects.filter(id__in=self.run_ids).values_list("id", "version")
        assert len(run_versions) == len(self.run_ids), "Invariant 4: a submitted run is missing"
        for run_id, version in run_versions:
            if (state_key := (run_id, version, len(self.bank.side_effects))) in self.checked_states:
                continue
            self.checked_states.add(state_key)
            run = RunTransaction.load_run(run_id).run
            calls, events = list(Call.objects.filter(run=run_id).order_by("id")), self._load_verified_events(run)
            for call in calls:
                self._check_side_effects(run, call, effect_counts[str(call.id)])
                last_event = [event for event in events if event.call_id == call.id and event.call_state][-1]
                assert last_event.call_state == chain.compute_call_state(call), (
                    "Invariant 5: call changed without an event"
                )
            first_open_call = next((call for call in calls if not call.is_terminal), None)
            if run.status == "waiting":
                assert first_open_call and first_open_call.status in ("pending", "unknown"), (
                    "Invariant 4: waiting run's first open call is not pending or unknown"
                )
            if run.has_ended:
                assert not first_open_call or first_open_call.status in ("running", "unknown"), (
                    "Invariant 4: ended run has a pending or approved call"
                )
                assert f"run.{run.status}" in {event.kind for event in events}, (
                    "Invariant 5: run ended without an event"
                )

    def _check_side_effects(self, run, call, effect_count):
        call_id = str(call.id)
        max_automatic_attempts = MAX_IDEMPOTENT_ATTEMPTS if call.tool == "send_keyed" else 1
        assert effect_count <= max_automatic_attempts + self.rerun_counts[call_id], (
            "Invariant 3: side effect was repeated"
        )
        if effect_count and call.status != "succeeded" and not run.flag:
            is_outcome_open = not call.is_terminal and (call.status == "running" or call.may_have_acted)
            assert is_outcome_open or self.resolutions.get(call_id) == "did_not_happen", (
                "Invariant 3: side effect was not reported"
            )
        if call.gated and call.status == "succeeded":
            assert effect_count or self.resolutions.get(call_id) == "happened", (
                "Invariant 3: call succeeded without a side effect"
            )

    def _load_verified_events(self, run):
        RunHistory().load_new_events(run)
        events = list(Event.objects.filter(run_id=run.id).order_by("seq"))
        macs, previous_macs = [event.mac for event in events], self.event_macs.get(run.id, [])
        assert macs[: len(previous_macs)] == previous_macs, "Invariant 5: stored events were modified"
        self.event_macs[run.id] = macs
        return events
