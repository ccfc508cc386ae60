"""Measure Sayso on a year of data: 250,000 runs and a million calls, 10,000 of them pending.

    python -m benchmarks.large DIRECTORY [--sqlite] [--runs N] [--samples N] [--only pages,lists,polls,bulk,idle]

The first invocation seeds a database in DIRECTORY, and later ones reuse it. Each invocation decides
some pending calls and adds some runs. Requests are sent sequentially over loopback to `manage.py up`,
each for a different run, call, order or date, so the latencies include the web server's overhead.
"""

import argparse
import html
import json
import math
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx2

from tests.support.mock_api import PROJECT_DIRECTORY
from tests.support.processes import start_postgres, start_redis
from tests.support.service_stack import ServiceStack

# Creates credentials for the seeded people, who have no passwords, and samples rows from the whole year.
SETUP_SCRIPT = """
import json, random
from django.test import Client
from approvals.actions.accounts.tokens import create_token
from approvals.audit.actor import Actor
from approvals.models import Call, Person, Run

def create_credentials(username):
    (client := Client()).force_login(person := Person.objects.get(username=username))
    token = create_token(person, f"benchmark {random.random()}", actor=Actor.from_command_line())
    return client.cookies["sessionid"].value, token

usernames = ("auditor1", "reviewer1", "submitter1", "submitter40", "admin1")
completed_ids = Run.objects.filter(reviewed=True, status="completed").values_list("id", flat=True)
run_ids = random.sample(list(completed_ids), 100)
call_ids = list(Call.objects.filter(run__in=run_ids, gated=True).values_list("id", flat=True))
credentials = {username: create_credentials(username) for username in usernames}
dataset = {"credentials": credentials, "runs": run_ids, "calls": call_ids, "run_count": Run.objects.count()}
print(json.dumps(dataset, default=str))
"""
SEARCH_QUERIES = ("damaged", "refund", "invoice", "customs blanket", "שבור", "kırık", "破損", "photo first", "nowhere")
TOOL_NAMES = ("sample_order", "sample_refund", "sample_message", "sample_redirect", "sample_credit")
AGENT_NAMES = ("sample-support", "sample-billing", "sample-reports", "sample-trial")
CSRF_TOKEN = "x" * 32


class UserClient:
    def __init__(self, url: str, session_id: str, token: str) -> None:
        headers = {"Authorization": f"Bearer {token}", "X-CSRFToken": CSRF_TOKEN}
        cookies = {"sessionid": session_id, "csrftoken": CSRF_TOKEN}
        http_client = httpx2.Client(base_url=url, headers=headers, cookies=cookies, timeout=120, trust_env=False)
        self.get, self.post, self.stream = http_client.get, http_client.post, http_client.stream


