"""Validation of a call's arguments against a function signature or a JSON Schema."""

import copy
import inspect
import json
import math
from collections.abc import Callable
from typing import Any, Protocol, get_type_hints

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails
lazy import jsonschema
lazy import referencing

from tools.context import ToolContext
from tools.errors import InvalidArgumentsError

MAX_ARGUMENT_CHARACTERS = 4_000_000
MAX_ARGUMENT_DEPTH = 32
MAX_VALIDATION_ERRORS = 20

Json = dict[str, Any]


class ArgumentValidator(Protocol):
    schema: Json

    def validate_arguments(self, raw_arguments: Json) -> Json:
        """Return `raw_arguments` validated and with defaults applied, as JSON. Raises InvalidArgumentsError."""

    def to_python(self, validated_arguments: Json) -> Json:
        """Convert `validated_arguments` to the keyword arguments of the tool's function."""


def validate_json_limits(value: object) -> None:
    level_values = [value]
    for _ in range(MAX_ARGUMENT_DEPTH + 1):
        if any(isinstance(item, float) and not math.isfinite(item) for item in level_values):
            raise InvalidArgumentsError({"": "numbers must be finite"})
        containers = [
            item.values() if isinstance(item, dict) else item for item in level_values if isinstance(item, dict | list)
        ]
        if not (level_values := [child for container in containers for child in container]):
            break
    else:
        raise InvalidArgumentsError({"": f"arguments must be nested at most {MAX_ARGUMENT_DEPTH} levels deep"})
    if len(json.dumps(value, ensure_ascii=False)) > MAX_ARGUMENT_CHARACTERS:
        raise InvalidArgumentsError({"": f"arguments must be at most {MAX_ARGUMENT_CHARACTERS:,} characters long"})


def find_context_parameter(function: Callable[..., Any]) -> str | None:
    """Return the name of the parameter of `function` that is a ToolContext or an unannotated `context`, or None."""
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation is ToolContext or str(parameter.annotation).endswith("ToolContext"):
            return name
        if name == "context" and parameter.annotation is parameter.empty:
            return name
    return None


class _UntitledSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def is_none_default(default: object) -> bool:
    return (default.default if isinstance(default, FieldInfo) else default) is None


def _build_field_definition(type_hint: Any, default: object) -> tuple[Any, object]:
    if default is inspect.Parameter.empty:
        return type_hint, ...
    return type_hint | None if is_none_default(default) else type_hint, default


class SignatureValidator:
    def __init__(self, function: Callable[..., Any]) -> None:
        type_hints, context_parameter = get_type_hints(function, include_extras=True), find_context_parameter(function)
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name != context_parameter
        ]
        if any(
            parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) for parameter in parameters
        ):
            raise TypeError("a tool function cannot have *args, **kwargs or positional-only parameters")
        # Numbered fields with aliases, because a parameter may be named `json` or `schema`, which pydantic reserves.
        self.parameter_names = {f"p{index}": parameter.name for index, parameter in enumerate(parameters)}
        field_definitions: dict[str, Any] = {
            field_name: _build_field_definition(type_hints.get(parameter.name, Any), parameter.default)
            for field_name, parameter in zip(self.parameter_names, parameters, strict=True)
        }
        model_config = pydantic.ConfigDict(
            extra="forbid", allow_inf_nan=False, alias_generator=self.parameter_names.__getitem__
        )
        self.model = pydantic.create_model("Arguments", __config__=model_config, **field_definitions)
        self.schema = self.model.model_json_schema(schema_generator=_UntitledSchemaGenerator)
        del self.schema["title"]
        self.has_sets = '"uniqueItems"' in json.dumps(self.schema)
        for parameter_doc in docstring_parser.parse(function.__doc__ or "").params:
            if parameter_doc.description and parameter_doc.arg_name in self.schema["properties"]:
                self.schema["properties"][parameter_doc.arg_name].setdefault("description", parameter_doc.description)

    def validate_arguments(self, raw_arguments: Json) -> Json:
        validated_arguments = self._normalize_arguments(raw_arguments)
        # `to_python` parses the validated arguments again, so parsing must be idempotent.
        if (
            validated_arguments != raw_arguments
            and self._normalize_arguments(validated_arguments) != validated_arguments
        ):
            raise InvalidArgumentsError(
                {"": "the tool's validators are not idempotent: they change these values on every pass"}
            )
        return validated_arguments

    def to_python(self, validated_arguments: Json) -> Json:
        model_instance = self._parse_arguments(validated_arguments)
        return {name: getattr(model_instance, field_name) for field_name, name in self.parameter_names.items()}

    def _normalize_arguments(self, raw_arguments: Json) -> Json:
        model_instance = self._parse_arguments(raw_arguments)
        validated_arguments: Json = model_instance.model_dump(mode="json", by_alias=True)
        if self.has_sets:
            _sort_sets(validated_arguments, model_instance.model_dump(by_alias=True))
        return validated_arguments

    def _parse_arguments(self, raw_arguments: Json) -> pydantic.BaseModel:
        try:
            return self.model.model_validate_json(json.dumps(raw_arguments))
        except pydantic.ValidationError as error:
            raise InvalidArgumentsError(
                _group_errors_by_path(error.errors()[: 5 * MAX_VALIDATION_ERRORS], raw_arguments)
            ) from None


