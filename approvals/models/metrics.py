"""Counters of rare events for the metrics, which would otherwise need a full scan of the audit trail."""

from django.db import models
from django.db.models import F


class MetricCounter(models.Model):
    name = models.CharField(primary_key=True, max_length=40)
    count = models.BigIntegerField(default=0)

    class Meta:
        db_table = "approvals_tally"

    def __str__(self) -> str:
        return f"{self.name}: {self.count}"

    @staticmethod
    def increment_counter(name: str) -> None:
        counter_rows = MetricCounter.objects.filter(name=name)
        if not counter_rows.update(count=F("count") + 1):
            MetricCounter.objects.bulk_create([MetricCounter(name)], ignore_conflicts=True)
            counter_rows.update(count=F("count") + 1)
