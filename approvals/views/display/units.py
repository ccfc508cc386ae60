"""Formatting of timestamps (in the browser's time zone), durations and dollar amounts."""

from datetime import datetime, timedelta
from decimal import Decimal

from django.utils import timezone
from django.utils.safestring import SafeString

# Must match TIME_UNITS in timestamps.js, which updates relative times in the browser.
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def render_timestamp(timestamp: datetime | str | None) -> str:
    return _render_time_element(timestamp, is_relative=False)


def render_relative_time(timestamp: datetime | str | None) -> str:
    return _render_time_element(timestamp, is_relative=True)


def _render_time_element(timestamp: datetime | str | None, *, is_relative: bool) -> str:
    if not timestamp:
        return ""
    local_time = timezone.localtime(datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp)
    label = f"{local_time.day} {local_time:%b %Y, %H:%M}"
    attributes = f'datetime="{local_time.isoformat(timespec="seconds")}" title="{label}{local_time::%S %Z}"'
    if is_relative:
        return SafeString(
            f"<time {attributes} data-relative-time>{_format_relative_time(timezone.now() - local_time)}</time>"
        )
    return SafeString(f"<time {attributes}>{label}</time>")


def _format_relative_time(elapsed_time: timedelta) -> str:
    seconds = elapsed_time.total_seconds()
    for unit_seconds, unit in _TIME_UNITS:
        if abs(seconds) >= unit_seconds:
            return (
                f"{seconds // unit_seconds:.0f} {unit} ago"
                if seconds > 0
                else f"in {-seconds / unit_seconds:.0f} {unit}"
            )
    return "just now" if seconds > -5 else "in under a minute"


def format_duration(duration: timedelta | float | None) -> str:
    if duration is None:
        return ""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    for unit_seconds, unit in (*_TIME_UNITS, (1, "s")):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms"


def format_dollars(micros: int | None) -> str:
    """Format `micros` (millionths of a dollar) as dollars. Return "unknown" if `micros` is None."""
    if micros is None:
        return "unknown"
    amount = Decimal(micros).scaleb(-6)
    if 0 < micros < 100:
        return "under $0.0001"
    return f"${amount:.4f}" if 0 < micros < 100_000 else f"${amount:,.2f}"
