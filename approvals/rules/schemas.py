"""JSON Schema inspection: the property names and types of a tool's arguments, as rules need them."""

import math
import re
from decimal import Decimal
from typing import Any

Json = dict[str, Any]
MAX_SCHEMA_DEPTH = 8
NUMBER_PATTERN = re.compile(r"[+-]?\d++\.?\d*+([eE][+-]?\d{1,9})?", re.ASCII)
SAMPLE_VALUES_BY_TYPE = {"integer": 1, "number": 1.0, "string": "1", "boolean": True}


class SchemaNode:
    """The subschemas that may apply to one value, with `$ref`, `anyOf`, `oneOf` and `allOf` flattened."""

    def __init__(self, root: Json, schemas: list[Any] | None = None) -> None:
        self.root = root
        self.subschemas = [
            subschema
            for schema in ([root] if schemas is None else schemas)
            for subschema in _flatten_schema(schema, root)
        ]
        declared_types = [subschema.get("type", []) for subschema in self.subschemas]
        self.types = {
            name
            for declared_type in declared_types
            for name in ([declared_type] if isinstance(declared_type, str) else declared_type)
        }
        self.property_names = list(
            dict.fromkeys(name for subschema in self.subschemas for name in subschema.get("properties", ()))
        )
        self._child_nodes: dict[str | None, SchemaNode] = {}

    @property
    def has_arbitrary_properties(self) -> bool:
        if any(
            subschema.get("additionalProperties") or subschema.get("patternProperties") for subschema in self.subschemas
        ):
            return True
        has_declared_properties = any("properties" in subschema for subschema in self.subschemas)
        return not has_declared_properties and (not self.types or "object" in self.types)

    def get_property_schema(self, name: str) -> SchemaNode:
        # Undeclared names share one entry, so that arguments cannot grow the cache without bound.
        cache_key = name if name in self.property_names else "\0"
        if cache_key not in self._child_nodes:
            child_schemas = [
                subschema.get("properties", {}).get(name, subschema.get("additionalProperties"))
                for subschema in self.subschemas
            ]
            self._child_nodes[cache_key] = SchemaNode(self.root, child_schemas)
        return self._child_nodes[cache_key]

    def get_item_schema(self) -> SchemaNode:
        if None not in self._child_nodes:
            child_schemas = [
                item_schema
                for subschema in self.subschemas
                for item_schema in (subschema.get("items"), *subschema.get("prefixItems", ()))
            ]
            self._child_nodes[None] = SchemaNode(self.root, child_schemas)
        return self._child_nodes[None]

    def coerce_numbers(self, value: Any) -> Any:
        """Return `value` with fields of schema type "number" converted to float. Decimal amounts are stored as text."""
        if not self.subschemas:
            return value
        if isinstance(value, dict):
            return {name: self.get_property_schema(name).coerce_numbers(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.get_item_schema().coerce_numbers, value))
        if "number" not in self.types:
            return value
        if isinstance(value, str):
            return _parse_comparable_float(value) if NUMBER_PATTERN.fullmatch(value) else value
        return float(value) if type(value) is int and abs(value) < 2**53 else value

    def build_sample_value(self, depth: int = 0) -> Any:
        """Return a sample value as a condition would receive it, or None if the schema's type is ambiguous."""
        types = self.types - {"null"}
        if types == {"number", "string"}:
            return SAMPLE_VALUES_BY_TYPE["number"]
        if len(types) != 1 or depth > 3:
            return None
        if types == {"object"}:
            return {
                name: sample
                for name in self.property_names
                if (sample := self.get_property_schema(name).build_sample_value(depth + 1)) is not None
            }
        if types == {"array"}:
            return [sample for sample in [self.get_item_schema().build_sample_value(depth + 1)] if sample is not None]
        return SAMPLE_VALUES_BY_TYPE.get(types.pop())


def _parse_comparable_float(text: str) -> float:
    """Parse `text` as a float that keeps its order relative to short literals.

    50.00000000000000001 would round to 50 and satisfy `<= 50`, so the adjacent float is returned instead.
    Likewise, -1e-999 would underflow to zero and satisfy `>= 0`.
    """
    number = float(text)
    if (
        (len(text) > 15 or not number)
        and len(repr(number)) <= 15
        and (exact_value := Decimal(text)) != (rounded_value := Decimal(repr(number)))
    ):
        return math.nextafter(number, math.inf if exact_value > rounded_value else -math.inf)
    return number


def _flatten_schema(schema: Any, root: Json, depth: int = 0) -> list[Json]:
    if not isinstance(schema, dict) or depth > MAX_SCHEMA_DEPTH:
        return []
    branches = [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in schema.get(keyword, ())]
    if "$ref" in schema:
        branches.append(_resolve_reference(schema["$ref"], root))
    return [schema, *(subschema for branch in branches for subschema in _flatten_schema(branch, root, depth + 1))]


def _resolve_reference(reference: str, root: Json) -> Any:
    target_schema: Any = root
    for segment in reference.split("/")[1:]:
        target_schema = target_schema.get(segment) if isinstance(target_schema, dict) else None
    return target_schema if reference.startswith("#") else None
