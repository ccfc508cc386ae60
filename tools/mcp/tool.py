"""Conversion of an MCP server's tool definitions to `Tool` objects."""

import hashlib
import json
from collections import Counter
from typing import Any, Protocol

from tools.arguments import Json
from tools.definition import Tool
from tools.mcp.config import ServerConfig
from tools.mcp.content import build_result_blocks
from tools.mcp.schema import ServerSchemaValidator, sanitize_name
from tools.results import Blocks, extract_text, truncate_text

MAX_DESCRIPTION_CHARACTERS = 10_000
# Added to the server's call timeout, to allow for restarting the server.
RESTART_MARGIN_SECONDS = 40


class ServerCallError(Exception):
    """A failure after the call was sent. The call's side effects are unknown, and may be partial."""


class ToolServer(Protocol):
    """The interface of `McpServer` that `McpTool` uses."""

    config: ServerConfig

    def call_tool(self, tool: McpTool, arguments: Json) -> Json: ...


class McpTool(Tool):
    """A tool of an MCP server. Always gated: `read_only_hint` is the server's unverified claim, for display only."""

    def __init__(self, server: ToolServer, definition: Json) -> None:
        self._server, self.server_name, self.remote_name = server, server.config.name, definition["name"]
        annotations = definition.get("annotations")
        self.read_only_hint = isinstance(annotations, dict) and annotations.get("readOnlyHint") is True
        validator = ServerSchemaValidator(definition.get("inputSchema") or {})
        description = str(definition.get("description") or definition.get("title") or self.remote_name)
        versioned_fields = {key: value for key, value in definition.items() if key not in ("_meta", "icons")}
        super().__init__(
            lambda **arguments: self._send_call(arguments),
            name=sanitize_name(f"{self.server_name}__{self.remote_name}"),
            description=truncate_text(server.config.redact_secrets(description), MAX_DESCRIPTION_CHARACTERS),
            input_schema=validator.schema,
            deadline=server.config.timeout_seconds + RESTART_MARGIN_SECONDS,
            # The fingerprint covers the server's whole definition, not only the part sent to the model.
            version=hashlib.sha256(
                json.dumps([server.config.address, versioned_fields], sort_keys=True).encode()
            ).hexdigest(),
        )
        self.arguments = validator

    def _send_call(self, arguments: Json) -> Blocks:
        result = self._server.call_tool(self, arguments)
        blocks = build_result_blocks(result, self._server.config.redact_secrets)
        if result.get("isError"):
            # Servers set `isError` for both a refusal and a crash mid-call, so side effects are possible.
            raise ServerCallError(
                f"The MCP server {self.server_name} reported an error: {truncate_text(extract_text(blocks), 5000)}"
            )
        return blocks


class ToolListing:
    """The tools of one server. An unusable tool is recorded in `skipped_tools` and does not affect the others."""

    def __init__(self, server: ToolServer, definitions: list[Any]) -> None:
        self.definitions = definitions
        self.skipped_tools: dict[str, str] = {}
        tools = []
        for position, definition in enumerate(definitions, 1):
            name = definition.get("name") if isinstance(definition, dict) else None
            if not (name and isinstance(name, str)):
                self.skipped_tools[f"number {position}"] = "The tool definition has no name."
                continue
            try:
                tools.append(McpTool(server, definition))
            except Exception as error:  # an untrusted schema can cause any exception
                self.skipped_tools[name] = (
                    f"The tool's inputSchema cannot be used: {server.config.redact_secrets(str(error))[:300]}"
                )
        name_counts = Counter(tool.name for tool in tools)
        self.tools = {tool.name: tool for tool in tools if name_counts[tool.name] == 1}
        self.skipped_tools |= {
            tool.remote_name: "The tool name is a duplicate." for tool in tools if name_counts[tool.name] > 1
        }
