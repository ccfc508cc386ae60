"""The MCP client, which exposes servers' tools as `Tool` objects so that every call goes through the gate."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tools.definition import Tool
from tools.errors import ToolError
from tools.mcp import config
from tools.mcp.server import McpServer, get_server
from tools.mcp.tool import McpTool

__all__ = ["McpTool", "ServerStatus", "find_tool", "get_all_tools", "list_server_statuses", "validate_config"]

WILDCARD_PATTERN = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class ServerStatus:
    name: str
    tools: list[McpTool] = field(default_factory=list)
    error: str = ""
    # The reason why each unusable tool was skipped, keyed by its remote name.
    skipped_tools: dict[str, str] = field(default_factory=dict)


def validate_config() -> None:
    """Raise ToolLoadError if the file in SAYSO_MCP_CONFIG is invalid. Starts no server."""
    config.load_server_configs()


def get_all_tools(patterns: Iterable[str] = ("*",)) -> dict[str, Tool]:
    """Return all tools of each reachable server whose name prefix can match one of `patterns`."""
    patterns = tuple(patterns)
    servers = [
        get_server(server_config)
        for server_config in config.load_server_configs().values()
        if _can_match_prefix(f"{server_config.name}__", patterns)
    ]
    for server in servers:
        server.refresh_listing_if_stale()
    return {name: tool for server in servers for name, tool in server.get_cached_tools().items()}


def find_tool(name: str) -> Tool | None:
    """Return the current definition of the tool `name`, or None. Raises ToolError if its server is unreachable."""
    server_name, separator, _ = name.partition("__")
    server_config = config.load_server_configs().get(server_name) if separator else None
    return get_server(server_config).get_current_listing().tools.get(name) if server_config else None


def list_server_statuses() -> list[ServerStatus]:
    servers = [get_server(server_config) for server_config in config.load_server_configs().values()]
    for server in servers:
        server.refresh_listing()
    return [_get_server_status(server) for server in servers]


def _get_server_status(server: McpServer) -> ServerStatus:
    try:
        listing = server.wait_for_listing()
    except ToolError as error:
        return ServerStatus(server.config.name, error=str(error))
    return ServerStatus(server.config.name, list(listing.tools.values()), skipped_tools=listing.skipped_tools)


def _can_match_prefix(prefix: str, patterns: tuple[str, ...]) -> bool:
    for pattern in patterns:
        wildcard_match = WILDCARD_PATTERN.search(pattern)
        if pattern.startswith(prefix) or (wildcard_match and prefix.startswith(pattern[: wildcard_match.start()])):
            return True
    return False
