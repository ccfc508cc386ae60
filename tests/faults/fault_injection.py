"""A client for a deployment whose processes tests may kill, with the operations that those tests share."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.mock_api import build_tool_turn
from tests.support.processes import wait_until
from tests.support.service_stack import LiveSite

LEASE_SECONDS, WORKER_THREAD_COUNT = 3, 8
FAULT_SETTINGS = {
    "SAYSO_TOOLS": "tests.support.probe_tools,tests.faults.blocking_tools",
    "SAYSO_LEASE_SECONDS": str(LEASE_SECONDS),
    "SAYSO_GRACE_SECONDS": "5",
    "SAYSO_WORKER_THREADS": str(WORKER_THREAD_COUNT),
    "BANK_TOKEN": "a-token-for-the-bank",
}


class FaultInjectionSite(LiveSite):
    def start_blocked_call(self, tool, *later_turns):
        """Return a new run whose call of `tool` is blocked after its side effect. `later_turns` follow that call."""
        run = self.submit_run(build_tool_turn(tool, tag="$tag"), *later_turns, "Done.")
        if tool != "read_and_block":
            assert self.submit_decision(run.wait_for_calls()[0]) == 200
        wait_until(run.list_side_effects, "effect")
        return run

    def start_blocked_model_request(self):
        """Return a new run whose first model request hangs."""
        run = self.submit_run({"text": "Done.", "fail": ["hang"]})
        wait_until(run.list_model_requests, "request")
        return run

    def unblock_calls(self, *runs):
        for run in runs:
            (workspace := self.stack.directory / "data" / "workspace" / run.id).mkdir(parents=True, exist_ok=True)
            (workspace / "finish").touch()

    def resolve_unknown_call(self, run, outcome):
        [call] = run.wait_for_calls(status="unknown")
        response = self.api.post(
            f"/calls/{call['id']}/resolution", json={"outcome": outcome, "attempt": call["attempt"]}
        )
        assert response.status_code == 200, response.text

    def get_metric(self, name):
        metric_families = text_string_to_metric_families(self.api.get("/metrics").text)
        return sum(sample.value for family in metric_families for sample in family.samples if sample.name == name)

    def wait_for_workers(self, expected_count):
        wait_until(lambda: self.get_metric("sayso_workers") == expected_count, f"{expected_count} workers", 60)


def find_child_process(process, argument):
    """Return the child of `process` whose command line contains `argument`, or None."""
    return next(
        (child_process for child_process in process.root_process.children() if argument in child_process.cmdline()),
        None,
    )
