"""Connection setup, pooling and health checks."""

import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections

_idle_connections: list[Any] = []
_pool_semaphore: threading.Semaphore | None = None
_thread_state = threading.local()


def set_text_decoder(connection: Any, **signal_kwargs: object) -> None:
    """Make a SQLite `connection` escape invalid UTF-8, which would otherwise fail every query that returns its row.

    The escape is invalid in JSON, so a JSON column reads as damaged.
    """
    if connection.vendor == "sqlite":
        connection.connection.text_factory = lambda data: data.decode("utf-8", "backslashreplace")


def enable_connection_pool(connection_count: int) -> None:
    """Make this process's threads share a pool of `connection_count` connections.

    A worker has hundreds of threads that mostly wait for the model. Django's pool supports only PostgreSQL, and
    reinitializes a connection on every checkout.
    """
    global _pool_semaphore
    _pool_semaphore = threading.Semaphore(connection_count)


@contextmanager
def acquire_connection() -> Iterator[Any]:
    """Yield a connection, from the pool if it is enabled.

    The context manager is reentrant. Worker threads must use it for all database access.
    """
    if _pool_semaphore is None or getattr(_thread_state, "has_connection", False):
        yield connections[DEFAULT_DB_ALIAS]
        return
    with _pool_semaphore:
        try:
            connection = _idle_connections.pop()
        except IndexError:
            connection = connections.create_connection(DEFAULT_DB_ALIAS)
            connection.inc_thread_sharing()
        connections[DEFAULT_DB_ALIAS], _thread_state.has_connection = connection, True
        try:
            _close_connection_if_disconnected(connection)
            yield connection
        except Error:
            connection.close()
            raise
        finally:
            _thread_state.has_connection = False
            del connections[DEFAULT_DB_ALIAS]
            _idle_connections.append(connection)


def is_holding_connection() -> bool:
    """Return True if this thread holds a pooled connection or, without a pool, is inside a transaction."""
    return (
        getattr(_thread_state, "has_connection", False)
        if _pool_semaphore
        else connections[DEFAULT_DB_ALIAS].in_atomic_block
    )


def drop_closed_connection(**signal_kwargs: object) -> None:
    _close_connection_if_disconnected(connections[DEFAULT_DB_ALIAS])


def _close_connection_if_disconnected(connection: Any) -> None:
    """Close `connection` if the server has disconnected.

    The check needs no round trip, because an idle socket becomes readable only when the server closes it.
    """
    if connection.vendor == "postgresql" and connection.connection and not connection.in_atomic_block:
        previous_check_time, connection.checked_at = getattr(connection, "checked_at", 0), time.monotonic()
        if not connection.connection.closed:
            # Skip the poll: no server restarts within 0.1 seconds, and each system call releases the GIL.
            if connection.checked_at - previous_check_time < 0.1:
                return
            poller = select.poll()
            poller.register(connection.connection.fileno(), select.POLLIN)
            if not poller.poll(0):
                return
        connection.close()
