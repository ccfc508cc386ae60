"""An adapter for tools defined with the anthropic SDK's `@beta_tool`."""

import asyncio
import inspect
import sys
from contextlib import suppress
from typing import Any

lazy from anthropic.lib.tools import ToolError as SdkToolError

from tools.arguments import SignatureValidator, is_none_default
from tools.definition import Tool
from tools.errors import ToolError
from tools.results import Blocks


def is_sdk_tool(value: object) -> bool:
    # The SDK is slow to import, and any module that defines such a tool has already imported it.
    sdk_module = sys.modules.get("anthropic.lib.tools")
    return sdk_module is not None and isinstance(value, sdk_module.BetaFunctionTool | sdk_module.BetaAsyncFunctionTool)


def convert_sdk_tool(sdk_tool: Any) -> Tool:
    """Wrap `sdk_tool` in a gated `Tool`."""
    # The SDK rejects None for `limit: int = None`, although the function receives None if `limit` is omitted.
    optional_names = {
        parameter.name
        for parameter in inspect.signature(sdk_tool.func).parameters.values()
        if is_none_default(parameter.default)
    }

    def call_sdk_tool(**arguments: Any) -> object:
        try:
            result = sdk_tool.call(
                {name: value for name, value in arguments.items() if value is not None or name not in optional_names}
            )
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
        except SdkToolError as error:
            raise ToolError(str(error)) from error
        is_block_list = isinstance(result, list | tuple) and all(_is_content_block(item) for item in result)
        return Blocks(result) if is_block_list else result

    tool = Tool(
        call_sdk_tool, name=sdk_tool.name, description=sdk_tool.description, input_schema=dict(sdk_tool.input_schema)
    )
    # Execution applies the function's defaults and conversions, so the validated arguments must include them.
    with suppress(TypeError):
        tool.arguments = _SdkArgumentValidator(tool, SignatureValidator(sdk_tool.func))
    return tool


def _is_content_block(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") in ("text", "image", "document", "search_result")


class _SdkArgumentValidator:
    def __init__(self, tool: Tool, signature_validator: SignatureValidator) -> None:
        self.schema_validator, self.signature_validator, self.schema = tool.arguments, signature_validator, tool.schema

    def validate_arguments(self, raw_arguments: dict[str, Any]) -> dict[str, Any]:
        # A function's default of None is often outside its declared type.
        required_names = self.schema.get("required", ())
        validated_arguments = self.schema_validator.validate_arguments(
            {name: value for name, value in raw_arguments.items() if value is not None or name in required_names}
        )
        return self.signature_validator.validate_arguments(
            validated_arguments | {name: value for name, value in raw_arguments.items() if value is None}
        )

    def to_python(self, validated_arguments: dict[str, Any]) -> dict[str, Any]:
        return self.signature_validator.to_python(validated_arguments)
