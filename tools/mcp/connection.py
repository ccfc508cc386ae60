"""A connection to one MCP server. This is the only module that imports the MCP SDK, which is slow to import."""

import asyncio
import logging
import os
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from tools import threads
from tools.arguments import Json
from tools.mcp.config import ServerConfig
from tools.secrets import redact_secrets

logger = logging.getLogger(__name__)

SUPERVISOR_PATH = Path(__file__).with_name("supervisor.py")
MAX_TOOLS = 1_000
MAX_EVENT_BYTES = 32_000_000


class ServerConnection:
    """A connection that runs on the MCP event loop. After a failure it is closed and replaced, never reused."""

    def __init__(self, server_config: ServerConfig) -> None:
        self.config, self.active_call_count = server_config, 0
        self._client_future: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._cancel_scope = anyio.CancelScope()
        self._last_tool_page: list[Any] = []
        self._stderr_lines: deque[str] = deque(maxlen=3)
        self._last_http_status = 0
        # The SDK's context managers must be entered and exited by the same task.
        self._task = asyncio.create_task(self._run_client())

    def close(self) -> None:
        self._cancel_scope.cancel()

    async def list_tools(self) -> list[Any]:
        """Return the tool definitions from all pages, exactly as the server sent them."""
        client = await asyncio.shield(self._client_future)
        definitions, cursor = [], None
        for _ in range(MAX_TOOLS):
            cursor = (await client.list_tools(cursor=cursor)).next_cursor
            definitions += self._last_tool_page
            if len(definitions) > MAX_TOOLS:
                break
            if not cursor:
                return definitions
        raise ValueError(f"tools/list pagination continued past {MAX_TOOLS:,} tools or pages")

    async def call_tool(self, name: str, arguments: Json) -> Json:
        self.active_call_count += 1
        try:
            # Not Client.call_tool, which retries a call after certain responses.
            result = await self._client_future.result().session.call_tool(name, arguments, self.config.timeout_seconds)
        finally:
            self.active_call_count -= 1
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    def describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, httpx2.ConnectError):
            reason = f"no connection could be established ({error.__cause__})"
        elif isinstance(error, ConnectionClosedError):
            reason = "the server process ended" if self.config.command else "the connection was lost"
        elif isinstance(error, TimeoutError | RequestTimeoutError):
            reason = "the request timed out"
        else:
            reason = (
                f"the server returned HTTP status {self._last_http_status}"
                if self._last_http_status >= 400
                else str(error) or repr(error)
            )
        stderr_suffix = f". Last stderr output: {' '.join(self._stderr_lines)}" if self._stderr_lines else ""
        return redact_secrets(self.config.redact_secrets(reason + stderr_suffix))[:2000].removesuffix(".")

    async def _run_client(self) -> None:
        try:
            with self._cancel_scope:
                async with AsyncExitStack() as stack:
                    client = Client(
                        await self._create_transport(stack),
                        client_info=types.Implementation(name="sayso", version="1"),
                        middleware=[self._intercept_tool_page],
                        cache=None,
                        validate_tool_results=False,
                    )
                    self._client_future.set_result(await stack.enter_async_context(client))
                    await anyio.sleep_forever()
        except Exception as error:
            if not self._client_future.done():
                self._client_future.set_exception(error)

    async def _create_transport(self, stack: AsyncExitStack) -> Any:
        server_config = self.config
        if server_config.url:
            http_client = httpx2.AsyncClient(
                headers=server_config.headers,
                timeout=httpx2.Timeout(10, read=None),
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [self._record_http_status]},
            )
            await stack.enter_async_context(http_client)
            return streamable_http_client(
                server_config.url,
                http_client=http_client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
        # Besides `env`, the SDK passes only HOME, LOGNAME, PATH, SHELL, TERM and USER.
        arguments = ["-I", "-S", str(SUPERVISOR_PATH), str(os.getpid()), *server_config.command]
        server_parameters = StdioServerParameters(
            command=sys.executable, args=arguments, env=server_config.env, cwd=server_config.cwd
        )
        return stdio_client(server_parameters, await stack.enter_async_context(self._capture_stderr()))

    @asynccontextmanager
    async def _capture_stderr(self) -> AsyncIterator[TextIO]:
        read_fd, write_fd = os.pipe()
        reader_future = threads.run_in_thread(self._read_stderr, read_fd)
        try:
            with os.fdopen(write_fd, "w") as stderr_file:
                yield stderr_file
        finally:
            await asyncio.wait([asyncio.wrap_future(reader_future)], timeout=0.5)  # collects the final stderr output

    def _read_stderr(self, read_fd: int) -> None:
        with os.fdopen(read_fd, errors="replace") as stderr_file:
            while line := stderr_file.readline(100_000):
                if redacted_line := self.config.redact_secrets(line.strip())[:500]:
                    self._stderr_lines.append(redacted_line)
                    logger.info("%s: %s", self.config.name, redacted_line)

    async def _record_http_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._last_http_status = response.status_code

    async def _intercept_tool_page(self, message: Any, send_message: Any) -> Json:
        """Send `message`. For tools/list, store the raw page and return minimal definitions to the SDK.

        The SDK would reject the whole list for one malformed tool.
        """
        response: Json = await send_message(message)
        if message.method != "tools/list" or not isinstance(response.get("tools"), list):
            return response
        self._last_tool_page = response["tools"]
        return response | {
            "tools": [
                minimal_definition
                for definition in self._last_tool_page
                if (minimal_definition := _build_minimal_definition(definition))
            ]
        }


def _build_minimal_definition(definition: Any) -> Json | None:
    match definition:
        case {"name": str(name), "inputSchema": {"properties": dict(properties)}}:
            valid_properties = {key: value for key, value in properties.items() if isinstance(value, dict)}
            return {"name": name, "inputSchema": {"type": "object", "properties": valid_properties}}
    return None
