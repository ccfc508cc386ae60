"""Time large workloads at 1x and 10x size, and the pages and commands that no other benchmark covers.

python -m benchmarks.sizes [--sqlite]
"""

import base64
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import httpx2

from tests.support.mock_api import build_tool_turn, merge_turns
from tests.support.service_stack import LiveSite, ServiceStack

Timings = Iterator[tuple[str, float]]
SIGN_IN_SCRIPT = """
from django.test import Client
from approvals.models import Person
(client := Client()).force_login(Person.objects.get())
print(client.cookies["sessionid"].value)
"""
PAGE_PATHS = (
    "/new",
    "/agents",
    "/agents/1",
    "/rules",
    "/rules/new",
    "/tools",
    "/pause",
    "/people/",
    "/channels/",
    "/log",
)
API_ENDPOINTS = ("agents", "rules", "tools", "events", "metrics", "overview")
COMMANDS = ("adduser other --role=auditor", "pause", "resume", "audit public-key", "audit verify", "export calls")


def measure_median_seconds(action: Callable[[], object], repeat_count: int = 1) -> float:
    def measure_single_call() -> float:
        started_at = time.monotonic()
        action()
        return time.monotonic() - started_at

    return statistics.median(measure_single_call() for _ in range(repeat_count))


def build_attachments(file_name: str, text: str) -> list[dict[str, str]]:
    return [{"name": file_name, "content_base64": base64.b64encode(text.encode()).decode()}]


class ScalingBenchmark:
    def __init__(self, site: LiveSite) -> None:
        self.site = site
        session_id = site.stack.run_management_command("shell", "--no-imports", "-c", SIGN_IN_SCRIPT).stdout.strip()
        headers, cookies = {"Authorization": site.api.headers["Authorization"]}, {"sessionid": session_id}
        self.http_client = httpx2.Client(
            base_url=site.stack.url, headers=headers, cookies=cookies, timeout=120, trust_env=False
        )

    def measure_get_request(self, path: str) -> float:
        return measure_median_seconds(lambda: self.http_client.get(path).raise_for_status(), 3)

    def measure_diff(self, line_count: int) -> Timings:
        """Yield the timings of an edit that changes every tenth of `line_count` lines."""
        original_text = "".join(f"line {index} {'ab'[index % 10 == 0]}\n" for index in range(line_count))
        started_at = time.monotonic()
        edit_turn = build_tool_turn("edit_file", path="a.txt", old_text=" b\n", new_text=" c\n", replace_all=True)
        run = self.site.submit_run(edit_turn, "Done.", attachments=build_attachments("a.txt", original_text))
        [call] = run.wait_for_calls()
        yield "from the task to the queue", time.monotonic() - started_at
        yield "its page", self.measure_get_request(f"/queue/{call['id']}")
        yield (
            "from the approval to the answer",
            measure_median_seconds(lambda: (self.site.submit_decision(call), run.wait_for_status("completed"))),
        )

    def measure_sheet(self, row_count: int) -> Timings:
        csv_text = "order;amount;note\n" + "".join(
            f"{index};{index % 900},50;Box {index}\n" for index in range(row_count)
        )
        submit_run = partial(
            self.site.submit_run,
            build_tool_turn("read_file", path="a.csv"),
            "Done.",
            attachments=build_attachments("a.csv", csv_text),
        )
        yield "attached and read", measure_median_seconds(lambda: submit_run().wait_for_status("completed"))

    def measure_batch(self, call_count: int) -> Timings:
        started_at = time.monotonic()
        run = self.site.submit_run(
            merge_turns(*(build_tool_turn("pay", tag="$tag", amount=amount) for amount in range(call_count))), "Done."
        )
        pending_calls = run.wait_for_calls(call_count)
        yield "from the task to the queue", time.monotonic() - started_at
        yield "its table", self.measure_get_request(f"/queue/batch?run={run.id}")
        body = {
            "decisions": [{"id": call["id"], "verdict": "approve", "digest": call["digest"]} for call in pending_calls]
        }
        yield "deciding", measure_median_seconds(lambda: self.site.api.post("/decisions", json=body).raise_for_status())
        yield "running, one by one", measure_median_seconds(lambda: run.wait_for_status("completed", 300))

    def measure_run(self, turn_count: int) -> Timings:
        def get_cpu_seconds() -> float:
            return sum(
                self.site.stack.processes["sayso"].apply_to_processes(lambda process: sum(process.cpu_times()[:2]))
            )

        initial_cpu_seconds = get_cpu_seconds()
        lookup_turn = {**build_tool_turn("lookup"), "repeat": turn_count - 1}
        run = self.site.submit_run(lookup_turn, "Done.", max_turns=turn_count)
        while len(run.list_model_requests()) < turn_count:
            time.sleep(0.5)
        run.wait_for_status("completed")
        yield "Sayso's CPU", get_cpu_seconds() - initial_cpu_seconds
        for label, path_suffix in (("its page", ""), ("its timeline", "/timeline"), ("its verdict", "/verdict")):
            yield label, self.measure_get_request(f"/runs/{run.id}{path_suffix}")
        yield "its evidence", self.measure_get_request(f"/api/runs/{run.id}/evidence")


def main() -> None:
    with ServiceStack(use_servers="--sqlite" not in sys.argv) as stack:
        stack.start_sayso()
        site = stack.connect_as_new_person("operator", "submitter", "reviewer", "auditor", "admin")
        site.submit_run("Warm.").wait_for_status("completed")
        benchmark = ScalingBenchmark(site)
        for workload, base_size in (
            (benchmark.measure_diff, 5000),
            (benchmark.measure_sheet, 10_000),
            (benchmark.measure_batch, 50),
            (benchmark.measure_run, 100),
        ):
            small_timings, large_timings = dict(workload(base_size)), dict(workload(10 * base_size))
            for name in small_timings:
                title = f"{workload.__name__.removeprefix('measure_')} of {base_size:,} and {10 * base_size:,}: {name}"
                print(f"{title:66}{1000 * small_timings[name]:8.0f}{1000 * large_timings[name]:8.0f} ms", flush=True)
        for path in (*PAGE_PATHS, *(f"/api/{name}" for name in API_ENDPOINTS)):
            print(f"{path:66}{1000 * benchmark.measure_get_request(path):8.0f} ms")
        for command in COMMANDS:
            elapsed_seconds = measure_median_seconds(
                lambda command=command: stack.run_management_command(*command.split()).check_returncode()
            )
            print(f"{command:66}{1000 * elapsed_seconds:8.0f} ms")


if __name__ == "__main__":
    main()
