"""Defines the only Celery task. Its message contains only run ids; each run's next step is read from the database."""

from functools import cache
from uuid import UUID

from celery import shared_task

from approvals.gate.wakeup import WAKE_TASK_NAME
from approvals.worker.runtime import WorkerRuntime


@cache
def get_worker_runtime() -> WorkerRuntime:
    return WorkerRuntime()


@shared_task(name=WAKE_TASK_NAME)
def schedule_runs(run_ids: list[str]) -> None:
    get_worker_runtime().scheduler.schedule_runs(map(UUID, run_ids))
