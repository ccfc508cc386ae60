"""Snapshot transactions, which give consistent reads during concurrent writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction


@contextmanager
def snapshot_transaction() -> Iterator[None]:
    """Open a read transaction that blocks no writer. Does nothing inside an existing transaction."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "postgresql":
        with transaction.atomic():
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
            yield
    else:
        connection.ensure_connection()
        # The configured mode, IMMEDIATE, would acquire SQLite's database-wide write lock.
        original_mode, connection.transaction_mode = connection.transaction_mode, "DEFERRED"
        try:
            with transaction.atomic():
                yield
        finally:
            connection.transaction_mode = original_mode
