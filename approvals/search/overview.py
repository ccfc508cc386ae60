"""Run and call totals for a date range, restricted to the rows that are visible to one person."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta

from django.db.models import Q, Sum
from django.utils import timezone

from approvals.models import DailyStatistic, Person, Role
from approvals.models.audience import build_audience_filter
from approvals.models.index import ALL_OWNERS
from approvals.search import indexer

MAX_DAYS = 3660
SUM_EXPRESSIONS = (Sum("count"), Sum("cost_micros"), Sum("unpriced"))


@dataclass(frozen=True)
class StatisticTotal:
    count: int = 0
    # The sum over runs with a known cost. `unpriced` counts the other runs.
    cost_micros: int = 0
    unpriced: int = 0

    @property
    def known_cost_micros(self) -> int | None:
        """The value of `cost_micros`, or None if it is zero and some runs are unpriced."""
        return None if self.unpriced and not self.cost_micros else self.cost_micros

    def __add__(self, other: StatisticTotal) -> StatisticTotal:
        return StatisticTotal(
            self.count + other.count, self.cost_micros + other.cost_micros, self.unpriced + other.unpriced
        )


@dataclass(frozen=True)
class Overview:
    since: date
    until: date
    # Calls by "status", "decider", "waited" and the tool that was "rejected"; runs by "agent" and "submitter".
    totals_by_dimension: dict[str, dict[str, StatisticTotal]]
    runs_by_day: dict[date, StatisticTotal]

    def compute_dimension_total(self, dimension: str) -> StatisticTotal:
        return sum(self.totals_by_dimension[dimension].values(), StatisticTotal())


def compute_overview(person: Person, day_count: int) -> Overview:
    """Return the totals visible to `person` for the last `day_count` UTC days, including today.

    Raises `IndexNotReadyError`.
    """
    indexer.refresh_index_for_read()
    end_date = timezone.now().date()
    start_date = end_date - timedelta(days=day_count - 1)
    statistics = DailyStatistic.objects.filter(
        _build_visibility_filter(person), day__range=(start_date, end_date), count__gt=0
    )
    totals_by_dimension: dict[str, dict[str, StatisticTotal]] = defaultdict(dict)
    for dimension, dimension_value, *column_sums in statistics.values_list("name", "key").annotate(*SUM_EXPRESSIONS):
        totals_by_dimension[dimension][dimension_value] = StatisticTotal(*column_sums)
    daily_rows = statistics.filter(name="agent").values_list("day").annotate(*SUM_EXPRESSIONS)
    return Overview(
        start_date,
        end_date,
        totals_by_dimension,
        {day: StatisticTotal(*column_sums) for day, *column_sums in daily_rows},
    )


def _build_visibility_filter(person: Person) -> Q:
    """Return the filter for the `DailyStatistic` rows visible to `person`. Mirrors `Run.is_visible_to`."""
    if person.has_role(Role.AUDITOR):
        return Q(owner=ALL_OWNERS)
    if person.has_role(Role.REVIEWER):
        audience_filter = build_audience_filter(person)
        return (Q(owner=ALL_OWNERS) & audience_filter) | (Q(owner=person.pk) & ~audience_filter)
    return Q(owner=person.pk)
