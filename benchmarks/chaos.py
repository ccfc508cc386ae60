"""Make payments through Sayso while its processes are killed and suspended, and check the mock API's side effects.

    python -m benchmarks.chaos              1,000 runs and 50 faults on PostgreSQL and Redis
    python -m benchmarks.chaos --embedded   200 runs and 12 faults on SQLite and the filesystem broker

Sayso runs with two workers and its default settings. Exit status 1 means that an invariant was violated.
"""

import argparse
import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from benchmarks.chaos_clients import ChaosClient
from benchmarks.chaos_faults import FaultInjector
from tests.faults.fault_injection import FaultInjectionSite
from tests.support.processes import wait_until
from tests.support.service_stack import ServiceStack

MEAN_FAULT_INTERVAL_SECONDS = 5
COMPLETION_TIMEOUT_SECONDS = 300


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--faults", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    default_run_count, default_fault_count = (200, 12) if options.embedded else (1000, 50)
    with ServiceStack(use_servers=not options.embedded, SAYSO_TOOLS="benchmarks.chaos_tools") as stack:
        statistics, violations = run_chaos_scenario(
            stack, options.runs or default_run_count, options.faults or default_fault_count, options.seed
        )
        for label, count in statistics.items():
            print(f"{label:32}{count:6,.0f}")
        for label, violating_cases in violations.items():
            print(f"{label:32}{len(violating_cases):6,}", *violating_cases[:3])
        if any(violations.values()):
            log_directory = tempfile.mkdtemp(prefix="sayso-chaos-")
            for process in stack.processes.values():
                shutil.copy(process.log_path, log_directory)
            raise SystemExit(f"An invariant was violated. The process logs are in {log_directory}.")


def run_chaos_scenario(stack, run_count, fault_count, seed):
    stack.start_sayso("web")
    worker_names = [name for name in ("worker 1", "worker 2") if stack.start_sayso("worker", name)]
    site = FaultInjectionSite(stack, stack.connect_as_new_person("operator", "submitter", "reviewer", "auditor").api)
    site.wait_for_workers(2)
    injector = FaultInjector(stack, worker_names, random.Random(seed))
    client = ChaosClient(site, injector, random.Random(seed))
    stop_event, started_at = threading.Event(), time.monotonic()
    with ThreadPoolExecutor() as pool:
        try:
            polling_futures = [
                pool.submit(repeat_action_until_stopped, action, stop_event)
                for action in (client.decide_pending_calls, client.resolve_unknown_calls)
            ]
            injection_future = pool.submit(injector.inject_faults, fault_count, MEAN_FAULT_INTERVAL_SECONDS)
            client.submit_runs(run_count, lambda: injector.started_count / fault_count)
            injection_future.result()
            with suppress(TimeoutError):
                wait_until(
                    lambda: site.get_metric("sayso_runs") == 0,
                    "completion of all runs",
                    COMPLETION_TIMEOUT_SECONDS,
                    interval_seconds=1,
                )
        finally:
            stop_event.set()
    for future in polling_futures:
        future.result()
    statistics = {"runs": run_count, "seconds": time.monotonic() - started_at, **dict(sorted(injector.counts.items()))}
    statistics |= {"takeovers": site.get_metric("sayso_takeovers_total"), **client.counts}
    return check_invariants(stack, client, statistics)


def repeat_action_until_stopped(action, stop_event):
    while not stop_event.wait(0.2):
        action()


def check_invariants(stack, client, statistics):
    violation_names = "effects repeated", "effects unapproved", "effects missing", "effects misreported", "runs lost"
    violations, effect_totals = {name: [] for name in violation_names}, Counter()
    for run_id, payments in client.payments_by_run.items():
        if (run := client.send_request("GET", f"/runs/{run_id}").json()).get("status") != "completed":
            violations["runs lost"].append(f"{run_id} ({run.get('status')}: {run.get('reason')})")
        call_items = client.send_request("GET", "/calls", params={"run": run_id}).json()["items"]
        succeeded_tags = [call["input"].get("tag") for call in call_items if call["status"] == "succeeded"]
        for tag, amount in payments.items():
            effects = client.list_side_effects(tag)
            # Effects with the same idempotency key count once, as a payment provider would deduplicate them.
            effect_count = len({effect.get("key", index) for index, effect in enumerate(effects)})
            effect_totals.update({"effects": effect_count, "retries under the same key": len(effects) - effect_count})
            approved_at = client.approved_at_by_tag.get(tag, float("inf"))
            is_unapproved = any(effect["at"] < approved_at or effect["amount"] != amount for effect in effects)
            violation_flags = (
                effect_count > 1,
                is_unapproved,
                tag in client.approved_at_by_tag and not effect_count,
                succeeded_tags.count(tag) != effect_count,
            )
            for name, is_violated in zip(violation_names, violation_flags, strict=False):
                violations[name] += [tag] * is_violated
    verify_result = stack.run_management_command("audit", "verify")
    violations["invalid requests to the model"] = stack.mock_api.get_request_totals()["violations"]
    violations["complaints of audit verify"] = (
        (verify_result.stdout + verify_result.stderr).splitlines() if verify_result.returncode else []
    )
    return statistics | effect_totals, violations


if __name__ == "__main__":
    main()
