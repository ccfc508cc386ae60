"""Detection of negative arguments that a condition bounds only from above, as `input.amount <= 50` does.

The condition is evaluated again with each negative number wrapped. Arithmetic propagates the derivative with respect
to that number, and its sign tells each comparison from which side it bounds the number.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from approvals.rules.cel.functions import ORDERING_OPERATORS
from approvals.rules.cel.interpreter import ERROR_STEPS, Interpreter, Scope
from approvals.rules.cel.syntax import Node
from approvals.rules.cel.values import EvaluationError
from approvals.rules.schemas import Json

NEGATIVE_TEXT_PATTERN = re.compile(r"-(?:[0.]*+[1-9]|inf)", re.IGNORECASE)
ARITHMETIC_OPERATORS = {"+", "-", "*", "/", "%"}
CONVERSIONS = {"int", "uint", "double", "string", "dyn", "duration"}
STEPS_PER_TRACED_VALUE = 10

ArgumentPath = tuple[str | int, ...]
# Partial derivatives, keyed by the index of a negative argument. NaN means that the value is not monotonic in it.
Derivatives = dict[int, float]


class TracedValue(NamedTuple):
    """A scalar that is computed from negative arguments."""

    value: Any
    derivatives: Derivatives


class Bound(NamedTuple):
    argument_index: int
    is_lower: bool
    # `a >= b` is a lower bound of `a` only if `b` has one too.
    dependencies: frozenset[int] = frozenset()


class BoundTracer(Interpreter):
    """An evaluation that visits every branch, and records the bounds of negative arguments."""

    def __init__(self, root: Node, variables: Json) -> None:
        super().__init__(variables)
        self.root = root
        self.argument_paths: list[ArgumentPath] = []
        # The bounds that hold for this call and on which the condition's result depends.
        self.supporting_bounds: list[Bound] = []
        # The `(argument_index, is_lower)` of each bound in any branch, whether or not it holds.
        self.stated_bounds: set[tuple[int, bool]] = set()
        self.expected_results: dict[Node, bool] = {}

    def find_unbounded_argument(self) -> str:
        """Return the path of a negative argument that the matching condition bounds only from above, or ""."""
        arguments, names = self.variables["input"], _find_compared_argument_names(self.root)
        traced_arguments = {
            name: self.wrap_negative_numbers(value, (name,))
            for name, value in arguments.items()
            if names is None or name in names
        }
        if not self.argument_paths:
            return ""
        self.variables = {**self.variables, "input": traced_arguments}
        self.expected_results = dict(_iterate_expected_results(self.root, True))
        self.evaluate_node(self.root, {})
        upper_bounded_indexes = {bound.argument_index for bound in self.supporting_bounds if not bound.is_lower}
        upper_bounded_indexes.update(
            index for index, _ in self.stated_bounds if (index, True) not in self.stated_bounds
        )
        unbounded_indexes = upper_bounded_indexes - self.resolve_lower_bounds()
        # In `a >= b`, the cause is `b`.
        dependent_indexes = {bound.argument_index for bound in self.supporting_bounds if bound.is_lower}
        reported_indexes = unbounded_indexes - dependent_indexes or unbounded_indexes
        return _format_path(self.argument_paths[min(reported_indexes)]) if reported_indexes else ""

    def wrap_negative_numbers(self, value: Any, path: ArgumentPath) -> Any:
        if type(value) is dict:
            return {name: self.wrap_negative_numbers(item, (*path, name)) for name, item in value.items()}
        if type(value) is list:
            return [self.wrap_negative_numbers(item, (*path, index)) for index, item in enumerate(value)]
        if (type(value) in (int, float) and value < 0) or (type(value) is str and NEGATIVE_TEXT_PATTERN.match(value)):
            self.add_steps(STEPS_PER_TRACED_VALUE)
            self.argument_paths.append(path)
            return TracedValue(value, {len(self.argument_paths) - 1: 1.0})
        return value

    def resolve_lower_bounds(self) -> set[int]:
        """Return the indexes of the arguments with a supporting lower bound that is not circular."""
        bounded_indexes: set[int] = set()
        bounds = [bound for bound in self.supporting_bounds if bound.is_lower]
        while new_indexes := {bound.argument_index for bound in bounds if bound.dependencies <= bounded_indexes}:
            self.add_steps(len(bounds))
            bounded_indexes |= new_indexes
            bounds = [bound for bound in bounds if bound.argument_index not in bounded_indexes]
        return bounded_indexes

    def unwrap_value(self, value: Any) -> Any:
        return value.value if type(value) is TracedValue else value

    def reduce_booleans(self, operands: Iterable[tuple[Node, Scope]], decisive_value: bool) -> bool:
        """Evaluate all `operands`, and keep the bounds of those whose value is the result."""
        bounds_by_value: dict[bool, list[Bound]] = {}
        outer_bounds, error_message = self.supporting_bounds, ""
        for node, scope in operands:
            self.add_steps(2)
            self.supporting_bounds = []
            try:
                value = self.evaluate_boolean(node, scope)
                bounds_by_value.setdefault(value, []).extend(self.supporting_bounds)
            except EvaluationError as error:
                self.add_steps(ERROR_STEPS)
                error_message = str(error)
        self.supporting_bounds = outer_bounds
        if error_message and decisive_value not in bounds_by_value:
            raise EvaluationError(error_message)
        result = decisive_value if decisive_value in bounds_by_value else not decisive_value
        self.supporting_bounds += bounds_by_value.get(result, ())
        return result

    def evaluate_conditional(self, node: Node, condition: bool, scope: Scope) -> Any:
        bound_count = len(self.supporting_bounds)
        with suppress(EvaluationError):
            super().evaluate_conditional(node, not condition, scope)
        del self.supporting_bounds[bound_count:]
        return super().evaluate_conditional(node, condition, scope)

    def call_function(self, node: Node, arguments: list[Any]) -> Any:
        if node.value in ("==", "!=", "in") or TracedValue not in map(type, arguments):
            return super().call_function(node, arguments)
        operands = list(map(_wrap_value, arguments))
        self.add_steps(STEPS_PER_TRACED_VALUE + sum(len(operand.derivatives) for operand in operands))
        result = super().call_function(node, [operand.value for operand in operands])
        if node.value in ORDERING_OPERATORS:
            self.record_comparison(node, result, *operands)
        elif node.value in ARITHMETIC_OPERATORS:
            return TracedValue(result, _differentiate_operation(node.value, *operands))
        elif node.value in CONVERSIONS:
            return TracedValue(result, operands[0].derivatives)
        return result

    def is_equal(self, left: Any, right: Any) -> bool:
        bound_count = len(self.supporting_bounds)
        if not super().is_equal(self.unwrap_value(left), self.unwrap_value(right)):
            del self.supporting_bounds[bound_count:]
            return False
        if TracedValue in (type(left), type(right)):
            self.add_steps(STEPS_PER_TRACED_VALUE)
            for sign in (1, -1):
                bounds = _list_bounds(_combine_derivatives(_wrap_value(left), sign, _wrap_value(right), -sign))
                self.supporting_bounds += (bound for bound in bounds if bound.is_lower)
        return True

    def record_comparison(self, node: Node, result: bool, left: TracedValue, right: TracedValue) -> None:
        def list_implied_bounds(comparison_result: bool) -> list[Bound]:
            sign = 1 if node.value.startswith("<") == comparison_result else -1
            # Strings are ordered by code point, so "-1000" >= "-10".
            factor = math.nan if type(left.value) is str else sign
            return _list_bounds(_combine_derivatives(left, factor, right, -factor))

        bounds = list_implied_bounds(result)
        self.supporting_bounds += bounds
        stated_bounds = bounds if self.expected_results.get(node, result) == result else list_implied_bounds(not result)
        self.stated_bounds.update((bound.argument_index, bound.is_lower) for bound in stated_bounds)


@lru_cache(maxsize=2000)
def _find_compared_argument_names(root: Node) -> set[str] | None:
    """Return the names of the arguments that `root` could bound from above, or None if it could bound any."""
    nodes = list(root.iterate_nodes())
    if not any(node.kind == "call" and node.value in ORDERING_OPERATORS for node in nodes):
        return set()
    parents = [
        node
        for node in nodes
        for operand in node.operands
        if operand.kind == "variable" and operand.value.removeprefix(".") == "input"
    ]
    return {node.value for node in parents} if all(node.kind in ("select", "has") for node in parents) else None


def _iterate_expected_results(node: Node, expected_result: bool) -> Iterator[tuple[Node, bool]]:
    """Yield each node in which `node` is monotonic, with the result that favours `expected_result`."""
    yield node, expected_result
    operands: tuple[Node, ...] = ()
    match node.kind, node.value:
        case "call", "!":
            operands, expected_result = node.operands, not expected_result
        case "logical", _:
            operands = node.operands
        case "conditional", _:
            operands = node.operands[1:]
        case "macro", "all" | "exists":
            operands = node.operands[2:]
    for operand in operands:
        yield from _iterate_expected_results(operand, expected_result)


def _wrap_value(value: Any) -> TracedValue:
    return value if type(value) is TracedValue else TracedValue(value, {})


def _combine_derivatives(left: TracedValue, left_factor: float, right: TracedValue, right_factor: float) -> Derivatives:
    derivatives = {index: derivative * left_factor for index, derivative in left.derivatives.items()}
    for index, derivative in right.derivatives.items():
        left_term, right_term = derivatives.get(index, 0.0), derivative * right_factor
        # A rounding error would turn `n / 49 * 49 == n` into a bound of `n`.
        derivatives[index] = 0.0 if math.isclose(left_term, -right_term) else left_term + right_term
    return derivatives


def _differentiate_operation(operator: str, left: TracedValue, right: TracedValue | None = None) -> Derivatives:
    if right is None:
        return _combine_derivatives(left, -1, left, 0)
    if operator in ("+", "-"):
        return _combine_derivatives(left, 1, right, 1 if operator == "+" else -1)
    # In a product of two negative arguments the signs cancel, which does not make an upper bound a lower one.
    has_one_argument = len(left.derivatives | right.derivatives) == 1
    if operator == "*" and (has_one_argument or not left.derivatives or not right.derivatives):
        return _combine_derivatives(left, right.value, right, left.value)
    if operator == "/" and right.value and not right.derivatives:
        return _combine_derivatives(left, 1 / right.value, right, 0)
    return _combine_derivatives(left, math.nan, right, math.nan)


def _list_bounds(derivatives: Derivatives) -> list[Bound]:
    """Return the bounds that follow from an upper bound on a value with `derivatives`. NaN or 0 counts as upper."""
    upper_indexes = frozenset(index for index, derivative in derivatives.items() if not derivative < 0)
    return [Bound(index, index not in upper_indexes, upper_indexes) for index in derivatives]


def _format_path(path: ArgumentPath) -> str:
    return "".join(f"[{segment}]" if type(segment) is int else f".{segment}" for segment in path).removeprefix(".")
