"""Finds the problems that `/healthz` and the metrics report."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from approvals.actions.site.data_directory import data_directory_monitor
from approvals.models import ClockReading, Run
from approvals.worker.sweep import MAX_SUSPECT_RUNS_BY_TAKEOVERS

MAX_RUN_WAIT = timedelta(seconds=60)
MAX_CLOCK_SKEW = timedelta(seconds=5)


def find_problems(worker_count: int) -> dict[str, str | None]:
    """Return the message of each kind of problem, or None for a kind that is absent."""
    return {
        "data_directory": data_directory_monitor.find_problem(),
        "stuck_runs": _find_stuck_runs_problem(worker_count),
        "clock": _find_clock_problem(),
    }


def _find_stuck_runs_problem(worker_count: int) -> str | None:
    running_runs = Run.objects.filter(status="running")
    overdue_runs = Run.objects.filter(status="queued", due_at__lt=timezone.now() - MAX_RUN_WAIT)
    if not worker_count:
        return "Runs are stuck, because no worker is alive." if running_runs.exists() or overdue_runs.exists() else None
    # A backlog behind busy workers is not stuck, nor is a suspect run that waits to be isolated.
    if (
        overdue_runs.exclude(takeovers__in=MAX_SUSPECT_RUNS_BY_TAKEOVERS).exists()
        and running_runs.count() < worker_count * settings.SAYSO_WORKER_THREADS / 2
    ):
        return f"Runs have been due for over {MAX_RUN_WAIT.seconds} seconds, although the workers have free threads."
    return None


def _find_clock_problem() -> str | None:
    read_at = ClockReading.objects.values_list("read_at", flat=True).first()
    if read_at and (skew := read_at - timezone.now()) > MAX_CLOCK_SKEW:
        return f"The clock is {skew.total_seconds():,.0f} seconds behind its last reading, so due times are late."
    return None
