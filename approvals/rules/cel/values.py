"""CEL's values and errors. Python's bool, int, float, str, bytes, list, dict and None represent their CEL types."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

INT_RANGE = range(-(2**63), 2**63)
UINT_RANGE = range(2**64)
NANOSECONDS_PER_SECOND = 10**9
# Years 1 to 9999, in nanoseconds since the Unix epoch.
TIMESTAMP_RANGE = range(-62_135_596_800 * NANOSECONDS_PER_SECOND, 253_402_300_800 * NANOSECONDS_PER_SECOND)
TYPE_MISMATCH_MESSAGE = (
    "The condition mixes types, such as text or null with a number. "
    "In arithmetic with an amount, write 2.0 for 2 and double(n) for a whole number n."
)


class EvaluationError(Exception):
    """A CEL runtime error. The message contains no value of the call, because every reader of the rule sees it."""


class Uint(int):
    __slots__ = ()


class GroupName(str):
    """A string that the interpreter compares without case. It is a plain string in any other operation."""

    __slots__ = ()


class BoolKey(Enum):
    """A bool as a map key. A dict would treat True and 1 as one key."""

    FALSE = False
    TRUE = True


@dataclass(frozen=True, order=True, slots=True)
class Timestamp:
    nanoseconds: int

    def __post_init__(self) -> None:
        if self.nanoseconds not in TIMESTAMP_RANGE:
            raise EvaluationError("A timestamp is outside the years 1 to 9999.")


@dataclass(frozen=True, order=True, slots=True)
class Duration:
    nanoseconds: int

    def __post_init__(self) -> None:
        if self.nanoseconds not in INT_RANGE:
            raise EvaluationError("A duration is longer than 292 years.")


NUMBER_TYPES = (int, Uint, float)
TYPES_BY_NAME: dict[str, type] = {
    "int": int,
    "uint": Uint,
    "double": float,
    "bool": bool,
    "string": str,
    "bytes": bytes,
    "list": list,
    "map": dict,
    "null_type": type(None),
    "type": type,
    "google.protobuf.Timestamp": Timestamp,
    "google.protobuf.Duration": Duration,
}


def build_int(number: int) -> int:
    if number not in INT_RANGE:
        raise EvaluationError("An integer overflows the 64 bits of int.")
    return number


def build_uint(number: int) -> Uint:
    if number not in UINT_RANGE:
        raise EvaluationError("An integer is negative or overflows the 64 bits of uint.")
    return Uint(number)


def encode_map_key(value: Any) -> Any:
    if type(value) is bool:
        return BoolKey(value)
    if type(value) is GroupName:
        return str(value)
    if type(value) is not str and type(value) not in NUMBER_TYPES:
        raise EvaluationError(TYPE_MISMATCH_MESSAGE)
    return value


def decode_map_key(key: Any) -> Any:
    return key.value if type(key) is BoolKey else key


def format_missing_key_error(name: str) -> str:
    return f"The call has no “{name[:100]}”."
