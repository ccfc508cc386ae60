"""Tests of tool definitions, argument validation and conversion of SDK tools."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from anthropic import beta_async_tool, beta_tool
from anthropic.lib.tools import ToolError as SdkToolError
from pydantic import AfterValidator, Field

from tests.tools.call_helpers import build_preview, call_tool
from tools import Blocks, Tool, ToolContext, ToolError, tool
from tools.builtin.clock import get_current_time
from tools.errors import InvalidArgumentsError, ToolLoadError
from tools.sdk import convert_sdk_tool


@tool(preview=lambda amount: f"Refund {amount}")
def refund(context: ToolContext, amount: Annotated[Decimal, Field(gt=0)], day: date | None = None, schema: float = 1.0):
    """Refund an order.

    Use it last.

    Args:
        amount: How much.
    """
    return context.idempotency_key, amount, day


def test_definition_is_derived_from_signature_and_docstring():
    assert refund.definition["name"] == "refund"
    assert refund.description == "Refund an order.\n\nUse it last."
    assert list(refund.schema["properties"]) == ["amount", "day", "schema"]
    assert refund.schema["properties"]["amount"]["description"] == "How much."
    assert refund.schema["required"] == ["amount"]
    assert (refund.read_only, refund.idempotent) == (False, False)


def test_validation_adds_defaults_and_tool_receives_python_values(tool_context):
    assert refund.validate({"amount": "1.10"}) == {"amount": "1.10", "day": None, "schema": 1.0}
    assert build_preview(refund, tool_context, amount="1.10") == "Refund 1.10"
    assert call_tool(refund, tool_context, amount=1.1, day="2026-03-04") == ("key-1", Decimal("1.1"), date(2026, 3, 4))


@pytest.mark.parametrize(
    ("raw_arguments", "message"),
    [
        ({}, "amount: Field required"),
        ({"amount": -1}, "greater than 0"),
        ({"amount": "NaN"}, "finite"),
        ({"amount": 1, "schema": float("inf")}, "finite"),
        ({"amount": 1, "context": {}}, "context: Extra"),
        ({"amount": 1, "day": "\ud800"}, "Invalid JSON"),
        ({"amount": "1" * 4_000_001}, "characters long"),
    ],
    ids=range(7),
)
def test_invalid_arguments_raise_descriptive_error(raw_arguments, message):
    with pytest.raises(InvalidArgumentsError, match=message):
        refund.validate(raw_arguments)


def test_deeply_nested_arguments_are_rejected():
    nested_list = []
    for _ in range(5000):
        nested_list = [nested_list]
    with pytest.raises(InvalidArgumentsError, match="nested"):
        refund.validate({"amount": nested_list})


def test_non_idempotent_validator_is_rejected():
    @tool
    def send_payment(cents: Annotated[int, AfterValidator(lambda value: value * 100)]): ...

    with pytest.raises(InvalidArgumentsError, match="change these values"):
        send_payment.validate({"cents": 5})


def test_json_schema_definition_wraps_async_function(tool_context):
    async def echo_arguments(**arguments):
        return arguments

    properties = {"a": {"type": "integer"}, "b": {"default": 2}, "c": {"type": "string", "default": None}}
    definition = {"name": "sum", "description": "Add.", "input_schema": {"type": "object", "properties": properties}}
    schema_tool = Tool(echo_arguments, **definition)
    assert schema_tool.definition == definition
    assert call_tool(schema_tool, tool_context, a=1) == {"a": 1, "b": 2}
    with pytest.raises(InvalidArgumentsError, match="a: 'one' is not of type"):
        schema_tool.validate({"a": "one"})


@pytest.mark.parametrize("options", [{"name": "two words"}, {"input_schema": {"type": "array"}}])
def test_definition_invalid_for_messages_api_is_rejected(options):
    with pytest.raises(ToolLoadError):
        Tool(refund.function, **options)


def test_fingerprint_depends_on_description_version_and_flags():
    option_sets = [{}, {}, {"read_only": True}, {"idempotent": True}, {"version": 2}, {"description": "Other."}]
    assert len({Tool(refund.function, **tool_options).fingerprint for tool_options in option_sets}) == 5


def test_sdk_tools_keep_their_definition_and_are_gated(tool_context):
    @beta_tool
    def book_table(day: date, seats: int = 2) -> str:
        """Book a table."""
        if seats > 8:
            raise SdkToolError("Too many.")
        return f"{day:%d %B} for {seats}"

    @beta_async_tool
    async def greet_person(name: str):
        """Greet someone."""
        return [{"type": "text", "text": name}]

    converted_tool = convert_sdk_tool(book_table)
    assert converted_tool.definition == book_table.to_dict()
    assert not converted_tool.read_only
    assert converted_tool.validate({"day": "2026-03-04"}) == {"day": "2026-03-04", "seats": 2}
    assert call_tool(converted_tool, tool_context, day="2026-03-04") == "04 March for 2"
    with pytest.raises(ToolError, match="Too many"):
        call_tool(converted_tool, tool_context, day="2026-03-04", seats=9)
    tool_result = call_tool(convert_sdk_tool(greet_person), tool_context, name="Hello")
    assert isinstance(tool_result, Blocks)
    assert tool_result == [{"type": "text", "text": "Hello"}]


def test_current_time_includes_utc_offset():
    assert datetime.fromisoformat(get_current_time("Asia/Tokyo")).utcoffset() == timedelta(hours=9)


@pytest.mark.parametrize("zone", ["Tokyo", "Asia", "", "../UTC", "a\0b", "x" * 300])
def test_invalid_time_zone_error_mentions_iana_names(zone):
    with pytest.raises(ToolError, match="IANA"):
        get_current_time(zone)


def test_sdk_tool_accepts_none_default_outside_parameter_type(tool_context):
    @beta_tool
    def find_orders(note: str | None, limit: int = None, after: int = Field(None), page: int | None = 1):  # noqa: RUF013
        """Find orders."""
        return repr((note, limit, after, page))

    assert call_tool(convert_sdk_tool(find_orders), tool_context, note=None) == "(None, None, None, 1)"
    assert (
        call_tool(convert_sdk_tool(find_orders), tool_context, note="a", limit=2, page=None) == "('a', 2, None, None)"
    )


def test_sets_are_serialized_in_sorted_order():
    @tool
    def label_order(tags: set[str], more: dict[str, list[frozenset[str]]]):
        """Label an order."""

    tags = [f"tag{index}" for index in range(10, 40)]
    assert label_order.validate({"tags": tags[::-1], "more": {"a": [tags]}}) == {"tags": tags, "more": {"a": [tags]}}


def test_union_mismatch_reports_one_problem_at_field_path():
    @tool
    def find_orders(values: list[str | int] | dict[str, int], day: date):
        """Find orders."""

    with pytest.raises(InvalidArgumentsError) as exception_info:
        find_orders.validate({"values": [1, [2]], "extra": 1})
    assert exception_info.value.problems == {
        "values.1": "Input should be a valid string, or a valid integer",
        "day": "Field required",
        "extra": "Extra inputs are not permitted",
    }