class LargeDatasetBenchmark:
    def __init__(self, stack: ServiceStack, sample_count: int) -> None:
        setup_process = stack.run_management_command("shell", "--no-imports", "-c", SETUP_SCRIPT)
        assert setup_process.returncode == 0, setup_process.stderr
        self.stack, self.sample_count, self.dataset = stack, sample_count, json.loads(setup_process.stdout)
        clients = [UserClient(stack.url, *credentials) for credentials in self.dataset["credentials"].values()]
        self.auditor, self.reviewer, self.submitter, self.rare_submitter, self.admin = clients

    def choose_random_id(self, list_name: str) -> str:
        return random.choice(self.dataset[list_name])

    def measure_latency(
        self,
        label: str,
        target_ms: int,
        send_request: Callable[[], httpx2.Response],
        expected_status: int | None = None,
    ) -> None:
        latencies_ms = []
        for _ in range(self.sample_count + 1):
            response = send_request()
            if response.is_error or expected_status not in (None, response.status_code):
                log_tail = self.stack.processes["sayso"].log_path.read_text()[-2000:]
                raise SystemExit(f"{response.url} returned HTTP {response.status_code}.\n{log_tail}")
            latencies_ms.append(response.elapsed.total_seconds() * 1000)
        latencies_ms = sorted(latencies_ms[1:])
        p95_ms = latencies_ms[math.ceil(0.95 * len(latencies_ms)) - 1]
        median_ms = statistics.median(latencies_ms)
        print(f"{label:44}{median_ms:9.1f}{p95_ms:9.1f}{target_ms:7}{'  over' * (p95_ms > target_ms)}", flush=True)

    def measure_page_latency(self) -> None:
        reviewer, submitter, measure_latency = self.reviewer, self.submitter, self.measure_latency
        pending_calls = reviewer.get("/api/calls?attention=true&limit=500").json()["items"]

        def approve_next_call(path_template: str, body_keyword: str) -> httpx2.Response:
            call = pending_calls.pop()
            request_options = {body_keyword: {"verdict": "approve", "digest": call["digest"]}}
            return reviewer.post(path_template.format(call["id"]), headers={"HX-Request": "true"}, **request_options)

        measure_latency("queue", 50, lambda: reviewer.get("/queue"))
        measure_latency("queue, API", 50, lambda: reviewer.get("/api/calls?status=pending&limit=100"))
        measure_latency("a pending call", 50, lambda: reviewer.get(f"/queue/{random.choice(pending_calls)['id']}"))
        measure_latency("a past call", 50, lambda: reviewer.get(f"/queue/{self.choose_random_id('calls')}"))
        measure_latency("a call, API", 50, lambda: reviewer.get(f"/api/calls/{self.choose_random_id('calls')}"))
        measure_latency("a run", 50, lambda: reviewer.get(f"/runs/{self.choose_random_id('runs')}"))
        measure_latency("a run, API", 50, lambda: reviewer.get(f"/api/runs/{self.choose_random_id('runs')}"))
        measure_latency(
            "a run's timeline", 50, lambda: self.auditor.get(f"/runs/{self.choose_random_id('runs')}/timeline")
        )
        measure_latency("a decision", 50, partial(approve_next_call, "/queue/{}/decision", "data"))
        measure_latency("a decision, API", 50, partial(approve_next_call, "/api/calls/{}/decision", "json"))
        measure_latency("submitting", 50, lambda: submitter.post("/new", data={"prompt": "Hello.", "agent": "default"}))
        measure_latency("submitting, API", 50, lambda: submitter.post("/api/runs", json={"prompt": "Hello."}))

    def measure_list_latency(self) -> None:
        clients = (self.auditor, self.reviewer, self.submitter, self.rare_submitter)
        for list_name in ("runs", "calls"):
            for label, build_query in self.build_query_factories(list_name).items():
                self.measure_latency(
                    f"{list_name}: {label}", 200, partial(self.request_list_page, clients, f"/{list_name}", build_query)
                )
            self.measure_latency(
                f"{list_name}: any of these, API",
                200,
                partial(self.request_list_page, clients, f"/api/{list_name}", self.build_api_query_factory(list_name)),
            )
        self.measure_latency("overview of 30 days", 200, partial(self.request_list_page, clients, "/overview", dict))
        self.measure_latency(
            "overview of a year", 200, partial(self.request_list_page, clients, "/overview", lambda: {"days": 365})
        )
        rule = {"name": "Trial", "tool": "sample_refund", "when": "input.amount < 80", "action": "allow"}
        self.measure_latency(
            "a rule tried on recent history", 200, lambda: self.admin.post("/api/rules/trial", json=rule)
        )

    def request_list_page(
        self, clients: tuple[UserClient, ...], path: str, build_query: Callable[[], dict[str, Any]]
    ) -> httpx2.Response:
        return random.choice(clients).get(path, params=build_query())

    def build_query_factories(self, list_name: str) -> dict[str, Callable[[], dict[str, Any]]]:
        statuses = {"runs": ("completed", "waiting", "failed"), "calls": ("succeeded", "rejected", "expired")}

        def choose_date_range() -> dict[str, Any]:
            start_date = datetime.now(UTC).date() - timedelta(random.randrange(365))
            return {"since": start_date, "until": start_date + timedelta(random.choice((0, 7, 90)))}

        filter_factories = [
            lambda: {"status": random.choice(statuses[list_name])},
            lambda: {"tool": random.choice(TOOL_NAMES)},
            lambda: {"agent": random.choice(AGENT_NAMES)},
            lambda: {"person": f"{random.choice(('reviewer', 'submitter'))}{random.randint(1, 12)}"},
            choose_date_range,
        ]
        return {
            "the first page": dict,
            "any depth": lambda: {"before": self.choose_random_id(list_name)},
            "needs my attention": lambda: {"attention": "true"},
            "one filter": lambda: random.choice(filter_factories)(),
            "two filters": lambda: {
                key: value
                for filter_factory in random.sample(filter_factories, 2)
                for key, value in filter_factory().items()
            },
            "an order number": lambda: {"q": 100_000 + random.randrange(self.dataset["run_count"])},
            "words": lambda: {"q": random.choice(SEARCH_QUERIES)},
            "words and a filter": lambda: {"q": random.choice(SEARCH_QUERIES), **random.choice(filter_factories)()},
        }

    def build_api_query_factory(self, list_name: str) -> Callable[[], dict[str, Any]]:
        query_factories = list(self.build_query_factories(list_name).values())
        return lambda: {
            "cursor" if key == "before" else key: value for key, value in random.choice(query_factories)().items()
        }

    def measure_poll_latency(self) -> None:
        time.sleep(8)  # Wait until the last change is checkpointed and indexed.
        send_get, run_id = self.reviewer.get, self.choose_random_id("runs")
        call_id = send_get("/api/calls?status=pending&limit=1").json()["items"][0]["id"]

        def measure_poll(label: str, page_path: str, pattern: str, poll_path: str = "{}") -> None:
            poll_path = poll_path.format(html.unescape(re.findall(pattern, send_get(page_path).text)[0]))
            self.measure_latency(
                f"nothing new: {label}", 5, lambda: send_get(poll_path, headers={"HX-Request": "true"}), 204
            )

        measure_poll("every page", "/runs", r'"(/pulse[^"]+)"')
        measure_poll("the queue", "/queue/changes", r'data-version="([^"]+)"', "/queue/changes?version={}")
        measure_poll("a call", f"/queue/{call_id}", rf'"(/queue/{call_id}/changes[^"]+)"')
        measure_poll(
            "a run", f"/runs/{run_id}", r'data-poll-version="([^"]+)"', f"/runs/{run_id}/changes?poll_version={{}}"
        )
        measure_poll("the runs", "/runs", r'"(/runs/changes[^"]+)"')

    def measure_bulk_commands(self) -> None:
        for label, format_options in [("CSV", []), ("JSON Lines", ["--format=jsonl"])]:
            row_count, _, elapsed_seconds, peak_mb = self.measure_command(
                "export", "calls", *format_options, row_terminator=b"\n" if format_options else b"\r\n"
            )
            row_rate = row_count / elapsed_seconds
            print(f"export as {label}: {row_rate:,.0f} calls a second, {peak_mb:.0f} MB (goal: 20,000, 200)")
        _, output_tail, elapsed_seconds, peak_mb = self.measure_command("audit", "verify")
        event_count = int(re.findall(r"([\d,]+) events", output_tail)[0].replace(",", ""))
        print(
            f"audit verify: {event_count / elapsed_seconds:,.0f} events a second, {peak_mb:.0f} MB (goal: 20,000, 200)"
        )

    def measure_command(self, *arguments: str, row_terminator: bytes = b"\n") -> tuple[int, str, float, float]:
        """Run `manage.py` with `arguments`.

        Return the output's row count and last chunk, the elapsed seconds, and the peak MB of the largest process.
        """
        started_at, row_count, last_chunk = time.monotonic(), 0, b""
        command = [sys.executable, PROJECT_DIRECTORY / "manage.py", *arguments]
        with subprocess.Popen(command, env=self.stack.env, stdout=subprocess.PIPE) as process:
            while output_chunk := process.stdout.read(2**20):
                row_count, last_chunk = row_count + output_chunk.count(row_terminator), output_chunk
            _, wait_status, usage = os.wait4(process.pid, 0)
        assert wait_status == 0, f"manage.py {arguments} failed with wait status {wait_status}"
        return row_count, last_chunk.decode(errors="replace"), time.monotonic() - started_at, usage.ru_maxrss / 1024

    def measure_idle_cpu(self, duration_seconds: int = 30) -> None:
        def get_cpu_seconds() -> float:
            return sum(self.stack.processes["sayso"].apply_to_processes(lambda process: sum(process.cpu_times()[:2])))

        time.sleep(8)
        initial_cpu_seconds = get_cpu_seconds()
        time.sleep(duration_seconds)
        cpu_percent = 100 * (get_cpu_seconds() - initial_cpu_seconds) / duration_seconds
        print(f"idle, web server and worker: {cpu_percent:.1f}% of a core (goal: 2)")


