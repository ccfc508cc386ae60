"""Serialization of model instances for event data."""

from decimal import Decimal
from typing import Any

from django.db import models


def serialize_row(row: models.Model) -> dict[str, Any]:
    """Return the editable fields of `row` as JSON values. A related object is represented by its name."""
    field_values = {
        field.name: getattr(row, field.name) for field in row._meta.fields if field.editable and not field.primary_key
    }
    return {name: _serialize_value(value) for name, value in field_values.items()}


def _serialize_value(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value:.2f}"
    return str(value) if isinstance(value, models.Model) else value
