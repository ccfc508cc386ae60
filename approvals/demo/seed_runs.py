"""Simulates a year of runs and inserts them in bulk."""

import gc
import multiprocessing
import os
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import Any

from django.db import connection, models, transaction
from django.utils import timezone

from approvals.audit import checkpoints
from approvals.db.bulk_insert import insert_rows
from approvals.db.compiled_queries import list_column_names
from approvals.demo import seed_policy
from approvals.demo.run_simulator import RunSimulator, SimulationContext
from approvals.gate.policy import get_current_policy
from approvals.gate.setups import store_setup
from approvals.management.seeding import tools
from approvals.models import Call, Event, Run
from approvals.search import index, indexer
from tools import Tool

YEAR = timedelta(days=365)
RUNS_PER_BATCH = 250
# The mean is 4.
CALLS_PER_RUN = (0, 2, 3, 4, 4, 5, 6, 8)
RUNS_PER_PENDING_CALL = 25


def generate_runs(run_count: int) -> Iterator[int]:
    """Generate and store `run_count` runs. Yields the size of each batch once it is written."""
    policy = get_current_policy()
    sample_tools = [value for value in vars(tools).values() if isinstance(value, Tool)]
    agents = [agent for agent in policy.agents.values() if agent.name in seed_policy.AGENTS]
    setup_digests = {agent.name: store_setup(agent, policy, sample_tools) for agent in agents}
    write_run_batch = partial(_write_run_batch, setup_digests, timezone.now(), run_count)
    if len(start_indexes := range(0, run_count, RUNS_PER_BATCH)) == 1:
        yield write_run_batch(0)
        return
    with transaction.atomic():
        index.acquire_index_lock()
    connection.close()  # forked processes must not share the connection
    with multiprocessing.get_context("fork").Pool(min(8, os.cpu_count() or 1), _configure_bulk_loading) as pool:
        yield from pool.imap_unordered(write_run_batch, start_indexes)


def finalize_seeding() -> None:
    with connection.cursor() as cursor:
        # Without statistics the first queries would be planned for empty tables.
        can_vacuum = connection.vendor == "postgresql" and not connection.in_atomic_block
        cursor.execute("ANALYZE")
        checkpoints.sign_pending_changes()
        indexer.index_pending_changes()
        if can_vacuum:
            cursor.execute("VACUUM ANALYZE")


def _configure_bulk_loading() -> None:
    gc.set_threshold(100_000)
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET synchronous_commit = off; SET idle_in_transaction_session_timeout = 0")
            cursor.execute("SET gin_pending_list_limit = '32MB'; SET work_mem = '128MB'")
        else:
            cursor.execute("PRAGMA synchronous = OFF")
            cursor.execute("PRAGMA busy_timeout = 600000")


def _write_run_batch(setup_digests: dict[str, str], end_time: datetime, run_count: int, start_index: int) -> int:
    context = SimulationContext(get_current_policy(), setup_digests, end_time)
    run_transactions, index_data = [], []
    for run_index in range(start_index, min(run_count, start_index + RUNS_PER_BATCH)):
        simulator = RunSimulator(context, run_index, end_time - YEAR * (run_count - run_index) / run_count)
        # Every second run among the newest ends with a pending call.
        should_end_waiting = run_index % 2 == 1 and run_count - run_index <= 2 * (run_count // RUNS_PER_PENDING_CALL)
        run_transactions.append(
            run_transaction := simulator.simulate_run(
                CALLS_PER_RUN[run_index % len(CALLS_PER_RUN)], should_end_waiting=should_end_waiting
            )
        )
        index_data.append(
            index.RunIndexData.from_run(
                run_transaction.run,
                run_transaction.modified_calls.values(),
                run_transaction.modified_calls.values(),
                run_transaction.events,
            )
        )
    rows_by_model: dict[type[models.Model], list[Any]] = {
        Run: [run_transaction.run for run_transaction in run_transactions],
        Call: [call for run_transaction in run_transactions for call in run_transaction.modified_calls.values()],
        Event: [event for run_transaction in run_transactions for event in run_transaction.events],
    }
    with transaction.atomic():
        for model, rows in rows_by_model.items():
            insert_rows(model, list_column_names(model), map(attrgetter(*list_column_names(model)), rows))
        index.store_index_data(index_data)
    return len(run_transactions)
