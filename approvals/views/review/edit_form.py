"""The form that edits a call's arguments, generated from the tool's input schema."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from django import forms
from django.http import QueryDict

from approvals.gate.errors import ActionError, InvalidInputError
from approvals.gate.run_transaction import DamagedRunError
from approvals.gate.setups import load_setup
from approvals.models import Call
from approvals.models.json_text import has_damaged_column
from approvals.rules.schemas import NUMBER_PATTERN, SchemaNode
from approvals.views.display.text import format_escaped_json, has_hidden_characters

MAX_LINE_CHARACTERS = 80


class ArgumentControl(NamedTuple):
    """The widget and parser of one argument. `parse` is called only on text that differs from `initial_text`."""

    widget: forms.Widget
    initial_text: str
    parse: Callable[[str], Any]
    hint: str = ""


class ArgumentField(forms.Field):
    def __init__(self, name: str, schema: SchemaNode, arguments: dict[str, Any]) -> None:
        control = _build_argument_control(
            schema, arguments.get(name), format_escaped_json(arguments[name]) if name in arguments else ""
        )
        self.name, self.parse, self.is_nullable = name, control.parse, "null" in schema.types
        description = next(
            (subschema["description"] for subschema in schema.subschemas if "description" in subschema), ""
        )
        help_text = f"{description} {control.hint}".strip()
        super().__init__(
            label=name, initial=control.initial_text, widget=control.widget, required=False, help_text=help_text
        )


class CallEditForm(forms.Form):
    def __init__(self, call: Call, data: QueryDict | None = None) -> None:
        if has_damaged_column(call):
            raise DamagedRunError(call.run_id)
        super().__init__(data)
        schema = SchemaNode(load_setup(call.run.setup_digest)["schemas"].get(call.tool, {}))
        argument_names = dict.fromkeys([*schema.property_names, *call.input])
        # Fields are named by index, because an argument's name can be any string.
        self.argument_fields = {
            f"arg{index}": ArgumentField(name, schema.get_property_schema(name), call.input)
            for index, name in enumerate(argument_names)
        }
        self.fields.update(self.argument_fields)
        self.edited_arguments: dict[str, Any] = {}

    def clean(self) -> None:
        for field_name, field in self.argument_fields.items():
            text = self.data.get(field_name, field.initial).replace("\r\n", "\n")
            if text == field.initial:
                continue
            try:
                self.edited_arguments[field.name] = None if field.is_nullable and not text else field.parse(text)
            except ValueError as error:
                self.add_error(field_name, str(error))
        if not self.edited_arguments and not self.errors:
            self.add_error(
                None, "Nothing is changed: every argument has its current value. Edit an argument, or cancel."
            )

    def add_action_errors(self, error: ActionError) -> None:
        """Add the messages of `error` to the fields. Each is keyed by an argument path, such as `to.0`."""
        field_names_by_argument = {field.name: field_name for field_name, field in self.argument_fields.items()}
        for argument_path, message in (
            error.problems if isinstance(error, InvalidInputError) else {"": str(error)}
        ).items():
            argument_name = (
                argument_path if argument_path in field_names_by_argument else argument_path.partition(".")[0]
            )
            self.add_error(
                field_names_by_argument.get(argument_name),
                message
                if argument_path in field_names_by_argument or not argument_path
                else f"{argument_path}: {message}",
            )


def _build_argument_control(schema: SchemaNode, value: Any, value_json: str) -> ArgumentControl:
    schema_types = schema.types - {"null"}
    enum_values = [enum_value for subschema in schema.subschemas for enum_value in subschema.get("enum", [])]
    enum_values += [True, False] * (schema_types == {"boolean"})
    if enum_values:
        option_texts = [*map(format_escaped_json, enum_values), *["null"] * ("null" in schema.types), value_json]
        return ArgumentControl(
            forms.Select(choices=[(text, text.strip('"')) for text in dict.fromkeys(option_texts)]),
            value_json,
            _parse_json,
        )
    if schema_types & {"integer", "number"} and schema_types <= {"integer", "number", "string"} and _is_number(value):
        parse_value = (
            _parse_decimal_string if "string" in schema_types and not isinstance(value, int | float) else _parse_number
        )
        return ArgumentControl(
            forms.TextInput({"inputmode": "decimal"}), "" if value is None else str(value), parse_value
        )
    # A browser would drop or not display hidden characters, so a string that has any is edited as JSON.
    if schema_types == {"string"} and isinstance(value, str | None) and not has_hidden_characters(value or ""):
        initial_text = (value or "").replace("\r\n", "\n")
        line_ending = "\r\n" if "\n" in initial_text and value == initial_text.replace("\n", "\r\n") else "\n"
        widget = (
            _build_textarea(initial_text)
            if "\n" in initial_text or len(initial_text) > MAX_LINE_CHARACTERS
            else forms.TextInput({"dir": "auto"})
        )
        return ArgumentControl(widget, initial_text, lambda text: text.replace("\n", line_ending))
    if (
        schema_types == {"array"}
        and schema.get_item_schema().types == {"string"}
        and isinstance(value, list | None)
        and all(map(_is_single_line, value or []))
    ):
        initial_text = "\n".join(value or [])
        return ArgumentControl(_build_textarea(initial_text), initial_text, _parse_lines, "One to a line.")
    return ArgumentControl(_build_textarea(value_json, "mono"), value_json, _parse_json, "As JSON.")


def _build_textarea(text: str, css_class: str = "") -> forms.Textarea:
    return forms.Textarea(
        {"rows": min(18, 2 + text.count("\n") + len(text) // MAX_LINE_CHARACTERS), "class": css_class}
    )


def _is_number(value: Any) -> bool:
    return value is None or bool(NUMBER_PATTERN.fullmatch(str(value)))


def _is_single_line(item: Any) -> bool:
    return isinstance(item, str) and item.splitlines() == [item.strip()] and not has_hidden_characters(item)


def _parse_lines(text: str) -> Any:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _parse_decimal_string(text: str) -> Any:
    if not NUMBER_PATTERN.fullmatch(text := text.strip()):
        raise ValueError(
            f"{text[:40]!r} is not a decimal number. Give a number without thousands separators, such as 1250.50."
        )
    return text


def _parse_number(text: str) -> Any:
    decimal_string = _parse_decimal_string(text)
    return int(decimal_string) if decimal_string.lstrip("+-").isdecimal() else float(decimal_string)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"The argument is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        ) from None
    except RecursionError:
        raise ValueError("The argument exceeds the maximum JSON nesting depth.") from None
