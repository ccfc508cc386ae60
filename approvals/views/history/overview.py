"""The overview page and its charts. Each statistic links to the filtered list of the rows that it counts."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.http import urlencode

from approvals.gate.errors import InvalidInputError
from approvals.search.overview import Overview, StatisticTotal, compute_overview
from approvals.views.access import get_request_person
from approvals.views.history.access import require_history_access
from approvals.views.history.list_page import WAIT_TIME_LABELS

PERIOD_LABELS = {"7": "7 days", "30": "30 days", "90": "90 days", "365": "12 months"}
DECIDER_LABELS = {"rule": "Rules", "person": "People"}
VISIBLE_BAR_COUNT = 6


@dataclass
class ChartBar:
    label: str
    total: StatisticTotal
    url: str
    # Relative to the chart's longest bar.
    length_percent: float = 0


@require_history_access
def show_overview(request: HttpRequest) -> HttpResponse:
    if (raw_day_count := request.GET.get("days", "30")) not in PERIOD_LABELS:
        raise InvalidInputError({"days": f"The number of days must be one of {', '.join(PERIOD_LABELS)}."})
    overview = compute_overview(get_request_person(request), int(raw_day_count))
    chart_builder, decision_count = ChartBuilder(overview), overview.compute_dimension_total("decider").count
    rule_decision_count = overview.totals_by_dimension["decider"].get("rule", StatisticTotal()).count
    context = {
        "days": raw_day_count,
        "period_labels": PERIOD_LABELS,
        "overview": overview,
        "runs_bar": ChartBar("Runs", overview.compute_dimension_total("agent"), chart_builder.build_list_url("runs")),
        "calls_bar": ChartBar(
            "Calls", overview.compute_dimension_total("status"), chart_builder.build_list_url("calls")
        ),
        "status_bars": chart_builder.build_call_count_bars("status"),
        "wait_time_bars": chart_builder.build_call_count_bars("waited", WAIT_TIME_LABELS),
        "rejection_chart": _partition_bars_by_visibility(chart_builder.build_rejection_bars()),
        "decider_bars": chart_builder.build_call_count_bars("decider", DECIDER_LABELS),
        "rule_decision_percent": 100 * rule_decision_count / decision_count if decision_count else None,
        "rule_decisions_url": chart_builder.build_list_url("calls", decider="rule"),
        "agent_cost_chart": _partition_bars_by_visibility(chart_builder.build_cost_bars("agent")),
        "submitter_cost_chart": _partition_bars_by_visibility(chart_builder.build_cost_bars("submitter")),
    }
    return render(request, "history/overview.html", context | chart_builder.build_cost_over_time_context())


class ChartBuilder:
    def __init__(self, overview: Overview) -> None:
        self.overview, self.list_urls = overview, {url_name: reverse(url_name) for url_name in ("runs", "calls")}

    def build_list_url(self, url_name: str, **filters: Any) -> str:
        period_filters: dict[str, Any] = {"since": self.overview.since, "until": self.overview.until, "zone": "UTC"}
        return f"{self.list_urls[url_name]}?{urlencode(period_filters | filters)}"

    def build_call_count_bars(self, dimension: str, labels: dict[str, str] | None = None) -> list[ChartBar]:
        """Return the call counts by `dimension`, in the order of `labels` if provided, otherwise largest first."""
        totals = self.overview.totals_by_dimension[dimension]
        labels = labels or {
            dimension_value: dimension_value
            for dimension_value in sorted(totals, key=lambda dimension_value: -totals[dimension_value].count)
        }
        bars = [
            ChartBar(
                label,
                totals.get(dimension_value, StatisticTotal()),
                self.build_list_url("calls", **{dimension: dimension_value}),
            )
            for dimension_value, label in labels.items()
        ]
        return _scale_bars(bars, "count") if totals else []

    def build_rejection_bars(self) -> list[ChartBar]:
        totals = sorted(
            self.overview.totals_by_dimension["rejected"].items(), key=lambda item: (-item[1].count, item[0])
        )
        bars = [
            ChartBar(tool, total, self.build_list_url("calls", status="rejected", tool=tool)) for tool, total in totals
        ]
        return _scale_bars(bars, "count")

    def build_cost_bars(self, dimension: str) -> list[ChartBar]:
        totals = sorted(
            self.overview.totals_by_dimension[dimension].items(), key=lambda item: (-item[1].cost_micros, item[0])
        )
        return _scale_bars(
            [
                ChartBar(dimension_value, total, self.build_list_url("runs", **{dimension: dimension_value}))
                for dimension_value, total in totals
            ],
            "cost_micros",
        )

    def build_cost_over_time_context(self) -> dict[str, Any]:
        start_date, day_count = self.overview.since, (self.overview.until - self.overview.since).days + 1
        time_unit = "day" if day_count <= 31 else "week" if day_count <= 100 else "month"

        def get_bucket_start(day: date) -> date:
            return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[time_unit])

        bars = []
        for _, bucket in groupby(
            (start_date + timedelta(day_offset) for day_offset in range(day_count)), get_bucket_start
        ):
            bucket_dates = list(bucket)
            label = (
                _format_date(bucket_dates[0])
                if len(bucket_dates) == 1
                else f"{_format_date(bucket_dates[0])} to {_format_date(bucket_dates[-1])}"
            )
            total = sum(
                (self.overview.runs_by_day.get(day, StatisticTotal()) for day in bucket_dates), StatisticTotal()
            )
            bars.append(
                ChartBar(label, total, self.build_list_url("runs", since=bucket_dates[0], until=bucket_dates[-1]))
            )
        max_cost_micros = max(bar.total.cost_micros for bar in bars)
        return {
            "time_unit": time_unit,
            "cost_over_time_bars": _scale_bars(bars, "cost_micros"),
            "max_cost_micros": max_cost_micros,
        }


def _format_date(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def _scale_bars(bars: list[ChartBar], attribute_name: str) -> list[ChartBar]:
    max_value = max((getattr(bar.total, attribute_name) for bar in bars), default=0)
    for bar in bars:
        # The minimum length keeps a small nonzero value visible.
        bar.length_percent = (
            max(0.8, round(100 * value / max_value, 1)) if (value := getattr(bar.total, attribute_name)) else 0
        )
    return bars


def _partition_bars_by_visibility(bars: list[ChartBar]) -> dict[str, list[ChartBar]]:
    return {"visible_bars": bars[:VISIBLE_BAR_COUNT], "collapsed_bars": bars[VISIBLE_BAR_COUNT:]}
