"""Parsing, formatting and accessors of CEL's timestamps and durations."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache
lazy from zoneinfo import ZoneInfo, available_timezones

from approvals.rules.cel.values import NANOSECONDS_PER_SECOND, Duration, EvaluationError, Timestamp

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TIMESTAMP_PATTERN = re.compile(
    r"(\d{4}-\d\d-\d\d[T ](?:[01]\d|2[0-3]):\d\d:\d\d)(?:\.(\d++))?(Z|[+-]\d\d:[0-5]\d)", re.ASCII | re.IGNORECASE
)
OFFSET_PATTERN = re.compile(r"([+-]?)([01]\d|2[0-3]):([0-5]\d)", re.ASCII)
NANOSECONDS_BY_UNIT = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
DURATION_TERM_PATTERN = re.compile(rf"(\d{{1,30}}+(?:\.\d*+)?|\.\d++)({'|'.join(NANOSECONDS_BY_UNIT)})", re.ASCII)
DURATION_PATTERN = re.compile(rf"[+-]?(?:(?:{DURATION_TERM_PATTERN.pattern})++|0)", re.ASCII)
TIMESTAMP_ACCESSORS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda local_time: local_time.year,
    "getMonth": lambda local_time: local_time.month - 1,
    "getDayOfYear": lambda local_time: local_time.timetuple().tm_yday - 1,
    "getDayOfMonth": lambda local_time: local_time.day - 1,
    "getDate": lambda local_time: local_time.day,
    "getDayOfWeek": lambda local_time: local_time.isoweekday() % 7,
    "getHours": lambda local_time: local_time.hour,
    "getMinutes": lambda local_time: local_time.minute,
    "getSeconds": lambda local_time: local_time.second,
    "getMilliseconds": lambda local_time: local_time.microsecond // 1000,
}
UNITS_BY_DURATION_ACCESSOR = {"getHours": "h", "getMinutes": "m", "getSeconds": "s", "getMilliseconds": "ms"}


def parse_timestamp(text: str) -> Timestamp:
    match = TIMESTAMP_PATTERN.fullmatch(text)
    try:
        parsed_time = datetime.fromisoformat((match[1] + match[3]).upper()) if match else None
    except ValueError:
        parsed_time = None
    if not (match and parsed_time):
        raise EvaluationError("timestamp() requires an RFC 3339 time with an offset, such as 2026-01-31T09:00:00Z.")
    seconds = (parsed_time - EPOCH) // timedelta(seconds=1)
    return Timestamp(seconds * NANOSECONDS_PER_SECOND + int((match[2] or "")[:9].ljust(9, "0")))


def parse_duration(text: str) -> Duration:
    if not DURATION_PATTERN.fullmatch(text):
        raise EvaluationError("duration() requires numbers with the units h, m, s, ms, us or ns, such as 1h30m.")
    nanoseconds = sum(
        int(Decimal(term[1]) * NANOSECONDS_BY_UNIT[term[2]]) for term in DURATION_TERM_PATTERN.finditer(text)
    )
    return Duration(-nanoseconds if text[0] == "-" else nanoseconds)


def format_timestamp(timestamp: Timestamp) -> str:
    whole_seconds = _convert_to_datetime(timestamp, UTC).replace(tzinfo=None).isoformat(timespec="seconds")
    return f"{whole_seconds}{_format_fraction(timestamp.nanoseconds)}Z"


def format_duration(duration: Duration) -> str:
    sign, nanoseconds = "-" * (duration.nanoseconds < 0), abs(duration.nanoseconds)
    return f"{sign}{nanoseconds // NANOSECONDS_PER_SECOND}{_format_fraction(nanoseconds)}s"


def get_timestamp_field(accessor: str, timestamp: Timestamp, zone_name: str = "UTC") -> int:
    return TIMESTAMP_ACCESSORS[accessor](_convert_to_datetime(timestamp, get_time_zone(zone_name)))


def get_duration_field(accessor: str, duration: Duration) -> int:
    """Return all of `duration` in the unit of `accessor`, except that getMilliseconds omits whole seconds."""
    count = abs(duration.nanoseconds) // NANOSECONDS_BY_UNIT[UNITS_BY_DURATION_ACCESSOR[accessor]]
    count = count % 1000 if accessor == "getMilliseconds" else count
    return -count if duration.nanoseconds < 0 else count


# Only valid names are cached, and there are a few thousand of them.
@cache
def get_time_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if match := OFFSET_PATTERN.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    if name not in _load_zone_names():
        raise EvaluationError(
            "A time zone must be UTC, an IANA name such as Europe/Paris, or an offset such as +05:30."
        )
    return ZoneInfo(name)


@cache
def _load_zone_names() -> set[str]:
    # "localtime" would make a rule depend on the host that evaluates it.
    return available_timezones() - {"localtime"}


def _convert_to_datetime(timestamp: Timestamp, zone: tzinfo) -> datetime:
    try:
        return (EPOCH + timedelta(microseconds=timestamp.nanoseconds // 1000)).astimezone(zone)
    except OverflowError:
        raise EvaluationError("A timestamp is outside the years 1 to 9999 in its time zone.") from None


def _format_fraction(nanoseconds: int) -> str:
    return f".{nanoseconds % NANOSECONDS_PER_SECOND:09}".rstrip("0").rstrip(".")
