"""The get_current_time tool."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tools import ToolError, tool


@tool(read_only=True, deadline=10)
def get_current_time(timezone: str = "UTC") -> str:
    """Get the current date and time, as ISO 8601 with its offset. Use it whenever an answer depends on today.

    Args:
        timezone: An IANA time zone name, such as Asia/Tokyo.
    """
    try:
        zone = ZoneInfo(timezone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ToolError(f"timezone={timezone!r} is not an IANA time zone name, such as Asia/Tokyo.") from None
    return datetime.now(zone).isoformat(timespec="seconds")
