"""Prometheus metrics. They are read from the database, so every web process reports the same values.

Queries read only unfinished runs and open calls, through an index, so their cost does not grow with history.
"""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import Count, Min, Q
from django.http import HttpResponse
from django.utils import timezone
from ninja import Router
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from approvals.api.auth import ApiRequest, get_request_person
from approvals.gate.errors import NotAllowedError
from approvals.models import Call, MetricCounter, Role, Run, Site, Worker
from approvals.models.run import UNFINISHED_STATUSES
from approvals.worker.health import find_problems

router = Router(tags=["operations"])


@router.get("/metrics", operation_id="approvals_api_metrics_metrics")
def get_metrics(request: ApiRequest) -> HttpResponse:
    """Return metrics in the Prometheus text format. Requires the auditor or admin role."""
    if not get_request_person(request).has_role(Role.AUDITOR, Role.ADMIN):
        raise NotAllowedError("GET /api/metrics requires the auditor or admin role.")
    return HttpResponse(generate_latest(MetricsCollector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class MetricsCollector:
    def collect(self) -> list[Metric]:
        return [
            *_collect_call_metrics(),
            *_collect_run_metrics(),
            *_collect_site_metrics(),
            *_collect_counter_metrics(),
        ]


def _collect_call_metrics() -> Iterator[Metric]:
    pending_filter, unknown_filter = Q(status="pending"), Q(status="unknown")
    queue_stats = Call.objects.filter_in_queue().aggregate(
        pending=Count("id", filter=pending_filter),
        oldest=Min("parked_at", filter=pending_filter),
        unknown=Count("id", filter=unknown_filter),
    )
    yield GaugeMetricFamily("sayso_queue_depth", "Calls that wait for a decision.", queue_stats["pending"])
    yield GaugeMetricFamily(
        "sayso_queue_age_seconds", "The longest wait for a decision.", _compute_age_seconds(queue_stats["oldest"])
    )
    yield GaugeMetricFamily("sayso_unknown_calls", "Calls whose outcome a person must state.", queue_stats["unknown"])


def _collect_run_metrics() -> Iterator[Metric]:
    unfinished_runs = Run.objects.filter(status__in=UNFINISHED_STATUSES).values_list("status")
    stats_by_status = {
        status: status_stats for status, *status_stats in unfinished_runs.annotate(Count("id"), due=Min("due_at"))
    }
    run_gauge = GaugeMetricFamily("sayso_runs", "Unfinished runs.", labels=["status"])
    for status in UNFINISHED_STATUSES:
        run_gauge.add_metric([status], stats_by_status[status][0] if status in stats_by_status else 0)
    yield run_gauge
    oldest_due_at = stats_by_status["queued"][1] if "queued" in stats_by_status else None
    yield GaugeMetricFamily(
        "sayso_run_wait_seconds", "The longest wait of a due run for a worker.", _compute_age_seconds(oldest_due_at)
    )


def _collect_site_metrics() -> Iterator[Metric]:
    worker_count = Worker.objects.filter_alive().count()
    yield GaugeMetricFamily("sayso_workers", "Workers whose lease holds.", worker_count)
    yield GaugeMetricFamily("sayso_paused", "1 while the pause switch is on.", int(Site.objects.get().paused))
    problem_gauge = GaugeMetricFamily("sayso_problem", "1 while /healthz reports the problem.", labels=["kind"])
    for problem_kind, message in find_problems(worker_count).items():
        problem_gauge.add_metric([problem_kind], int(bool(message)))
    yield problem_gauge


def _collect_counter_metrics() -> Iterator[Metric]:
    counts_by_name = dict(MetricCounter.objects.values_list("name", "count"))
    yield CounterMetricFamily(
        "sayso_takeovers", "Runs taken over from a lost worker.", counts_by_name.get("takeover", 0)
    )
    error_counter = CounterMetricFamily("sayso_model_errors", "Requests to the model that failed.", labels=["kind"])
    for error_kind in ("rate_limit", "passing", "lasting"):
        error_counter.add_metric([error_kind], counts_by_name.get(f"model.{error_kind}", 0))
    yield error_counter


def _compute_age_seconds(timestamp: datetime | None) -> float:
    return max(0, (timezone.now() - timestamp).total_seconds()) if timestamp else 0
