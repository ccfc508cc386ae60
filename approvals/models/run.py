"""The Run model: the execution state of one task. Only `approvals.gate.run_transaction` writes these rows."""

from decimal import Decimal
from pathlib import Path

from django.conf import settings
from django.db import models
from django.db.models import Q

from approvals.models import json_shapes
from approvals.models.agent import SCRIPTED_MODEL
from approvals.models.audience import build_visibility_filter, is_in_audience
from approvals.models.json_text import JsonText, has_damaged_column
from approvals.models.person import Person, Role

UNFINISHED_STATUSES = ("queued", "running", "waiting")


class RunQuerySet(models.QuerySet["Run"]):
    def filter_visible_to(self, person: Person) -> RunQuerySet:
        return self.filter(build_visibility_filter(person))


class Run(models.Model):
    class Status(models.TextChoices):
        QUEUED = "queued"  # waits for a worker from `due_at` or, if that is null, for the pause to end
        RUNNING = "running"  # under the lease of `worker_id`
        WAITING = "waiting"  # waits for a person; uses no thread and no broker message
        COMPLETED = "completed"  # the model answered
        STOPPED = "stopped"  # by a limit, an expiry, a refusal or a truncated response
        FAILED = "failed"  # by a permanent error
        CANCELLED = "cancelled"  # by a person

    # UUIDv7, so id order is creation order.
    id = models.UUIDField(primary_key=True)
    created_at = models.DateTimeField()
    submitter = models.ForeignKey(Person, models.PROTECT, related_name="runs", db_index=False)
    # Names are copied at submission and never updated.
    submitter_name = models.CharField(max_length=150)
    agent_id = models.BigIntegerField()
    agent_name = models.CharField(max_length=64)
    model = models.CharField(max_length=200)
    title = models.CharField(max_length=200)
    max_turns = models.IntegerField()
    tool_choice_json = models.TextField(default="")
    idempotency_key = models.CharField(max_length=255, default="")
    setup_digest = models.CharField(max_length=64, default="")

    status = models.CharField(max_length=10, choices=Status, default="queued")
    reason = models.TextField(default="")
    answer = models.TextField(default="")
    # A warning for people, such as a result that arrived after its call became terminal.
    flag = models.TextField(default="")
    ended_at = models.DateTimeField(null=True)
    # True once any call has entered the review queue.
    reviewed = models.BooleanField(default=False)
    # The union of the calls' audiences: the reviewers who see the run. Derived, and not covered by the seal.
    audience = models.TextField(default="")

    turn = models.IntegerField(default=0)
    # Whether the newest turn has calls whose results are not yet in the transcript.
    turn_open = models.BooleanField(default=False)
    turns_since_person = models.IntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    # Millionths of a dollar. Null if the model has no known price.
    cost_micros = models.BigIntegerField(null=True, default=0)
    # Agent loop state that persists between turns. Written by `update_memory`.
    memory_json = models.TextField(default="{}")

    worker_id = models.UUIDField(null=True)
    due_at = models.DateTimeField(null=True)
    takeovers = models.IntegerField(default=0)

    # Every write checks and increments the version, for optimistic locking.
    version = models.IntegerField(default=0)
    # The sequence number and head hash of the last event in the run's chain.
    seq = models.IntegerField(default=0)
    head = models.CharField(max_length=64, default="")
    # Authenticates this row together with the newest turn's calls.
    seal = models.CharField(max_length=80, default="")
    checkpointed = models.BooleanField(default=False)

    tool_choice = JsonText("tool_choice_json", json_shapes.is_tool_choice)
    memory = JsonText("memory_json", json_shapes.is_object, "{}")
    is_damaged = property(has_damaged_column)

    objects = RunQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["status", "id"], name="run_by_status"),
            models.Index(fields=["submitter", "id"], name="run_by_submitter"),
            models.Index(fields=["submitter"], condition=Q(status__in=UNFINISHED_STATUSES), name="run_unfinished"),
            models.Index(fields=["id"], condition=Q(checkpointed=False), name="run_not_checkpointed"),
            models.Index(fields=["audience"], condition=Q(audience__gt=""), name="run_by_audience"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["submitter", "idempotency_key"], condition=~Q(idempotency_key=""), name="run_one_per_key"
            ),
            models.CheckConstraint(
                condition=Q(status="running", worker_id__isnull=False) | (~Q(status="running") & Q(worker_id=None)),
                name="run_leased_while_running",
            ),
        ]

    def __str__(self) -> str:
        return f"run {self.id}"

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED_STATUSES

    @property
    def scripted(self) -> bool:
        return self.model == SCRIPTED_MODEL

    @property
    def cost(self) -> Decimal | None:
        return None if self.cost_micros is None else Decimal(self.cost_micros).scaleb(-6)

    @property
    def workspace(self) -> Path:
        return Path(settings.SAYSO_DATA_DIR, "workspace", str(self.id))

    def is_visible_to(self, person: Person) -> bool:
        return self.submitter_id == person.pk or person.has_role(Role.AUDITOR) or is_in_audience(person, self.audience)

    def update_memory(self, **entries: object) -> None:
        """Merge `entries` into `memory`. A falsy value removes its key."""
        if any((self.memory.get(name) or None) != (value or None) for name, value in entries.items()):
            self.memory = {name: value for name, value in (self.memory | entries).items() if value}


class PartialResponse(models.Model):
    """The text of a response that is still streaming, for display. It is not part of the audit trail."""

    run_id = models.UUIDField(primary_key=True)
    turn = models.IntegerField()
    text = models.TextField()

    class Meta:
        db_table = "approvals_draft"

    def __str__(self) -> str:
        return f"partial response of run {self.run_id}"
