"""Conversion between timestamps and ids. A UUIDv7 starts with its timestamp, so a date range is a primary key range."""

from datetime import UTC, date, datetime, timedelta
from uuid import UUID

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)


def build_time_id(timestamp: datetime, random_bits: int = 0) -> UUID:
    """Return a UUIDv7 for `timestamp` with up to 62 `random_bits`. With 0, it is the millisecond's lowest id."""
    return UUID(int=max(0, (timestamp - EPOCH) // MILLISECOND) << 80 | 0x7000_8000 << 48 | random_bits)


def extract_id_date(row_id: UUID) -> date:
    """Return the UTC date of the timestamp in the UUIDv7 `row_id`."""
    return (EPOCH + (row_id.int >> 80) * MILLISECOND).date()
