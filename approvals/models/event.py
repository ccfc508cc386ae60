"""The Event model: the append-only audit trail, which also stores the transcript."""

from typing import Any, NoReturn
from uuid import UUID

from django.db import models

from approvals.models import json_shapes
from approvals.models.json_text import JsonText, has_damaged_column

# The `run_id` of events that belong to no run.
SITE_CHAIN = UUID(int=0)


class EventQuerySet(models.QuerySet["Event"]):
    def update(self, **field_values: Any) -> NoReturn:
        raise TypeError("Event rows are append-only: QuerySet.update() is not allowed.")

    def delete(self) -> NoReturn:
        raise TypeError("Event rows are append-only: QuerySet.delete() is not allowed.")


class Event(models.Model):
    pk = models.CompositePrimaryKey("run_id", "seq")
    # The ids are not foreign keys, because events must remain after the rows that they refer to are deleted.
    run_id = models.UUIDField()
    seq = models.IntegerField()
    at = models.DateTimeField()
    kind = models.CharField(max_length=40)
    actor_id = models.BigIntegerField(null=True)
    actor = models.CharField(max_length=200)
    call_id = models.UUIDField(null=True)
    # The hash of the call's row at the end of this event's transaction.
    call_state = models.CharField(max_length=32, default="")
    data_json = models.TextField()
    # A message of the transcript, exactly as it is sent to the model.
    message_json = models.TextField(default="")
    mac = models.CharField(max_length=80)

    data = JsonText("data_json", json_shapes.is_event_data, "{}")
    message = JsonText("message_json", json_shapes.is_message)

    objects = EventQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.kind} #{self.seq}"

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Event.save() is not allowed: append events through approvals.audit.")

    def delete(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Event rows are append-only: Event.delete() is not allowed.")

    @property
    def is_damaged(self) -> bool:
        return has_damaged_column(self) or not json_shapes.is_event_complete(self.kind, self.data, self.message)
