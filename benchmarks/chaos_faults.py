"""Fault injection for the chaos run: kills and suspends processes. Faults in different processes may overlap."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.processes import wait_until

# Durations both shorter and longer than the 15-second lease.
SUSPENSION_SECONDS = (2, 8, 20, 25)
# A worker that has run this long without suspension has sent every payment that it claimed earlier.
IN_FLIGHT_TIMEOUT_SECONDS = 10


class FaultInjector:
    def __init__(self, stack, worker_names, rng):
        self.processes, self.worker_names, self.rng = stack.processes, worker_names, rng
        self.target_names = [
            *worker_names,
            *worker_names,
            *(process_name for process_name in ("web", "redis", "postgres") if process_name in stack.processes),
        ]
        self.started_count, self.counts, self.faulted_names = 0, Counter(), set()
        self.resumed_at, self.killed_at = dict.fromkeys(worker_names, 0.0), dict.fromkeys(worker_names, 0.0)

    def inject_faults(self, fault_count, mean_interval_seconds):
        with ThreadPoolExecutor(len(self.target_names)) as pool:
            futures = []
            for _ in range(fault_count):
                time.sleep(self.rng.uniform(0, 2 * mean_interval_seconds))
                process_name, is_kill = self.rng.choice(self.target_names), self.rng.random() < 0.5
                duration_seconds = self.rng.uniform(0, 3) if is_kill else self.rng.choice(SUSPENSION_SECONDS)
                wait_until(
                    lambda process_name=process_name: process_name not in self.faulted_names,
                    f"recovery of {process_name}",
                    300,
                )
                self.faulted_names.add(process_name)
                self.counts[f"{process_name.split()[0]} {'killed' if is_kill else 'frozen'}"] += 1
                self.started_count += 1
                futures.append(
                    pool.submit(
                        self._kill_and_restart_process if is_kill else self._suspend_and_resume_process,
                        process_name,
                        duration_seconds,
                    )
                )
        for future in futures:
            future.result()

    def can_attempt_be_in_flight(self, claimed_at):
        """Return True if a worker may still execute an attempt claimed at `claimed_at`.

        The result is False once each worker has been killed or has run for `IN_FLIGHT_TIMEOUT_SECONDS` since
        then.
        """
        drained_workers = [
            process_name
            for process_name in self.worker_names
            if time.time() - max(self.resumed_at[process_name], claimed_at) > IN_FLIGHT_TIMEOUT_SECONDS
        ]
        return any(
            process_name not in drained_workers and self.killed_at[process_name] < claimed_at
            for process_name in self.worker_names
        )

    def _kill_and_restart_process(self, process_name, duration_seconds):
        process = self.processes[process_name]
        # Suspend first, so that it cannot fork a child that the kill would miss.
        process.suspend_process_tree()
        killed_at = time.time()
        process.kill_process_tree()
        time.sleep(duration_seconds)
        self.killed_at[process_name] = killed_at
        process.start_process()
        self._wait_for_recovery(process_name)

    def _suspend_and_resume_process(self, process_name, duration_seconds):
        self.resumed_at[process_name] = float("inf")
        self.processes[process_name].suspend_process_tree()
        time.sleep(duration_seconds)
        self.processes[process_name].resume_process_tree()
        self.resumed_at[process_name] = time.time()
        self._wait_for_recovery(process_name)

    def _wait_for_recovery(self, process_name):
        # Let the process claim runs or receive requests, or the next fault would affect an idle process.
        time.sleep(6)
        self.faulted_names.remove(process_name)
