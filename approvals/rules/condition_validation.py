"""Static validation of a rule's condition when it is saved. CEL reports these errors only during evaluation."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches

from approvals.rules.cel.interpreter import FUNCTION_NAMES, compile_pattern
from approvals.rules.cel.syntax import Node, ParseError, parse_expression
from approvals.rules.cel.timestamps import TIMESTAMP_ACCESSORS, get_time_zone, parse_duration, parse_timestamp
from approvals.rules.cel.values import TYPE_MISMATCH_MESSAGE, TYPES_BY_NAME, EvaluationError, format_missing_key_error
from approvals.rules.evaluation import CONDITION_VARIABLES
from approvals.rules.expressions import NOT_BOOLEAN_MESSAGE, ConditionEvaluator
from approvals.rules.schemas import Json, SchemaNode

# Input schemas, keyed by tool name.
SchemasByTool = Mapping[str, Json]

# The parsers of a function's last argument, which are applied on saving if it is a literal.
LITERAL_PARSERS = {"timestamp": parse_timestamp, "duration": parse_duration} | dict.fromkeys(
    TIMESTAMP_ACCESSORS, get_time_zone
)
SAMPLE_SUBMITTER = {"name": "1", "groups": ["1"], "roles": ["1"]}
_STRING_ARRAY_SCHEMA = {"type": "array", "items": {"type": "string"}}
SUBMITTER_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "groups": _STRING_ARRAY_SCHEMA, "roles": _STRING_ARRAY_SCHEMA},
}
# The path segment that stands for any element of a list.
LIST_ITEM_SEGMENT = "[]"
FieldPath = tuple[str, ...]


def find_condition_error(condition: str, schemas: SchemasByTool) -> str:
    """Return an error message if `condition` is invalid for `schemas`, else "".

    If `schemas` is empty, any argument name is accepted.
    """
    if not condition:
        return ""
    try:
        root = parse_expression(condition)
    except ParseError as error:
        return f"{error} Use the operators ==, !=, && and ||, and number literals such as 9000.50."
    for node in root.iterate_nodes():
        if node.kind == "call" and (error_message := _find_call_error(node)):
            return error_message
    for variable, *path in _iterate_field_paths(root, {}):
        if variable not in (*CONDITION_VARIABLES, *TYPES_BY_NAME):
            argument_paths = [
                f"input.{field}" for schema in schemas.values() for field in SchemaNode(schema).property_names
            ]
            suggestion = _format_suggestion(variable, [*CONDITION_VARIABLES, *argument_paths], CONDITION_VARIABLES)
            return f"The condition references the undefined variable “{variable}”. {suggestion}"
        variable_schemas = {"input": list(schemas.values()), "submitter": [SUBMITTER_SCHEMA]}.get(variable, [])
        if error_message := _find_unknown_field_error(variable, path, variable_schemas):
            return error_message
    sample_errors = [_find_sample_evaluation_error(condition, name, schema) for name, schema in schemas.items()]
    if sample_errors and all(error == NOT_BOOLEAN_MESSAGE for error in sample_errors):
        return f"{NOT_BOOLEAN_MESSAGE} Use a boolean expression, such as input.amount > 500."
    return ""


def find_sum_path_error(path: str, schemas: SchemasByTool) -> str:
    """Return an error message if no schema in `schemas` has an argument at the dotted `path`, else ""."""
    return _find_unknown_field_error("", path.split("."), list(schemas.values())) if path else ""


def predict_evaluation_errors(condition: str, schemas: SchemasByTool) -> dict[str, str]:
    """Return the error that `condition` is likely to cause for each tool in `schemas`, keyed by tool name."""
    try:
        paths = list(_iterate_field_paths(parse_expression(condition), {}))
    except ParseError as parse_error:
        return dict.fromkeys(schemas, str(parse_error)) if condition else {}
    errors_by_tool = {}
    for tool_name, schema in schemas.items():
        error = _find_sample_evaluation_error(condition, tool_name, schema)
        missing_arguments = [
            path[1] for path in paths if path[0] == "input" and _find_unknown_field_error("", path[1:2], [schema])
        ]
        missing_key_errors = map(format_missing_key_error, missing_arguments)
        if error in (TYPE_MISMATCH_MESSAGE, NOT_BOOLEAN_MESSAGE) or error in missing_key_errors:
            errors_by_tool[tool_name] = error
    return errors_by_tool


def _find_sample_evaluation_error(condition: str, tool_name: str, schema: Json) -> str:
    variables = {
        "input": SchemaNode(schema).build_sample_value(),
        "tool": tool_name,
        "agent": "1",
        "submitter": SAMPLE_SUBMITTER,
        "preview": {},
    }
    return ConditionEvaluator(variables)(condition)[1]


def _find_call_error(node: Node) -> str:
    """Return an error message if `node` calls an unknown function or passes an invalid literal, else ""."""
    name = node.value.removeprefix(".")
    if name.isidentifier() and name not in (*FUNCTION_NAMES, "in"):
        suggestion = _format_suggestion(name, FUNCTION_NAMES, sorted(FUNCTION_NAMES - TYPES_BY_NAME.keys()))
        return f"CEL defines no function “{name}”. {suggestion}"
    if not node.operands or node.operands[-1].kind != "literal" or type(text := node.operands[-1].value) is not str:
        return ""
    if name == "matches" and not compile_pattern(text):
        return f"“{text[:100]}” is not a valid regular expression in RE2's syntax, or is too large."
    try:
        if name in LITERAL_PARSERS:
            LITERAL_PARSERS[name](text)
    except EvaluationError as error:
        return f"“{text[:100]}” is invalid. {error}"
    return ""


def _iterate_field_paths(node: Node, macro_paths: Mapping[str, FieldPath]) -> Iterator[FieldPath]:
    """Yield each variable and field path under `node`, such as `input.lines[0].price`.

    Macro variables are expanded with `macro_paths`: in `input.lines.all(l, ...)`, `l` expands to `input.lines[]`.
    """
    operands = node.operands
    if path := _get_field_path(node, macro_paths):
        yield path
        return
    if node.kind == "macro":
        collection, variable, operands = operands[0], operands[1], operands[2:]
        yield from _iterate_field_paths(collection, macro_paths)
        collection_path = _get_field_path(collection, macro_paths)
        macro_paths = {**macro_paths, variable.value: collection_path and (*collection_path, LIST_ITEM_SEGMENT)}
    for operand in operands:
        yield from _iterate_field_paths(operand, macro_paths)


def _get_field_path(node: Node, macro_paths: Mapping[str, FieldPath]) -> FieldPath:
    """Return the path that `node` reads, or () if `node` is computed."""
    if node.kind == "variable":
        return macro_paths.get(node.value, (node.value.removeprefix("."),))
    if node.kind in ("select", "has"):
        segment = node.value
    elif (node.kind, node.value) == ("call", "[]") and node.operands[1].kind == "literal":
        segment = LIST_ITEM_SEGMENT
    else:
        return ()
    parent_path = _get_field_path(node.operands[0], macro_paths)
    return parent_path and (*parent_path, segment)


def _find_unknown_field_error(variable: str, path: Sequence[str], schemas: Sequence[Json]) -> str:
    """Return an error message for the first segment of `path` that none of `schemas` defines, or ""."""
    nodes = [SchemaNode(schema) for schema in schemas]
    for depth, name in enumerate(path if nodes else ()):
        if name == LIST_ITEM_SEGMENT:
            nodes = [node.get_item_schema() for node in nodes]
        elif matching_nodes := [node for node in nodes if name in node.property_names or node.has_arbitrary_properties]:
            nodes = [node.get_property_schema(name) for node in matching_nodes]
        else:
            property_names = list(
                dict.fromkeys(property_name for node in nodes for property_name in node.property_names)
            )
            parent_path = ".".join(filter(None, [variable, *path[:depth]])).replace(
                f".{LIST_ITEM_SEGMENT}", LIST_ITEM_SEGMENT
            )
            message_prefix = (
                "The tool has no argument" if parent_path in ("", "input") else f"{parent_path} has no field"
            )
            return f"{message_prefix} “{name}”. {_format_suggestion(name, property_names, property_names)}".strip()
    return ""


def _format_suggestion(name: str, candidates: Collection[str], choices: Sequence[str]) -> str:
    argument_matches = [candidate for candidate in candidates if candidate == f"input.{name}"]
    close_matches = argument_matches or get_close_matches(name, list(candidates), 1, 0.7)
    if close_matches:
        return f"Did you mean {close_matches[0]}?"
    return f"Choose from: {', '.join(choices[:30])}." if choices else ""
