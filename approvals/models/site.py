"""Models for installation-wide state, rate limits and worker leases."""

import secrets
from datetime import timedelta

from django.db import models
from django.db.models.functions import Now


def new_policy_version() -> int:
    # Random, because after a restore a counter would repeat versions that a process has cached.
    return secrets.randbits(53)


class Site(models.Model):
    """The singleton row of installation-wide state."""

    # Replaced on every change to people, agents, rules or the pause switch.
    policy_version = models.BigIntegerField(default=new_policy_version)
    paused = models.BooleanField(default=False)
    pause_reason = models.TextField(blank=True)
    # The sequence number and head hash of the site chain, whose events belong to no run.
    seq = models.IntegerField(default=0)
    head = models.CharField(max_length=64, default="")
    # The last restore, and the salt of its confirmation link. The salt is empty unless Sayso is suspended.
    restored_at = models.DateTimeField(null=True)
    confirmation_salt = models.CharField(max_length=32, default="")

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="site_one_row")]

    def __str__(self) -> str:
        return "site"


class ClockReading(models.Model):
    """The singleton row with the newest reading of the wall clock, which reveals when the clock is set back."""

    host = models.CharField(max_length=300)
    read_at = models.DateTimeField()
    # The size of the last backward step, and the `[run id, due times]` pairs that are not yet corrected for it.
    step = models.DurationField(default=timedelta)
    outdated_due_times = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"clock of {self.host}"


class ModelRateLimit(models.Model):
    """The newest API rate limit of `model`. No worker sends a request for that model before `expires_at`."""

    model = models.CharField(primary_key=True, max_length=200)
    expires_at = models.DateTimeField()
    duration = models.DurationField()

    def __str__(self) -> str:
        return f"rate limit of {self.model}"


class WorkerQuerySet(models.QuerySet["Worker"]):
    def filter_alive(self) -> WorkerQuerySet:
        return self.filter(lease_until__gt=Now())


class Worker(models.Model):
    """A worker process that is not known to have exited. Its lease covers every run and call with its `worker_id`."""

    id = models.UUIDField(primary_key=True)
    host = models.CharField(max_length=300)
    pid = models.IntegerField()
    lease_until = models.DateTimeField()
    # This worker's SAYSO_LEASE_SECONDS.
    lease_seconds = models.FloatField(default=15)

    objects = WorkerQuerySet.as_manager()

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host.split()[0]}"
