"""JSON stored as ASCII text. jsonb reorders keys, rounds numbers and rejects NUL, each of which would change a hash."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic_core import from_json

dump_json = json.JSONEncoder(separators=(",", ":")).encode
dump_sorted_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
# Above the depth of anything that Sayso stores, and below that at which a recursive reader exhausts the stack.
MAX_DEPTH = 300


def parse_stored_json(text: str) -> Any:
    """Parse the column value `text`; "" means None. Raise ValueError if it is malformed or exceeds `MAX_DEPTH`."""
    if not isinstance(text, str):
        raise ValueError(f"A JSON column must contain text, not {type(text).__name__}.")
    try:
        return from_json(text) if text else None
    except ValueError:
        pass  # `from_json` is faster than `json`, but rejects lone surrogates and more than 200 levels.
    try:
        level_values = [value := json.loads(text)]
    except RecursionError:
        raise ValueError(f"The JSON exceeds {MAX_DEPTH} levels.") from None
    for _ in range(MAX_DEPTH):
        containers = (item for item in level_values if isinstance(item, dict | list))
        level_values = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
        if not level_values:
            return value
    raise ValueError(f"The JSON exceeds {MAX_DEPTH} levels.")


def normalize_json(text: str) -> str:
    """Return the parseable column value `text` as one line of standard JSON, which has no NaN or Infinity."""
    if "NaN" in text or "Infinity" in text or "\n" in text or "\r" in text:
        return dump_json(json.loads(text, parse_constant=str))
    return text or "null"


class JsonText:
    """A descriptor that parses a JSON text column; "" means None. Assign a new value instead of mutating it.

    Given `is_valid`, a column that is malformed or fails it is damaged, and reads as `fallback_json`, so that one
    row cannot break a list. The gate never acts on such a value, because the row no longer matches its seal.
    """

    def __init__(self, column: str, is_valid: Callable[[Any], bool] | None = None, fallback_json: str = "") -> None:
        self.column, self.cache_attribute = column, f"_parsed_{column}"
        self.is_valid, self.fallback_json = is_valid, fallback_json

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._load_column(instance)[1]

    def __set__(self, instance: Any, value: object) -> None:
        setattr(instance, self.column, "" if value is None else dump_json(value))

    def parse_text(self, text: str) -> tuple[Any, bool]:
        """Return (value, is damaged) for the column value `text`."""
        try:
            value = parse_stored_json(text)
        except ValueError:
            if not self.is_valid:
                raise
        else:
            if not self.is_valid or self.is_valid(value):
                return value, False
        return parse_stored_json(self.fallback_json), True

    def is_damaged(self, instance: Any) -> bool:
        return self._load_column(instance)[2]

    def get_json(self, instance: Any) -> str:
        """Return the value for `instance` as JSON that can be embedded in a response."""
        text, _, is_damaged = self._load_column(instance)
        return normalize_json(self.fallback_json if is_damaged else text)

    def _load_column(self, instance: Any) -> tuple[str, Any, bool]:
        text, cached_column = getattr(instance, self.column), instance.__dict__.get(self.cache_attribute)
        if not cached_column or cached_column[0] is not text:
            cached_column = instance.__dict__[self.cache_attribute] = (text, *self.parse_text(text))
        return cached_column


def has_damaged_column(instance: Any, prefix_length: int | None = None) -> bool:
    """Return True if a JSON column of `instance` is damaged.

    Skips deferred columns, and those with exactly `prefix_length` characters, which a query may have cut.
    """
    return any(
        descriptor.column in instance.__dict__
        and len(instance.__dict__[descriptor.column]) != prefix_length
        and descriptor.is_damaged(instance)
        for descriptor in _list_descriptors(instance.__class__)
    )


@cache
def _list_descriptors(model_class: type) -> list[JsonText]:
    return [attribute for attribute in vars(model_class).values() if isinstance(attribute, JsonText)]
