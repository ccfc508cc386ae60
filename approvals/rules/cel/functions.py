"""The overloads of CEL's standard functions and operators whose cost is known from their arguments."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from approvals.rules.cel import timestamps
from approvals.rules.cel.values import (
    NANOSECONDS_PER_SECOND,
    NUMBER_TYPES,
    TYPES_BY_NAME,
    Duration,
    EvaluationError,
    Timestamp,
    Uint,
    build_int,
    build_uint,
)

# A step is about the time of one node of the syntax tree, and allocates at most about 100 bytes.
SCANNED_CHARACTERS_PER_STEP = 100
COPIED_CHARACTERS_PER_STEP = 16
ORDERING_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
INTEGER_PATTERN = re.compile(r"([+-]?)0*(\d{1,20})", re.ASCII)
DOUBLE_PATTERN = re.compile(r"[+-]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[+-]?\d++)?|inf|infinity|nan)", re.ASCII | re.I)
BOOLS_BY_TEXT = {
    **dict.fromkeys(("true", "True", "TRUE", "t", "T", "1"), True),
    **dict.fromkeys(("false", "False", "FALSE", "f", "F", "0"), False),
}


class Overload(NamedTuple):
    name: str
    argument_types: tuple[type, ...]
    function: Callable[..., Any]
    # Returns the steps that a call costs beyond the one of its node.
    count_steps: Callable[..., int] | None = None


def encode_text(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise EvaluationError("A string is not valid Unicode.") from None


def _decode_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("string() requires bytes in UTF-8.") from None


def _count_scan_steps(*texts: str) -> int:
    return sum(map(len, texts)) // SCANNED_CHARACTERS_PER_STEP


def _count_copy_steps(*texts: str) -> int:
    return 2 + sum(map(len, texts)) // COPIED_CHARACTERS_PER_STEP


def count_comparison_steps(left: str, right: str) -> int:
    return min(len(left), len(right)) // SCANNED_CHARACTERS_PER_STEP


def _count_time_steps(*arguments: Any) -> int:
    return 10 + sum(len(argument) for argument in arguments if type(argument) is str)


def _compare_numbers(compare: Callable[[Any, Any], bool], left: float, right: float) -> bool:
    # If the result were false, NaN would pass every deny rule.
    if left != left or right != right:
        raise EvaluationError("NaN is neither less nor greater than a number.")
    return compare(left, right)


def _divide_integers(dividend: int, divisor: int) -> int:
    if not divisor:
        raise EvaluationError("The condition divides by zero.")
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _compute_remainder(dividend: int, divisor: int) -> int:
    return dividend - divisor * _divide_integers(dividend, divisor)


def _divide_doubles(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _truncate_double(number: float, lower_bound: int) -> int:
    if not lower_bound < number < math.inf:
        raise EvaluationError("A double is outside the range of the integer type.")
    return int(number)


def _convert_to_double(number: int) -> float:
    try:
        return float(number)
    except OverflowError:
        raise EvaluationError("An integer is outside the range of double.") from None


def _parse_integer(text: str) -> int:
    if not (match := INTEGER_PATTERN.fullmatch(text)):
        raise EvaluationError("int() and uint() require a string of at most 20 digits.")
    return int(match[1] + match[2])


def _parse_double(text: str) -> float:
    if not DOUBLE_PATTERN.fullmatch(text):
        raise EvaluationError("double() requires a string that contains only a number.")
    return float(text)


def _parse_bool(text: str) -> bool:
    if text not in BOOLS_BY_TEXT:
        raise EvaluationError('bool() requires a string such as "true" or "false".')
    return BOOLS_BY_TEXT[text]


def _format_double(number: float) -> str:
    return format(Decimal(repr(number)), "f").removesuffix(".0")


def _compose_functions(outer: Callable[[Any], Any], inner: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: outer(inner(*arguments))


def _combine_times(combine: Callable[[int, int], int], result_type: type, left: Duration, right: Duration) -> Any:
    return result_type(combine(left.nanoseconds, right.nanoseconds))


def _iterate_operators() -> Iterator[Overload]:
    yield Overload("!", (bool,), operator.not_)
    yield Overload("-", (int,), lambda number: build_int(-number))
    yield Overload("-", (float,), operator.neg)
    for name, compare in ORDERING_OPERATORS.items():
        for number_types in product(NUMBER_TYPES, repeat=2):
            yield Overload(name, number_types, partial(_compare_numbers, compare) if float in number_types else compare)
        for value_type in (bool, Timestamp, Duration):
            yield Overload(name, (value_type, value_type), compare)
        for text_type in (str, bytes):
            yield Overload(name, (text_type, text_type), compare, count_comparison_steps)
    shared_operators: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    for name, function in (shared_operators | {"/": _divide_integers, "%": _compute_remainder}).items():
        yield Overload(name, (int, int), _compose_functions(build_int, function))
        yield Overload(name, (Uint, Uint), _compose_functions(build_uint, function))
    for name, function in (shared_operators | {"/": _divide_doubles}).items():
        yield Overload(name, (float, float), function)
    yield Overload("+", (str, str), operator.add, _count_copy_steps)
    yield Overload("+", (bytes, bytes), operator.add, _count_copy_steps)
    yield Overload("+", (list, list), operator.add, lambda left, right: (len(left) + len(right)) // 4)
    for name, left_type, right_type, result_type in (
        ("+", Timestamp, Duration, Timestamp),
        ("+", Duration, Timestamp, Timestamp),
        ("+", Duration, Duration, Duration),
        ("-", Timestamp, Timestamp, Duration),
        ("-", Timestamp, Duration, Timestamp),
        ("-", Duration, Duration, Duration),
    ):
        yield Overload(name, (left_type, right_type), partial(_combine_times, shared_operators[name], result_type))


def _iterate_conversions() -> Iterator[Overload]:
    for value_type in TYPES_BY_NAME.values():
        yield Overload("type", (value_type,), type)
        yield Overload("dyn", (value_type,), lambda value: value)
    unchanged_types = {"bool": bool, "double": float, "string": str, "bytes": bytes}
    for name, value_type in (unchanged_types | {"timestamp": Timestamp, "duration": Duration}).items():
        yield Overload(name, (value_type,), lambda value: value)
    for integer_type in (int, Uint):
        yield Overload("int", (integer_type,), _compose_functions(build_int, int))
        yield Overload("uint", (integer_type,), _compose_functions(build_uint, int))
        yield Overload("double", (integer_type,), _convert_to_double)
        yield Overload("string", (integer_type,), str, lambda number: number.bit_length() // 8)
    yield Overload("int", (float,), lambda number: build_int(_truncate_double(number, -(2**63))))
    yield Overload("uint", (float,), lambda number: build_uint(_truncate_double(number, -1)))
    yield Overload("int", (str,), _compose_functions(build_int, _parse_integer), lambda text: 2 + len(text) // 2)
    yield Overload("uint", (str,), _compose_functions(build_uint, _parse_integer), lambda text: 2 + len(text) // 2)
    yield Overload("int", (Timestamp,), lambda timestamp: timestamp.nanoseconds // NANOSECONDS_PER_SECOND)
    yield Overload("double", (str,), _parse_double, _count_copy_steps)
    yield Overload("bool", (str,), _parse_bool)
    yield Overload("bytes", (str,), encode_text, _count_copy_steps)
    yield Overload("string", (bool,), lambda value: str(value).lower())
    yield Overload("string", (float,), _format_double, lambda _: 5)
    yield Overload("string", (bytes,), _decode_text, _count_copy_steps)
    yield Overload("string", (Timestamp,), timestamps.format_timestamp, _count_time_steps)
    yield Overload("string", (Duration,), timestamps.format_duration, _count_time_steps)
    yield Overload("timestamp", (int,), lambda seconds: Timestamp(seconds * NANOSECONDS_PER_SECOND))
    yield Overload("timestamp", (str,), timestamps.parse_timestamp, lambda text: 10 + _count_copy_steps(text))
    yield Overload("duration", (str,), timestamps.parse_duration, _count_time_steps)


def _iterate_methods() -> Iterator[Overload]:
    for name, value_type in product(("size", ".size"), (str, bytes, list, dict)):
        yield Overload(name, (value_type,), len)
    yield Overload(".contains", (str, str), operator.contains, _count_scan_steps)
    yield Overload(".startsWith", (str, str), str.startswith, count_comparison_steps)
    yield Overload(".endsWith", (str, str), str.endswith, count_comparison_steps)
    for name, argument_types in product(timestamps.TIMESTAMP_ACCESSORS, [(Timestamp,), (Timestamp, str)]):
        yield Overload(f".{name}", argument_types, partial(timestamps.get_timestamp_field, name), lambda *_: 10)
    for name in timestamps.UNITS_BY_DURATION_ACCESSOR:
        yield Overload(f".{name}", (Duration,), partial(timestamps.get_duration_field, name))


# Keyed by the name, followed by the argument types.
OVERLOADS: dict[tuple[str | type, ...], Overload] = {
    (overload.name, *overload.argument_types): overload
    for overload in (*_iterate_operators(), *_iterate_conversions(), *_iterate_methods())
}
