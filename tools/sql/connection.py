"""Opening a session with a configured database by name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import unquote

from tools.errors import ToolError
from tools.sql import DATABASE_SETTING_PREFIX, get_database_urls, limits
from tools.sql.pool import ConnectionPool
from tools.sql.session import DatabaseSession
lazy from tools.sql.postgres import PostgresSession
lazy from tools.sql.sqlite import SqliteSession

POSTGRESQL_SCHEME_PATTERN = re.compile(r"(postgres|postgresql|pgsql|psql)(\+\w+)?", re.IGNORECASE)

# Keyed by (URL, is_query). Queries have their own pool, so that slow ones cannot starve an approved write.
_pools: dict[tuple[str, bool], ConnectionPool] = {}


@contextmanager
def open_session(name: str, purpose: Literal["query", "preview", "write"] = "query") -> Iterator[DatabaseSession]:
    """Begin a transaction on the database `name`. It is read-only unless `purpose` is "write"."""
    url, is_query, writable = get_database_urls()[name], purpose == "query", purpose == "write"
    scheme, _, url_remainder = url.partition("://")
    is_postgres = POSTGRESQL_SCHEME_PATTERN.fullmatch(scheme)
    if not is_postgres and not (scheme.lower() == "sqlite" and url_remainder.startswith("/")):
        raise ToolError(f"{DATABASE_SETTING_PREFIX}{name.upper()} must start with postgresql:// or sqlite:///.")
    pool = _pools.setdefault(
        (url, is_query), ConnectionPool(limits.QUERY_POOL_SIZE if is_query else limits.WRITE_POOL_SIZE)
    )
    pooled_connection, reusable_connection = pool.acquire_slot(), None
    try:
        session = (
            PostgresSession(f"postgresql://{url_remainder}", writable, pooled_connection)
            if is_postgres
            else SqliteSession(unquote(url_remainder[1:].partition("?")[0]), writable)
        )
        try:
            yield session
        finally:
            reusable_connection = session.end_session()
    finally:
        pool.release_slot(reusable_connection)
