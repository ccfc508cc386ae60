"""Measure the throughput of one and two workers with a slow model, and of the embedded stores.

python -m benchmarks.capacity
"""

import asyncio

import aiohttp

from benchmarks.race import LOOKUP_TURN, LoadDriver
from tests.support.service_stack import ServiceStack

RUN_COUNT, THREAD_COUNT = 400, 50


async def measure_runs_per_second(stack: ServiceStack, concurrency: int, latency_seconds: float) -> float:
    headers = {"Authorization": f"Bearer {stack.create_token('racer', 'submitter', 'reviewer')}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=16)) as http_session:
        driver = LoadDriver(stack, http_session)
        await driver.complete_runs(40, 20, [LOOKUP_TURN])  # Warm-up, not measured.
        return RUN_COUNT / await driver.complete_runs(RUN_COUNT, concurrency, [LOOKUP_TURN], latency_seconds)


def main() -> None:
    for worker_count in (1, 2):
        with ServiceStack(use_servers=True, SAYSO_WORKER_THREADS=str(THREAD_COUNT)) as stack:
            for index in range(1, worker_count):
                stack.start_sayso("worker", f"worker{index}")
            stack.start_sayso()
            run_rate = asyncio.run(measure_runs_per_second(stack, RUN_COUNT, latency_seconds=1))
            print(f"{worker_count} of {THREAD_COUNT} threads, the model taking 1 s a turn: {run_rate:.1f} runs/s")
    with ServiceStack(use_servers=False) as stack:
        stack.start_sayso()
        run_rate = asyncio.run(measure_runs_per_second(stack, 32, latency_seconds=0))
        print(f"embedded stores, instant model: {run_rate:.1f} runs/s")


if __name__ == "__main__":
    main()
