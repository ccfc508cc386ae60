"""Models for the notification outbox: notices, channels and outgoing messages."""

import uuid

from django.db import models
from django.utils import timezone

from approvals.models.person import Person


class Topic(models.TextChoices):
    """A category of notifications that a person or a channel can subscribe to."""

    WAITING = "waiting", "A call waits for a decision"
    EXPIRING = "expiring", "A call or a question will soon expire"
    UNKNOWN = "unknown", "A call’s outcome is unknown, or came late"
    QUESTION = "question", "An agent asks a question"
    REJECTED = "rejected", "A call is rejected"
    COMPLETED = "completed", "A run completes"
    HALTED = "halted", "A run stops, fails or is cancelled"


class Notice(models.Model):
    """An outbox entry for an event whose notification is pending. Inserted in the same transaction as the event."""

    TOPIC_BY_EVENT_KIND = {
        "call.parked": Topic.WAITING,
        "call.ruled": Topic.WAITING,
        "call.reminded": Topic.EXPIRING,
        "call.unknown": Topic.UNKNOWN,
        "call.late_result": Topic.UNKNOWN,
        "call.asked": Topic.QUESTION,
        "call.rejected": Topic.REJECTED,
        "run.completed": Topic.COMPLETED,
        "run.stopped": Topic.HALTED,
        "run.failed": Topic.HALTED,
        "run.cancelled": Topic.HALTED,
    }
    EVENT_KINDS = frozenset(TOPIC_BY_EVENT_KIND)

    kind = models.CharField(max_length=40)
    run_id = models.UUIDField()
    call_id = models.UUIDField(null=True)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.kind


class Channel(models.Model):
    """A notification destination: a chat room or a webhook."""

    class Kind(models.TextChoices):
        CHAT = "chat"
        WEBHOOK = "webhook"

    name = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=10, choices=Kind, default="chat")
    # Both are encrypted with `encrypt_text`, because an address usually contains a credential.
    locked_address = models.TextField(default="")
    locked_secret = models.TextField(default="")
    # The displayable part of the address: a service name or a host.
    destination = models.CharField(max_length=300, default="")
    topics = models.JSONField(default=list)
    # If False, only calls that require `group` are notified or, with no group, those that any reviewer may decide.
    every_call = models.BooleanField(default=True)
    group = models.CharField(max_length=150, default="")
    with_arguments = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.name


class Message(models.Model):
    """An outgoing notification: an email to `person`, or a post to `channel`."""

    class Status(models.TextChoices):
        WAITING = "waiting"  # for its next attempt, at `due_at`
        SENT = "sent"
        FAILED = "failed"  # not retried unless an admin resends it

    class Purpose(models.TextChoices):
        NEWS = "news"
        INVITATION = "invitation"
        TEST = "test"

    # Also sent as `webhook-id`, so that receivers can deduplicate retries.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    person = models.ForeignKey(Person, models.CASCADE, null=True, related_name="+")
    channel = models.ForeignKey(Channel, models.CASCADE, null=True, related_name="messages")
    purpose = models.CharField(max_length=10, choices=Purpose, default="news")
    subject = models.CharField(max_length=300)
    # Encrypted, because it may contain an invitation link. Cleared after sending.
    locked_body = models.TextField()

    status = models.CharField(max_length=10, choices=Status, default="waiting")
    attempts = models.IntegerField(default=0)
    due_at = models.DateTimeField(null=True, default=timezone.now)
    error = models.TextField(default="")

    class Meta:
        indexes = [models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="message_due")]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(person=None) ^ models.Q(channel=None), name="message_has_one_recipient"
            )
        ]

    def __str__(self) -> str:
        return self.subject