@contextmanager
def start_seeded_stack(directory: Path, use_sqlite: bool, run_count: int) -> Iterator[ServiceStack]:
    data_directory = directory / ("sqlite-data" if use_sqlite else "data")
    settings = {"SAYSO_DATA_DIR": str(data_directory), "SAYSO_TOOLS": "approvals.management.seeding.tools"}
    with ExitStack() as exit_stack:
        if not use_sqlite:
            postgres, settings["DATABASE_URL"] = start_postgres(directory)
            # A clean shutdown keeps the statistics and avoids crash recovery at the next start.
            exit_stack.callback(postgres.root_process.wait)
            exit_stack.callback(postgres.root_process.send_signal, signal.SIGINT)
            redis, settings["REDIS_URL"] = start_redis(directory)
            exit_stack.callback(redis.kill_process_tree)
        stack = exit_stack.enter_context(ServiceStack(use_servers=False, **settings))
        if not data_directory.exists():
            subprocess.run(
                [sys.executable, PROJECT_DIRECTORY / "manage.py", "seed", f"--runs={run_count}"],
                env=stack.env,
                check=True,
            )
        stack.start_sayso()
        yield stack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--runs", type=int, default=250_000, help="number of runs to seed, if DIRECTORY is new")
    parser.add_argument("--samples", type=int, default=60)
    parser.add_argument("--only", default="pages,lists,polls,idle,bulk")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    with start_seeded_stack(options.directory.resolve(), options.sqlite, options.runs) as stack:
        benchmark = LargeDatasetBenchmark(stack, options.samples)
        print(f"{benchmark.dataset['run_count']:,} runs".ljust(44) + f"{'median':>9}{'95th':>9}{'goal':>7} ms")
        measurements: dict[str, Callable[[], None]] = {
            "pages": benchmark.measure_page_latency,
            "lists": benchmark.measure_list_latency,
            "polls": benchmark.measure_poll_latency,
            "idle": benchmark.measure_idle_cpu,
            "bulk": benchmark.measure_bulk_commands,
        }
        for section_name in options.only.split(","):
            measurements[section_name]()


if __name__ == "__main__":
    main()
