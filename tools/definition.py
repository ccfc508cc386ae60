"""The `Tool` class and the `@tool` decorator: a tool's definition, function and gating options."""

import asyncio
import hashlib
import inspect
import json
import re
from collections.abc import Callable
from typing import Any, overload

import docstring_parser

from tools.arguments import (
    ArgumentValidator,
    Json,
    SchemaValidator,
    SignatureValidator,
    find_context_parameter,
    validate_json_limits,
)
from tools.context import ToolContext
from tools.errors import ToolLoadError
from tools.previews import Preview

DEFAULT_DEADLINE_SECONDS = 600
TOOL_NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")

Function = Callable[..., Any]


class Tool:
    """A function that the model can call.

    Gated unless `read_only`. Retried after a lost result only if `read_only` or `idempotent`.
    Without `input_schema`, the schema is derived from the function's signature and docstring.
    Increment `version` when the behaviour changes but the definition does not: waiting calls return to review.
    """

    # Django templates call any callable variable, which would execute the tool.
    do_not_call_in_templates = True

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Json | None = None,
        read_only: bool = False,
        idempotent: bool = False,
        preview: Function | None = None,
        deadline: float = DEFAULT_DEADLINE_SECONDS,
        version: int | str = 1,
        check: Callable[[], str] | None = None,
    ) -> None:
        self.function, self.name = function, name or function.__name__
        self.description = description or (docstring_parser.parse(function.__doc__ or "").description or "").strip()
        self.read_only, self.idempotent, self.deadline, self.version = read_only, idempotent, deadline, version
        # Connection check: returns a description of the connected service, or raises an error with the reason.
        self.check = check
        self.arguments: ArgumentValidator = (
            SchemaValidator(input_schema) if input_schema else SignatureValidator(function)
        )
        self._function_invoker = _FunctionInvoker(function)
        self._preview_invoker = preview and _FunctionInvoker(preview)
        if not TOOL_NAME_PATTERN.fullmatch(self.name):
            raise ToolLoadError(f"name={self.name!r}: a tool name must be 1 to 64 letters, digits, _ or -")
        if self.schema.get("type") != "object" or self.schema.keys() & {"oneOf", "anyOf", "allOf"}:
            raise ToolLoadError(
                f"{self.name}: input_schema must be of type object, with no top-level oneOf, anyOf or allOf"
            )
        self.definition = {"name": self.name, "description": self.description, "input_schema": self.schema}
        fingerprint_input = json.dumps([self.definition, read_only, idempotent, version], sort_keys=True)
        self.fingerprint = hashlib.sha256(fingerprint_input.encode()).hexdigest()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call `self.function` with `args` and `kwargs`, without validation. Used by other tools and by tests."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    @property
    def schema(self) -> Json:
        return self.arguments.schema

    @property
    def has_preview(self) -> bool:
        return self._preview_invoker is not None

    def validate(self, given: Json) -> Json:
        """Validate the arguments `given`, and return them with defaults applied. Raises InvalidArgumentsError."""
        validate_json_limits(given)
        return self.arguments.validate_arguments(given)

    def preview(self, arguments: Json, context: ToolContext) -> Preview | None:
        return (
            Preview.of(self._preview_invoker(self.arguments.to_python(arguments), context))
            if self._preview_invoker
            else None
        )

    def run(self, arguments: Json, context: ToolContext) -> object:
        return self._function_invoker(self.arguments.to_python(arguments), context)


class _FunctionInvoker:
    """A wrapper that calls a sync or async function with only the arguments that it declares."""

    def __init__(self, function: Function) -> None:
        parameters = inspect.signature(function).parameters
        self.function, self.context_parameter = function, find_context_parameter(function)
        self.parameter_names = (
            None
            if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
            else set(parameters)
        )

    def __call__(self, arguments: Json, context: ToolContext) -> object:
        accepted_arguments = {
            name: value
            for name, value in arguments.items()
            if self.parameter_names is None or name in self.parameter_names
        }
        result = self.function(
            **accepted_arguments | ({self.context_parameter: context} if self.context_parameter else {})
        )
        return asyncio.run(result) if inspect.iscoroutine(result) else result


@overload
def tool(function: Function, /, **options: Any) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **options: Any) -> Tool | Callable[[Function], Tool]:
    """Create a `Tool` from `function`. `options` are passed to the `Tool` constructor."""
    return Tool(function, **options) if function else lambda target_function: Tool(target_function, **options)
