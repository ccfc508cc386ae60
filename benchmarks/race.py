"""Compare Sayso with its peers on the same workloads, over HTTP, each on a fresh PostgreSQL.

    python -m benchmarks.race sayso dbos langgraph bare [--only busy,resume] [--rounds 3] [--json FILE]

busy    300 runs (two reads, one approved payment, a final answer), 32 at a time, no model latency
resume  one waiting run at a time: from the approval to the effect, and to the next model request
long    one run of 200 turns, each with a 2 KB result
crowd   400 busy runs at once, with a model latency of 2 s per turn (6 s is the lower bound)

CPU and memory include the system under test with its database and broker, but not the mock API or this driver.
The peers are installed into a virtual environment of their own, from peers/requirements.txt.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import aiohttp
import psycopg

from tests.support.mock_api import PROJECT_DIRECTORY
from tests.support.processes import ManagedProcess
from tests.support.service_stack import ServiceStack

Metrics = dict[str, float]
LOOKUP_TURN = {"calls": [["lookup", {"seed": 1}], ["lookup", {"seed": 2}]], "text": "Checking the order first. " * 4}
FINAL_ANSWER = "The payment is made and the order is closed. " * 8


class LoadDriver:
    def __init__(self, stack: ServiceStack, http_session: aiohttp.ClientSession) -> None:
        self.stack, self.http_session = stack, http_session

    async def request_json(self, url: str, body: object = None) -> Any:
        async with self.http_session.request("POST" if body else "GET", url, json=body) as response:
            if not response.ok:
                raise RuntimeError(f"{url} returned HTTP {response.status}: {(await response.text())[:300]}")
            return await response.json()

    async def submit_run(self, initial_turns: list[Any], latency_seconds: float = 0) -> str:
        tag = uuid.uuid4().hex
        script = {
            "tag": tag,
            "latency": latency_seconds,
            "turns": [*initial_turns, {"calls": [["pay", {"tag": tag}]]}, FINAL_ANSWER],
        }
        await self.request_json(
            f"{self.stack.url}/api/runs", {"prompt": f"SCRIPT:{json.dumps(script)}", "max_turns": 500}
        )
        return tag

    async def list_pending_calls(self) -> list[Any]:
        return (await self.request_json(f"{self.stack.url}/api/calls?status=pending&limit=100"))["items"]

    async def approve_call(self, call: Any) -> None:
        decision = {"verdict": "approve", "digest": call["digest"]}
        await self.request_json(f"{self.stack.url}/api/calls/{call['id']}/decision", decision)

    async def get_request_totals(self) -> Any:
        totals = await self.request_json(f"{self.stack.mock_api.url}/totals")
        if totals["violations"]:
            raise RuntimeError(totals["violations"][0])
        return totals

    async def complete_runs(
        self, run_count: int, concurrency: int, initial_turns: list[Any], latency_seconds: float = 0
    ) -> float:
        """Complete `run_count` runs, `concurrency` at a time, approving every call. Return the elapsed seconds."""
        initial_totals, started_at = await self.get_request_totals(), time.monotonic()
        submitted_count = completed_count = 0
        while completed_count < run_count:
            new_run_count = min(run_count - submitted_count, concurrency - (submitted_count - completed_count))
            submitted_count += new_run_count
            submit_coroutines = [self.submit_run(initial_turns, latency_seconds) for _ in range(new_run_count)]
            await asyncio.gather(
                *submit_coroutines, *map(self.approve_call, await self.list_pending_calls()), asyncio.sleep(0.05)
            )
            totals = await self.get_request_totals()
            completed_count = totals["answers"] - initial_totals["answers"]
        if totals["effects"] - initial_totals["effects"] != run_count:
            raise RuntimeError(
                f"Expected {run_count} side effects, got {totals['effects'] - initial_totals['effects']}"
            )
        return time.monotonic() - started_at

    def list_measured_processes(self) -> list[ManagedProcess]:
        return [process for name, process in self.stack.processes.items() if name != "mock_api"]

    def get_cpu_seconds(self) -> float:
        return sum(
            sum(managed_process.apply_to_processes(lambda process: sum(process.cpu_times()[:4])))
            for managed_process in self.list_measured_processes()
        )

    def get_memory_mb(self) -> float:
        pss_bytes = sum(
            sum(managed_process.apply_to_processes(lambda process: process.memory_full_info().pss))
            for managed_process in self.list_measured_processes()
        )
        return pss_bytes / 2**20

    def get_database_mb(self) -> float:
        with psycopg.connect(self.stack.env["DATABASE_URL"]) as connection:
            return connection.execute("select pg_database_size(current_database())").fetchone()[0] / 2**20

    async def measure_throughput(self) -> Metrics:
        initial_cpu_seconds = self.get_cpu_seconds()
        elapsed_seconds = await self.complete_runs(300, 32, [LOOKUP_TURN])
        return {
            "busy: runs/s": 300 / elapsed_seconds,
            "busy: CPU ms/run": (self.get_cpu_seconds() - initial_cpu_seconds) / 0.3,
        }

    async def measure_resume_latency(self) -> Metrics:
        effect_latencies, model_latencies = [], []
        for _ in range(20):
            tag = await self.submit_run([LOOKUP_TURN])
            while not (pending_calls := await self.list_pending_calls()):
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.1)
            approved_at = time.time()
            await self.approve_call(pending_calls[0])
            log_url = f"{self.stack.mock_api.url}/log?tag={tag}"
            while len((mock_log := await self.request_json(log_url))["requests"]) < 3:
                await asyncio.sleep(0.1)
            effect_latencies.append(mock_log["effects"][0]["at"] - approved_at)
            model_latencies.append(mock_log["requests"][-1]["at"] - approved_at)
        return {
            "resume: ms to effect": 1000 * statistics.median(effect_latencies),
            "resume: ms to model": 1000 * statistics.median(model_latencies),
        }

    async def measure_long_run(self) -> Metrics:
        initial_database_mb, initial_cpu_seconds = self.get_database_mb(), self.get_cpu_seconds()
        turns = [{"calls": [["lookup", {"size": 2000, "seed": seed}]]} for seed in range(198)]
        elapsed_seconds = await self.complete_runs(1, 1, turns)
        return {
            "long: s": elapsed_seconds,
            "long: CPU ms/turn": (self.get_cpu_seconds() - initial_cpu_seconds) / 0.2,
            "long: MB stored": self.get_database_mb() - initial_database_mb,
        }

    async def measure_concurrent_runs(self) -> Metrics:
        load_task, peak_mb = asyncio.create_task(self.complete_runs(400, 400, [LOOKUP_TURN], latency_seconds=2)), 0.0
        while not load_task.done():
            await asyncio.wait([load_task], timeout=2)
            peak_mb = max(peak_mb, await asyncio.to_thread(self.get_memory_mb))
        return {"crowd: s": load_task.result(), "crowd: peak MB": peak_mb}


async def run_workloads(stack: ServiceStack, token: str, workloads: list[str]) -> Metrics:
    headers, connector = {"Authorization": f"Bearer {token}"}, aiohttp.TCPConnector(limit=16)
    async with asyncio.timeout(600), aiohttp.ClientSession(headers=headers, connector=connector) as http_session:
        driver, metrics = LoadDriver(stack, http_session), {}
        await driver.complete_runs(40, 20, [LOOKUP_TURN])  # Warm-up, not measured.
        measurements = {
            "busy": driver.measure_throughput,
            "resume": driver.measure_resume_latency,
            "long": driver.measure_long_run,
            "crowd": driver.measure_concurrent_runs,
        }
        for workload in workloads:
            metrics |= await measurements[workload]()
        return metrics


@cache
def install_peer_environment() -> Path:
    """Install the peers into their own virtual environment and return the path of its interpreter."""
    venv_directory = PROJECT_DIRECTORY / ".venv" / "peers"
    uv_command = [sys.executable, "-m", "uv", "--quiet"]
    requirements_path = PROJECT_DIRECTORY / "benchmarks/peers/requirements.txt"
    subprocess.run([*uv_command, "venv", "--allow-existing", "--python", sys.executable, venv_directory], check=True)
    subprocess.run(
        [*uv_command, "pip", "install", "--compile-bytecode", "--python", venv_directory, "-r", requirements_path],
        check=True,
    )
    return venv_directory / "bin/python"


def benchmark_system(system_name: str, workloads: list[str]) -> Metrics:
    with ServiceStack(use_servers=True) as stack:
        if system_name == "sayso":
            stack.start_sayso()
            token = stack.create_token("racer", "submitter", "reviewer")
        else:
            stack.processes.pop("redis").kill_process_tree()
            command = [install_peer_environment(), "-m", "benchmarks.peers.server", system_name, stack.port]
            log_path = stack.directory / "peer.log"
            stack.processes["peer"] = ManagedProcess(
                command, log_path, stack.is_server_healthy, env=stack.env, cwd=PROJECT_DIRECTORY
            )
            token = "unused"
        return asyncio.run(run_workloads(stack, token, workloads))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("systems", nargs="+")
    parser.add_argument("--only", default="busy,resume,long,crowd")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for system_name in options.systems * options.rounds:
        for metric_name, value in benchmark_system(system_name, options.only.split(",")).items():
            samples[metric_name][system_name].append(value)
    median_metrics = {
        metric_name: {
            system_name: statistics.median(sample_values) for system_name, sample_values in values_by_system.items()
        }
        for metric_name, values_by_system in samples.items()
    }
    print(" " * 22, *(f"{system_name:>10}" for system_name in options.systems))
    for metric_name, values_by_system in median_metrics.items():
        print(f"{metric_name:22}", *(f"{value:10.1f}" for value in values_by_system.values()))
    if options.json:
        options.json.write_text(json.dumps(median_metrics))


if __name__ == "__main__":
    main()
