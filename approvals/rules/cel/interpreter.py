"""Evaluation of a syntax tree within a limit of steps, which bounds both time and memory."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

lazy import re2

from approvals.rules.cel.functions import (
    COPIED_CHARACTERS_PER_STEP,
    OVERLOADS,
    SCANNED_CHARACTERS_PER_STEP,
    count_comparison_steps,
    encode_text,
)
from approvals.rules.cel.syntax import Node
from approvals.rules.cel.values import (
    NUMBER_TYPES,
    TYPE_MISMATCH_MESSAGE,
    TYPES_BY_NAME,
    EvaluationError,
    GroupName,
    decode_map_key,
    encode_map_key,
    format_missing_key_error,
)
lazy from approvals.models.groups import fold_group_name

MAX_STEPS = 1_000_000
MAX_PATTERN_CHARACTERS = 2000
MAX_PATTERN_MEMORY_BYTES = 2**21
# RE2's worst case is the text's length times the size of the compiled pattern.
PATTERN_OPERATIONS_PER_STEP = 400
INVALID_PATTERN_STEPS = 50_000
ERROR_STEPS = 5
MIN_INDEXED_LIST_LENGTH = 8
SUBSTRING_METHODS = (".contains", ".startsWith", ".endsWith")
FUNCTION_NAMES = {"matches"} | {
    name for overload in OVERLOADS.values() if (name := overload.name.removeprefix(".")).isalpha()
}

# The variables of the enclosing macros.
Scope = dict[str, Any]


class StepLimitError(Exception):
    """An evaluation has exceeded `MAX_STEPS`. Unlike an EvaluationError, no logical operator can ignore it."""

    def __init__(self) -> None:
        super().__init__(f"The condition needs more than {MAX_STEPS:,} steps for this call, which is the limit.")


class Interpreter:
    """One evaluation of an expression on `variables`."""

    __slots__ = ("list_indexes", "patterns", "step_count", "variables")

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.variables, self.step_count = variables, 0
        # Keyed by the id of a list. The entry references the list, so that its id is not reused.
        self.list_indexes: dict[int, tuple[list[Any], dict[Any, Any], list[Any]]] = {}
        self.patterns: set[str] = set()

    def add_steps(self, step_count: int) -> None:
        self.step_count += step_count
        if self.step_count > MAX_STEPS:
            raise StepLimitError

    def unwrap_value(self, value: Any) -> Any:
        """Return the CEL value that `value` represents. A subclass may wrap scalars to attach data to them."""
        return value

    def evaluate_node(self, node: Node, scope: Scope) -> Any:
        match node.kind:
            case "literal":
                return node.value
            case "select":
                # Most selections are from a variable, for which this saves a call.
                operand = node.operands[0]
                is_global = operand.kind == "variable" and not scope and operand.value in self.variables
                fields = self.variables[operand.value] if is_global else self.evaluate_node(operand, scope)
                if type(fields) is not dict:
                    raise EvaluationError(TYPE_MISMATCH_MESSAGE)
                if node.value not in fields:
                    raise EvaluationError(format_missing_key_error(node.value))
                return fields[node.value]
            case "call":
                return self.call_function(node, [self.evaluate_node(operand, scope) for operand in node.operands])
            case "variable":
                return scope[node.value] if node.value in scope else self.get_variable(node.value.removeprefix("."))
            case "has":
                if type(fields := self.evaluate_node(node.operands[0], scope)) is not dict:
                    raise EvaluationError(TYPE_MISMATCH_MESSAGE)
                return node.value in fields
            case "logical":
                return self.reduce_booleans([(operand, scope) for operand in node.operands], node.value == "||")
            case "conditional":
                return self.evaluate_conditional(node, self.evaluate_boolean(node.operands[0], scope), scope)
            case "macro":
                return self.evaluate_macro(node, scope)
            case "list":
                return [self.evaluate_node(operand, scope) for operand in node.operands]
            case "map":
                return self.build_map([self.evaluate_node(operand, scope) for operand in node.operands])

    def get_variable(self, name: str) -> Any:
        if name in self.variables:
            return self.variables[name]
        if name in TYPES_BY_NAME:
            return TYPES_BY_NAME[name]
        raise EvaluationError(f"The condition references the undefined variable “{name}”.")

    def evaluate_boolean(self, node: Node, scope: Scope) -> bool:
        if type(result := self.evaluate_node(node, scope)) is not bool:
            raise EvaluationError(TYPE_MISMATCH_MESSAGE)
        return result

    def evaluate_conditional(self, node: Node, condition: bool, scope: Scope) -> Any:
        return self.evaluate_node(node.operands[1 if condition else 2], scope)

    def reduce_booleans(self, operands: Iterable[tuple[Node, Scope]], decisive_value: bool) -> bool:
        """Return `decisive_value` if any of `operands` has it, whichever others fail, and else its negation."""
        error_message = ""
        for node, scope in operands:
            try:
                if self.evaluate_boolean(node, scope) is decisive_value:
                    return decisive_value
            except EvaluationError as error:
                self.add_steps(ERROR_STEPS)
                error_message = error_message or str(error)
        if error_message:
            raise EvaluationError(error_message)
        return not decisive_value

    def evaluate_macro(self, node: Node, scope: Scope) -> Any:
        collection_node, variable, *expressions = node.operands
        if type(collection := self.evaluate_node(collection_node, scope)) not in (list, dict):
            raise EvaluationError(TYPE_MISMATCH_MESSAGE)
        steps_per_item = 1 + sum(expression.node_count for expression in expressions)
        can_stop_early = node.value in ("all", "exists")
        # The other macros visit every item, so an oversized collection is refused before the first.
        self.add_steps(2 if can_stop_early else 2 + steps_per_item * len(collection))

        def iterate_scopes() -> Iterator[Scope]:
            item_scope = dict(scope)
            for item in collection if type(collection) is list else map(decode_map_key, collection):
                if can_stop_early:
                    self.add_steps(steps_per_item)
                item_scope[variable.value] = item
                yield item_scope

        scopes: Iterable[Scope] = iterate_scopes()
        if can_stop_early:
            return self.reduce_booleans(((expressions[0], item_scope) for item_scope in scopes), node.value == "exists")
        if node.value != "map" or len(expressions) == 2:
            scopes = (item_scope for item_scope in scopes if self.evaluate_boolean(expressions[0], item_scope))
        if node.value == "map":
            return [self.evaluate_node(expressions[-1], item_scope) for item_scope in scopes]
        items = [item_scope[variable.value] for item_scope in scopes]
        return items if node.value == "filter" else len(items) == 1

    def build_map(self, keys_and_values: list[Any]) -> dict[Any, Any]:
        keys = [encode_map_key(self.unwrap_value(key)) for key in keys_and_values[::2]]
        self.add_steps(2 + len(keys) + _count_key_steps(keys))
        if len(set(keys)) < len(keys) or float in map(type, keys):
            raise EvaluationError("The keys of a map must be distinct integers, booleans or strings.")
        return dict(zip(keys, keys_and_values[1::2], strict=True))

    def call_function(self, node: Node, arguments: list[Any]) -> Any:
        # Unpacking is several times slower than the tuple display.
        signature = (
            (node.value, type(arguments[0]), type(arguments[1]))
            if len(arguments) == 2
            else (node.value, *map(type, arguments))
        )
        if overload := OVERLOADS.get(signature):
            if overload.count_steps:
                self.add_steps(overload.count_steps(*arguments))
            return overload.function(*arguments)
        match node.value:
            case "==" | "!=":
                return self.is_equal(*arguments) == (node.value == "==")
            case "in":
                return self.is_member(*arguments)
            case "[]":
                return self.get_item(*arguments)
            case name if GroupName in signature:
                convert = self.fold_text if name in SUBSTRING_METHODS else str
                return self.call_function(
                    node, [convert(value) if isinstance(value, str) else value for value in arguments]
                )
            case "matches" | ".matches":
                return self.is_pattern_match(arguments)
            case name if (name := name.removeprefix(".")).isidentifier() and name not in FUNCTION_NAMES:
                raise EvaluationError(f"CEL defines no function “{name}”.")
        raise EvaluationError(TYPE_MISMATCH_MESSAGE)

    def fold_text(self, text: str) -> str:
        self.add_steps(len(text) // COPIED_CHARACTERS_PER_STEP)
        return fold_group_name(text)

    def find_map_key(self, value: Any, entries: dict[Any, Any]) -> Any:
        """Return the key under which `entries` would hold `value`."""
        if type(value) is GroupName:
            self.add_steps(len(entries))
            value = next((key for key in entries if self.is_equal(value, key)), value)
        return encode_map_key(value)

    def is_equal(self, left: Any, right: Any) -> bool:
        value_type = type(left)
        if value_type is GroupName or type(right) is GroupName:
            return isinstance(left, str) and isinstance(right, str) and self.fold_text(left) == self.fold_text(right)
        if value_type is not type(right):
            return value_type in NUMBER_TYPES and type(right) in NUMBER_TYPES and left == right
        if value_type is list or value_type is dict:
            if len(left) != len(right):
                return False
            self.add_steps(2 + 2 * len(left))
            if value_type is list:
                return all(map(self.is_equal, left, right, strict=True))
            self.add_steps(_count_key_steps(left))
            return all(key in right and self.is_equal(item, right[key]) for key, item in left.items())
        if (value_type is str or value_type is bytes) and len(left) >= SCANNED_CHARACTERS_PER_STEP:
            self.add_steps(count_comparison_steps(left, right))
        return left == right

    def is_member(self, value: Any, collection: Any) -> bool:
        if type(collection) is dict:
            key = self.find_map_key(self.unwrap_value(value), collection)
            return key in collection and self.is_equal(value, decode_map_key(key))
        if type(collection) is not list:
            raise EvaluationError(TYPE_MISMATCH_MESSAGE)
        # The index keeps `a.all(x, x in b)` linear.
        if len(collection) >= MIN_INDEXED_LIST_LENGTH and _is_indexable(key := self.unwrap_value(value)):
            items_by_value, other_items = self.get_list_index(collection)
            if key in items_by_value:
                return self.is_equal(value, items_by_value[key])
            collection = other_items
        self.add_steps(len(collection))
        return any(self.is_equal(value, item) for item in collection)

    def get_list_index(self, items: list[Any]) -> tuple[dict[Any, Any], list[Any]]:
        """Return the indexable `items` keyed by their value, and a list of the others."""
        if id(items) not in self.list_indexes:
            self.add_steps(len(items))
            items_by_value: dict[Any, Any] = {}
            other_items = []
            for item in items:
                if _is_indexable(value := self.unwrap_value(item)):
                    items_by_value.setdefault(value, item)
                else:
                    other_items.append(item)
            self.list_indexes[id(items)] = items, items_by_value, other_items
        return self.list_indexes[id(items)][1:]

    def get_item(self, collection: Any, key: Any) -> Any:
        if type(collection) is dict:
            self.add_steps(_count_key_steps([key]))
            if (key := self.find_map_key(key, collection)) not in collection:
                raise EvaluationError("A map has no entry for the key in [].")
            return collection[key]
        if type(collection) is not list or type(key) not in NUMBER_TYPES:
            raise EvaluationError(TYPE_MISMATCH_MESSAGE)
        if not 0 <= key < len(collection) or key != int(key):
            raise EvaluationError("A list has no item at the index in [].")
        return collection[int(key)]

    def is_pattern_match(self, arguments: list[Any]) -> bool:
        if len(arguments) != 2 or type(arguments[0]) is not str or type(arguments[1]) is not str:
            raise EvaluationError("matches() works on text only.")
        text, pattern = arguments
        if len(pattern) > MAX_PATTERN_CHARACTERS or not (regex := compile_pattern(pattern)):
            self.add_steps(INVALID_PATTERN_STEPS)
            raise EvaluationError("The pattern of matches() is too large or not a valid regular expression.")
        # Compilation counts even if it was cached, so that every evaluation of a call has the same result.
        if pattern not in self.patterns:
            self.patterns.add(pattern)
            self.add_steps(100 + 2 * regex.programsize + 10 * len(pattern))
        data = encode_text(text)
        self.add_steps(15 + len(data) * regex.programsize // PATTERN_OPERATIONS_PER_STEP)
        return regex.search(data) is not None


@lru_cache(maxsize=128)
def compile_pattern(pattern: str) -> Any:
    """Return the RE2 object for `pattern`, or None if `pattern` is invalid or too large."""
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, MAX_PATTERN_MEMORY_BYTES
    try:
        return re2.compile(encode_text(pattern), options)
    except re2.error:
        return None


def _count_key_steps(keys: Iterable[Any]) -> int:
    return sum(len(key) for key in keys if type(key) is str) // SCANNED_CHARACTERS_PER_STEP


def _is_indexable(value: Any) -> bool:
    # Integers of unlimited size can all have the same hash, which would make the index quadratic.
    return type(value) is str or (type(value) in NUMBER_TYPES and abs(value) < 2**64)
