"""The chaos run's submitter and reviewer, which use the HTTP API and retry while it is unavailable."""

import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

import httpx2

from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns

MAX_APPROVED_AMOUNT = 90


class ChaosClient:
    def __init__(self, site, fault_injector, rng):
        self.site, self.fault_injector, self.rng, self.counts = site, fault_injector, rng, Counter()
        # Run id -> payment tag -> amount, and payment tag -> time of the first approval request.
        self.payments_by_run, self.approved_at_by_tag = {}, {}

    def send_request(self, method, path, **options):
        for _ in range(1000):
            with suppress(httpx2.TransportError):
                if (response := self.site.api.request(method, path, **options)).status_code != 503:
                    assert response.is_success or response.status_code in (404, 409), response.text
                    return response
            time.sleep(0.3)
        raise TimeoutError(f"{method} {path} failed with a transport error or HTTP 503 in all 1,000 attempts")

    def list_side_effects(self, tag):
        return self.site.stack.mock_api.http_client.get("/log", params={"tag": tag}).json()["effects"]

    def submit_runs(self, run_count, get_fault_progress):
        """Submit `run_count` runs at the rate of `get_fault_progress` (0 to 1), so that they span the fault
        injection.
        """
        for run_index in range(run_count):
            while run_index >= run_count * get_fault_progress():
                time.sleep(0.05)
            time.sleep(0.1)
            tag = f"run{run_index}"
            payments = {
                f"{tag}.{payment_index}": self.rng.randint(1, 100)
                for payment_index in range(self.rng.choice([1, 1, 2]))
            }
            payment_turn = merge_turns(
                *(self._build_payment_turn(*tag_and_amount) for tag_and_amount in payments.items())
            )
            turns = build_tool_turn("lookup"), payment_turn, {"text": "Done."}
            prompt = build_prompt(tag, *(turn | {"latency": self.rng.random()} for turn in turns))
            response = self.send_request("POST", "/runs", json={"prompt": prompt}, headers={"Idempotency-Key": tag})
            self.payments_by_run[response.json()["id"]] = payments

    def _build_payment_turn(self, tag, amount):
        delay_seconds, block_seconds = (round(self.rng.uniform(0, 3), 2) for _ in range(2))
        tool_name = "pay_with_key" if self.rng.random() < 0.3 else "pay"
        return build_tool_turn(tool_name, tag=tag, amount=amount, before=delay_seconds, after=block_seconds)

    def _list_calls(self, status):
        return self.send_request("GET", "/calls", params={"status": status, "limit": 200}).json()["items"]

    def decide_pending_calls(self):
        for call in self._list_calls("pending"):
            should_approve = call["input"]["amount"] <= MAX_APPROVED_AMOUNT
            if should_approve:
                self.approved_at_by_tag.setdefault(call["input"]["tag"], time.time())
            decision = {"verdict": "approve" if should_approve else "reject", "digest": call["digest"]}
            self.send_request("POST", f"/calls/{call['id']}/decision", json=decision)

    def resolve_unknown_calls(self):
        for call in self._list_calls("unknown"):
            if not self.fault_injector.can_attempt_be_in_flight(datetime.fromisoformat(call["started_at"]).timestamp()):
                outcome = "happened" if self.list_side_effects(call["input"]["tag"]) else "run_again"
                resolution_body = {"outcome": outcome, "attempt": call["attempt"]}
                if self.send_request("POST", f"/calls/{call['id']}/resolution", json=resolution_body).is_success:
                    self.counts[f"unknown, resolved as {outcome}"] += 1
