"""Field assignment, validation and change auditing, shared by the agent and rule actions."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from approvals.actions.validation import MAX_TASK_CHARACTERS, validate_text
from approvals.audit.actor import Actor
from approvals.audit.events import record_site_event
from approvals.gate.errors import InvalidInputError

FieldValues = Mapping[str, Any]
MAX_LIST_ENTRIES = 500
MAX_ENTRY_CHARACTERS = 500


def assign_fields(instance: models.Model, fields: FieldValues) -> dict[str, str]:
    """Set the normalized `fields` on `instance`; None restores a default. Return error messages by field name."""
    field_errors: dict[str, str] = {}
    for field in instance._meta.fields:
        if field.name not in fields:
            continue
        try:
            value = fields[field.name]
            setattr(
                instance, field.name, field.get_default() if value is None else _normalize_field_value(field, value)
            )
        except InvalidInputError as error:
            field_errors |= error.problems
    try:
        # Relations are validated on save.
        instance.clean_fields(
            exclude=[*field_errors, *(field.name for field in instance._meta.fields if field.is_relation)]
        )
    except ValidationError as error:
        field_errors |= {name: " ".join(messages) for name, messages in error.message_dict.items()}
    return field_errors


def record_field_changes(
    event_kind: str, name: str, old_values: FieldValues, new_values: FieldValues, *, actor: Actor, **event_data: object
) -> None:
    changed_fields = [field for field in new_values if old_values[field] != new_values[field]]
    old_changed_values, new_changed_values = (
        {field: values[field] for field in changed_fields} for values in (old_values, new_values)
    )
    record_site_event(
        event_kind, actor=actor, name=name, before=old_changed_values, after=new_changed_values, **event_data
    )


def _normalize_field_value(field: models.Field[Any, Any], value: Any) -> Any:
    if isinstance(value, str):
        return validate_text(field.name, value, field.max_length or MAX_TASK_CHARACTERS)
    if not isinstance(value, list):
        return value
    if len(value) > MAX_LIST_ENTRIES:
        raise InvalidInputError(
            {field.name: f"{field.name} has {len(value):,} entries; the maximum is {MAX_LIST_ENTRIES}."}
        )
    return list(
        dict.fromkeys(filter(None, (validate_text(field.name, entry, MAX_ENTRY_CHARACTERS) for entry in value)))
    )