def _sort_sets(json_value: Any, python_value: object) -> None:
    """Sort in place each list in `json_value` that is a set in `python_value`.

    Set order differs between processes, and a call's digest must not.
    """
    if isinstance(python_value, set | frozenset) and isinstance(json_value, list):
        json_value.sort(key=json.dumps)
    elif isinstance(python_value, dict) and isinstance(json_value, dict):
        _sort_sets(list(json_value.values()), list(python_value.values()))
    elif isinstance(python_value, list | tuple) and isinstance(json_value, list):
        for value_pair in zip(json_value, python_value, strict=False):
            _sort_sets(*value_pair)


def _group_errors_by_path(errors: list[ErrorDetails], raw_arguments: Json) -> dict[str, str]:
    """Group `errors` into one message per field path in `raw_arguments`.

    pydantic reports one error per union branch, with the type in its `loc`.
    """
    messages_by_path: dict[str, list[str]] = {}
    for error in errors:
        value: Any = raw_arguments
        path_segments: list[str | int] = []
        for segment in error["loc"]:
            if segment in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
                value, path_segments = value[segment], [*path_segments, segment]
        if error["type"] == "missing":
            path_segments.append(error["loc"][-1])
        messages_by_path.setdefault(".".join(map(str, path_segments)), []).append(
            error["msg"].removeprefix("Value error, ")
        )
    # The union branch with the deepest error path is taken as the intended one.
    deepest_paths = [
        field_path
        for field_path in messages_by_path
        if not any(other_path.startswith(f"{field_path}.") for other_path in messages_by_path)
    ]
    return {
        field_path: _join_alternative_messages(messages_by_path[field_path])
        for field_path in deepest_paths[:MAX_VALIDATION_ERRORS]
    }


def _join_alternative_messages(messages: list[str]) -> str:
    first_message, *other_messages = dict.fromkeys(messages)
    return ", or ".join([first_message, *(message.removeprefix("Input should be ") for message in other_messages)])


class SchemaValidator:
    def __init__(self, schema: Json) -> None:
        validator_class = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        validator_class.check_schema(schema)
        self.schema = schema
        # The empty registry prevents fetching a remote $ref.
        self.validator = validator_class(schema, registry=referencing.Registry())

    def validate_arguments(self, raw_arguments: Json) -> Json:
        validated_arguments = self._apply_defaults(raw_arguments, self.schema)
        errors = list(self.validator.iter_errors(validated_arguments))[:MAX_VALIDATION_ERRORS]
        if errors:
            raise InvalidArgumentsError(
                {".".join(map(str, error.absolute_path)): error.message[:300] for error in errors}
            )
        return validated_arguments

    def to_python(self, validated_arguments: Json) -> Json:
        return copy.deepcopy(validated_arguments)

    def _apply_defaults(self, value: Any, schema: object) -> Any:
        if not isinstance(schema, dict):
            return value
        if isinstance(value, list):
            return [self._apply_defaults(item, schema.get("items")) for item in value]
        if not isinstance(value, dict):
            return value
        properties = {
            name: subschema for name, subschema in schema.get("properties", {}).items() if isinstance(subschema, dict)
        }
        # Schemas often declare a default, such as null, that fails their own validation.
        defaults = {
            name: subschema["default"]
            for name, subschema in properties.items()
            if name not in value
            and "default" in subschema
            and self.validator.evolve(schema=subschema).is_valid(subschema["default"])
        }
        return {name: self._apply_defaults(item, properties.get(name)) for name, item in (value | defaults).items()}
