"""Conversion of an MCP server's names and schemas to a form that the Messages API accepts.

A single tool definition that the API rejects would fail every run.
"""

import copy
import hashlib
import json
import re
from contextlib import suppress
from typing import Any

lazy import referencing.jsonschema
lazy from jsonschema import Draft202012Validator as Draft
lazy from jsonschema import SchemaError
lazy from referencing.exceptions import Unresolvable

from tools.arguments import Json, SchemaValidator, validate_json_limits
from tools.errors import InvalidArgumentsError

MAX_NAME_LENGTH = 64
MAX_SCHEMA_CHARACTERS = 100_000
COMBINATORS = ("allOf", "anyOf", "oneOf")


def sanitize_name(name: str, allowed_characters: str = "A-Za-z0-9_-") -> str:
    """Return `name` in a form that the API accepts.

    A changed name ends in a hash of the original, so that it does not depend on which other names exist.
    """
    if re.fullmatch(f"[{allowed_characters}]{{1,{MAX_NAME_LENGTH}}}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{re.sub(f'[^{allowed_characters}]', '_', name)[: MAX_NAME_LENGTH - 7]}_{digest[:6]}"


class ServerSchemaValidator:
    """A validator that exposes a simplified schema to the model, and validates against the server's original."""

    def __init__(self, server_schema: Json) -> None:
        validate_json_limits(server_schema)
        if len(json.dumps(server_schema)) > MAX_SCHEMA_CHARACTERS:
            raise ValueError(f"inputSchema is longer than {MAX_SCHEMA_CHARACTERS:,} characters")
        converted_schema = _convert_schema_to_draft_2020_12(server_schema)
        try:
            self._server_validator = SchemaValidator(server_schema)
        except SchemaError:
            self._server_validator = SchemaValidator(converted_schema)
        flat_schema = _flatten_schema(converted_schema, converted_schema)
        if flat_schema.get("type", "object") != "object" and "object" not in flat_schema["type"]:
            raise ValueError("inputSchema does not have type object")
        self._sanitized_names = {name: sanitize_name(name, "A-Za-z0-9_.-") for name in flat_schema["properties"]}
        self._remote_names = {sanitized_name: name for name, sanitized_name in self._sanitized_names.items()}
        flat_schema |= {"type": "object", "properties": _rename_keys(flat_schema["properties"], self._sanitized_names)}
        if "required" in flat_schema:
            flat_schema["required"] = [self._sanitized_names.get(name, name) for name in flat_schema["required"]]
        self.schema = _remove_broken_references(flat_schema, flat_schema)

    def validate_arguments(self, raw_arguments: Json) -> Json:
        try:
            return _rename_keys(
                self._server_validator.validate_arguments(self.to_python(raw_arguments)), self._sanitized_names
            )
        except Unresolvable:
            # A remote $ref is never fetched, so only the server validates the referenced part.
            return SchemaValidator(self.schema).validate_arguments(raw_arguments)

    def to_python(self, validated_arguments: Json) -> Json:
        remote_arguments = _rename_keys(copy.deepcopy(validated_arguments), self._remote_names)
        if len(remote_arguments) < len(validated_arguments):
            raise InvalidArgumentsError({"": "an argument is passed under both its original and its sanitized name"})
        return remote_arguments


def _rename_keys(values: Json, new_names: dict[str, str]) -> Json:
    return {new_names.get(name, name): value for name, value in values.items()}


def _convert_schema_to_draft_2020_12(server_schema: Json) -> Json:
    """Return a copy of `server_schema` without the keywords that are invalid in draft 2020-12, which the API uses."""
    schema = {key: copy.deepcopy(value) for key, value in server_schema.items() if key not in ("$schema", "$id")}
    meta_validator = Draft(Draft.META_SCHEMA, format_checker=Draft.FORMAT_CHECKER)
    while error := next(meta_validator.iter_errors(schema), None):
        *parent_keys, last_key = error.absolute_path
        container: Any = schema
        for key in parent_keys:
            container = container[key]
        del container[last_key]
    return schema


def _flatten_schema(schema: Any, root_schema: Json, depth: int = 0) -> Json:
    """Return `schema` with the properties of its top-level $ref and combinators merged in."""
    if not isinstance(schema, dict) or depth > 4:
        return {"properties": {}}
    flat_schema = {key: value for key, value in schema.items() if key not in ("$ref", *COMBINATORS)}
    properties, required_names = dict(flat_schema.get("properties", {})), list(flat_schema.get("required", []))
    referenced_schemas = [_resolve_reference(schema["$ref"], root_schema)] if "$ref" in schema else []
    for subschema in [*referenced_schemas, *schema.get("allOf", [])]:
        flat_subschema = _flatten_schema(subschema, root_schema, depth + 1)
        properties = flat_subschema["properties"] | properties
        required_names = required_names + flat_subschema.get("required", [])
    branches = [
        _flatten_schema(subschema, root_schema, depth + 1)
        for subschema in [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    ]
    for property_name in dict.fromkeys(property_name for branch in branches for property_name in branch["properties"]):
        property_schemas = {
            json.dumps(branch["properties"][property_name]): branch["properties"][property_name]
            for branch in branches
            if property_name in branch["properties"]
        }
        properties.setdefault(
            property_name,
            {"anyOf": list(property_schemas.values())}
            if len(property_schemas) > 1
            else next(iter(property_schemas.values())),
        )
    if required_groups := [" and ".join(branch["required"]) for branch in branches if branch.get("required")]:
        flat_schema["description"] = (
            f"{flat_schema.get('description', '')} Give one of these: {'; '.join(required_groups)}.".strip()
        )
    return (
        flat_schema
        | {"properties": properties}
        | ({"required": list(dict.fromkeys(required_names))} if required_names else {})
    )


def _resolve_reference(reference: str, root_schema: Json) -> Any:
    resolver = referencing.Registry().resolver_with_root(
        referencing.jsonschema.DRAFT202012.create_resource(root_schema)
    )
    with suppress(referencing.exceptions.Unresolvable):
        return resolver.lookup(reference).contents
    return None


def _remove_broken_references(value: Any, root_schema: Json) -> Any:
    if isinstance(value, list):
        return [_remove_broken_references(item, root_schema) for item in value]
    if not isinstance(value, dict):
        return value
    has_broken_reference = isinstance(value.get("$ref"), str) and _resolve_reference(value["$ref"], root_schema) is None
    return {
        key: _remove_broken_references(item, root_schema)
        for key, item in value.items()
        if not (has_broken_reference and key == "$ref")
    }
