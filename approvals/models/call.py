"""The Call model: one requested use of a tool. Only `approvals.gate.run_transaction` writes these rows."""

import hashlib

from django.db import models
from django.db.models import ExpressionWrapper, OuterRef, Q, Subquery

from approvals.models import json_shapes
from approvals.models.audience import build_audience_filter, build_visibility_filter
from approvals.models.json_text import JsonText, dump_sorted_json, has_damaged_column
from approvals.models.person import Person, Role
from approvals.models.run import Run

OPEN_STATUSES = ("pending", "approved", "running", "unknown")
REVIEW_QUEUE_FILTER = Q(status__in=["pending", "unknown"], is_question=False)


class CallQuerySet(models.QuerySet["Call"]):
    def filter_visible_to(self, person: Person) -> CallQuerySet:
        """Return the calls of the runs that are visible to `person`."""
        if not person.has_role(Role.REVIEWER) or person.has_role(Role.AUDITOR):
            return self.filter(build_visibility_filter(person))
        # A correlated subquery: with a join, PostgreSQL scans every visible run to return one page.
        is_in_audience = ExpressionWrapper(build_audience_filter(person), models.BooleanField())
        run_subquery = Subquery(Run.objects.filter(id=OuterRef("run_id")).values_list(is_in_audience))
        return self.alias(is_in_run_audience=run_subquery).filter(Q(submitter=person.pk) | Q(is_in_run_audience=True))

    def filter_listed_for(self, person: Person) -> CallQuerySet:
        """Return the calls that the queue may list for `person`: the visible ones, less those kept for other groups.

        An auditor's queue has every call, and a submitter's has their own.
        """
        return self.filter(build_visibility_filter(person))

    def filter_in_queue(self) -> CallQuerySet:
        """Return the calls that wait for a reviewer. Questions are excluded, because the submitter answers them."""
        return self.filter(REVIEW_QUEUE_FILTER)


class Call(models.Model):
    class Status(models.TextChoices):
        PENDING = "pending"  # waits for a decision, or for the answer to a question
        APPROVED = "approved"  # may execute after the earlier calls of its turn
        RUNNING = "running"  # claimed by `worker_id`, as attempt number `attempts`
        SUCCEEDED = "succeeded"
        FAILED = "failed"  # the model receives the error; had no effect unless `may_have_acted`
        REJECTED = "rejected"  # by a person
        DENIED = "denied"  # by a rule
        EXPIRED = "expired"  # not decided before `expires_at`
        CANCELLED = "cancelled"  # its run ended first
        UNKNOWN = "unknown"  # may have had its effect; a person must resolve it

    class Decider(models.TextChoices):
        PERSON = "person"
        RULE = "rule"

    # UUIDv7, so id order is creation order.
    id = models.UUIDField(primary_key=True)
    created_at = models.DateTimeField()
    run = models.ForeignKey(Run, models.PROTECT, related_name="calls", db_index=False)
    turn = models.IntegerField()
    position = models.IntegerField()
    tool_use_id = models.TextField()
    tool = models.CharField(max_length=200)
    # Copied from the run, so that lists need no join.
    agent_name = models.CharField(max_length=64)
    submitter = models.ForeignKey(Person, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)

    status = models.CharField(max_length=10, choices=Status, default="pending")
    gated = models.BooleanField(default=True)
    is_question = models.BooleanField(default=False)

    # The arguments and preview that reviewers see and that execution uses.
    input_json = models.TextField()
    preview_json = models.TextField(default="")
    # Provisional while an earlier gated call of the turn is open.
    preview_error = models.TextField(default="")
    tool_fingerprint = models.CharField(max_length=64, default="")
    digest = models.CharField(max_length=64, default="")
    # The duplicate key: equal for calls with the same tool and arguments.
    likeness = models.CharField(max_length=32, default="")
    # The arguments before the first edit.
    original_json = models.TextField(default="")

    # Lists of `ApprovalRequirement`, `Approval` and `RuleMatch` from `approvals.rules.evaluation`.
    demands_json = models.TextField(default="[]")
    approvals_json = models.TextField(default="[]")
    rules_json = models.TextField(default="[]")
    # The reviewers who could decide the call when it was last in the queue. Derived, and not covered by the seal.
    audience = models.TextField(default="")
    # The reason why the call was returned to review or marked unknown.
    note = models.TextField(default="")
    parked_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(null=True)
    # The time of the next reminder or of the expiry.
    due_at = models.DateTimeField(null=True)

    # Empty for a read-only call that needed no decision.
    decider = models.CharField(max_length=10, choices=Decider, default="")
    decided_by = models.TextField(default="")
    decided_at = models.DateTimeField(null=True)
    comment = models.TextField(default="")

    attempts = models.IntegerField(default=0)
    # The worker whose attempt has no recorded outcome yet.
    worker_id = models.UUIDField(null=True)
    may_have_acted = models.BooleanField(default=False)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    result_json = models.TextField(default="")

    input = JsonText("input_json", json_shapes.is_object, "{}")
    preview = JsonText("preview_json", json_shapes.is_preview)
    original_input = JsonText("original_json", json_shapes.is_optional_object)
    demands = JsonText("demands_json", json_shapes.is_requirement_list, json_shapes.DAMAGED_REQUIREMENTS_JSON)
    approvals = JsonText("approvals_json", json_shapes.is_approval_list, "[]")
    rules = JsonText("rules_json", json_shapes.is_rule_match_list, "[]")
    result = JsonText("result_json", json_shapes.is_result)
    is_damaged = property(has_damaged_column)

    objects = CallQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["status", "id"], name="call_by_status"),
            models.Index(fields=["tool", "id"], name="call_by_tool"),
            models.Index(fields=["likeness", "id"], condition=Q(gated=True), name="call_by_likeness"),
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="call_due"),
            # Lets the review queue's counts use an index-only scan.
            models.Index(
                fields=["tool", "agent_name", "submitter", "audience", "status"],
                condition=REVIEW_QUEUE_FILTER,
                name="call_in_queue",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["run", "turn", "position"], name="call_one_per_place"),
            models.CheckConstraint(
                condition=Q(may_have_acted=False) | Q(status__in=[*OPEN_STATUSES, "succeeded", "failed"]),
                name="call_that_may_have_acted_says_so",
            ),
        ]

    def __str__(self) -> str:
        return f"call {self.id}"

    @property
    def is_terminal(self) -> bool:
        return self.status not in OPEN_STATUSES

    @property
    def is_preview_hidden(self) -> bool:
        """True for a denied call. Release 0.1.0 left its preview and preview error in the sealed row."""
        return self.status == "denied"


def compute_call_digest(fingerprint: str, input_json: str, preview_json: str, preview_error: str) -> str:
    """Return the hash of `fingerprint`, `input_json`, `preview_json` and `preview_error` that a decision applies to."""
    return hashlib.sha256(f"{fingerprint}\n{input_json}\n{preview_json}\n{preview_error}".encode()).hexdigest()


def compute_duplicate_key(tool_name: str, arguments: object) -> str:
    return hashlib.sha256(dump_sorted_json([tool_name, arguments]).encode()).hexdigest()[:32]
