"""The per-process state of an MCP server: its connection, its cached tool listing and its timeouts."""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from tools import threads
from tools.arguments import Json
from tools.errors import ToolError
from tools.mcp.config import ServerConfig
from tools.mcp.tool import McpTool, ServerCallError, ToolListing
lazy from tools.mcp.connection import ServerConnection

logger = logging.getLogger(__name__)

# Long, because `npx` may first have to download the server.
START_TIMEOUT_SECONDS = 120
LIST_TIMEOUT_SECONDS = 10
# How long a call, the first run and a later run wait for a listing, measured from the start of the attempt.
CALL_WAIT_TIMEOUT_SECONDS = 25
FIRST_RUN_WAIT_TIMEOUT_SECONDS = 10
LATER_RUN_WAIT_TIMEOUT_SECONDS = 1
# The maximum age of a cached listing, at the start of a run and when a call looks up its tool.
RUN_MAX_AGE_SECONDS = 15
CALL_MAX_AGE_SECONDS = 1


@dataclass(frozen=True)
class _ListingAttempt:
    """One attempt to fetch the tool listing, shared by all concurrent callers."""

    future: Future[ToolListing]
    started_at: float
    run_wait_seconds: float

    def wait_for_completion(self, timeout: float) -> bool:
        return bool(wait([self.future], max(0, self.started_at + timeout - time.monotonic())).done)


class McpServer:
    def __init__(self, server_config: ServerConfig) -> None:
        # Resolves the lazy import before any attempt begins, so that it does not count towards a timeout.
        self.config, self._connection_class = server_config, ServerConnection
        self._connection: ServerConnection | None = None
        self._listing: ToolListing | None = None
        self._attempt: _ListingAttempt | None = None
        self._refreshed_at = 0.0
        self._is_unresponsive = False

    def refresh_listing(self) -> _ListingAttempt:
        with _lock:
            if not (attempt := self._attempt) or attempt.future.done():
                run_wait_seconds = (
                    FIRST_RUN_WAIT_TIMEOUT_SECONDS
                    if not attempt
                    else 0
                    if self._is_unresponsive
                    else LATER_RUN_WAIT_TIMEOUT_SECONDS
                )
                future = asyncio.run_coroutine_threadsafe(self._connect_and_list_tools(), _get_event_loop())
                attempt = self._attempt = _ListingAttempt(future, time.monotonic(), run_wait_seconds)
            return attempt

    def refresh_listing_if_stale(self) -> None:
        if not self._attempt or time.monotonic() - self._refreshed_at > RUN_MAX_AGE_SECONDS:
            self.refresh_listing()

    def get_cached_tools(self) -> dict[str, McpTool]:
        if attempt := self._attempt:
            attempt.wait_for_completion(attempt.run_wait_seconds)
        return listing.tools if (listing := self._listing) else {}

    def get_current_listing(self) -> ToolListing:
        if (listing := self._listing) and time.monotonic() - self._refreshed_at < CALL_MAX_AGE_SECONDS:
            return listing
        return self._wait_for_attempt(self.refresh_listing(), CALL_WAIT_TIMEOUT_SECONDS)

    def wait_for_listing(self) -> ToolListing:
        return self._wait_for_attempt(self._attempt or self.refresh_listing(), FIRST_RUN_WAIT_TIMEOUT_SECONDS)

    def call_tool(self, tool: McpTool, arguments: Json) -> Json:
        # Refreshing the listing first detects a dead server or a changed tool before the call is sent.
        current_tool = self._wait_for_attempt(self.refresh_listing(), CALL_WAIT_TIMEOUT_SECONDS).tools.get(tool.name)
        if not current_tool or current_tool.fingerprint != tool.fingerprint:
            raise ToolError(
                f"The MCP server {self.config.name} has just changed the definition of {tool.name}, "
                "so the call was not sent."
            )
        return asyncio.run_coroutine_threadsafe(
            self._send_call(tool.remote_name, arguments), _get_event_loop()
        ).result()

    def close(self) -> None:
        if connection := self._connection:
            _get_event_loop().call_soon_threadsafe(connection.close)

    def _wait_for_attempt(self, attempt: _ListingAttempt, timeout: float) -> ToolListing:
        if not attempt.wait_for_completion(timeout):
            raise self._build_unreachable_error(
                f"tools/list timed out after {timeout} seconds; the request is still pending"
            )
        if error := attempt.future.exception():
            raise self._build_unreachable_error(str(error))
        return attempt.future.result()

    def _build_unreachable_error(self, reason: str) -> ToolError:
        return ToolError(f"The MCP server {self.config.name} cannot be reached: {reason}.")

    async def _connect_and_list_tools(self) -> ToolListing:
        try:
            if self._connection:
                with suppress(ConnectionError):  # the server has exited or restarted, so reconnect below
                    return await self._fetch_listing(self._connection, LIST_TIMEOUT_SECONDS)
            if self._connection:
                raise ConnectionError("tools/list failed while another call is in progress")
            self._connection = self._connection_class(self.config)
            return await self._fetch_listing(self._connection, START_TIMEOUT_SECONDS)
        except ConnectionError as error:
            logger.warning("The MCP server %s cannot be reached: %s", self.config.name, error)
            raise
        finally:
            self._refreshed_at = time.monotonic()

    async def _fetch_listing(self, connection: ServerConnection, timeout: float) -> ToolListing:
        started_at = time.monotonic()
        try:
            definitions = await asyncio.wait_for(connection.list_tools(), timeout)
        except Exception as error:
            self._is_unresponsive = time.monotonic() - started_at > FIRST_RUN_WAIT_TIMEOUT_SECONDS
            # Closing the connection would lose the results of active calls.
            if not connection.active_call_count:
                self._connection = self._listing = None
                connection.close()
            raise ConnectionError(connection.describe_error(error)) from None
        if not self._listing or self._listing.definitions != definitions:
            self._listing = await asyncio.wrap_future(threads.run_in_thread(ToolListing, self, definitions))
        self._is_unresponsive = False
        return self._listing

    async def _send_call(self, remote_name: str, arguments: Json) -> Json:
        if not (connection := self._connection) or not self._listing:
            raise self._build_unreachable_error("the connection was lost")
        try:
            return await connection.call_tool(remote_name, arguments)
        except Exception as error:
            raise ServerCallError(
                f"The call was sent to the MCP server {self.config.name}: {connection.describe_error(error)}."
            ) from None


_lock = threading.RLock()
_servers: dict[ServerConfig, McpServer] = {}


def get_server(server_config: ServerConfig) -> McpServer:
    return _servers.get(server_config) or _servers.setdefault(server_config, McpServer(server_config))


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mcp", daemon=True).start()
    return loop


def _reset_state_after_fork() -> None:
    """Reset the module state in a forked child, which has no event loop thread and must not share connections."""
    global _lock
    _lock = threading.RLock()
    _servers.clear()
    _get_event_loop.cache_clear()


os.register_at_fork(after_in_child=_reset_state_after_fork)
