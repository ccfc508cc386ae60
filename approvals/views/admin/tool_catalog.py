"""Presenters for the tools of this process, grouped for display."""

import json
from collections import defaultdict

from approvals.gate.policy import Policy
from tools import Tool, registry
from tools.mcp import McpTool

USER_TOOLS_TITLE = "Your own tools"
# Keyed by module name in `tools.builtin`.
TITLES_BY_MODULE = {
    "files": "Files",
    "sql": "SQL databases",
    "email": "Email",
    "http": "HTTP",
    "person": "Questions",
    "clock": "Clock",
    "weather": "Weather",
    "shop": "Demo shop",
}


class ToolPresenter:
    """Template data for one tool. Templates must not receive the `Tool`, because Django invokes callable variables."""

    def __init__(self, tool: Tool, policy: Policy) -> None:
        self.name, self.description, self.fingerprint = tool.name, tool.description, tool.fingerprint
        self.has_preview, self.is_idempotent, self.deadline_seconds = tool.has_preview, tool.idempotent, tool.deadline
        self.summary = tool.description.partition("\n")[0].partition(". ")[0].removesuffix(".")[:200]
        self.is_gated = policy.is_gated(tool)
        self.agents = [agent for agent in policy.agents.values() if agent.grants_tool(tool.name)]
        self.is_mcp = isinstance(tool, McpTool)
        self.has_read_only_hint = isinstance(tool, McpTool) and tool.read_only_hint
        self.is_mark_withdrawn = policy.read_only_marks.get(tool.name, tool.fingerprint) != tool.fingerprint
        self._schema = tool.schema

    @property
    def schema_json(self) -> str:
        return json.dumps(self._schema, indent=2, ensure_ascii=False)

    @property
    def arguments(self) -> list[tuple[str, str, bool]]:
        """Return (name, description, is_required) for each argument."""
        required_names = self._schema.get("required", ())
        return [
            (name, subschema.get("description", "") if isinstance(subschema, dict) else "", name in required_names)
            for name, subschema in self._schema.get("properties", {}).items()
        ]


class ToolGroup:
    def __init__(self, title: str, tools: list[Tool], policy: Policy) -> None:
        self.title, self.presenters = title, [ToolPresenter(tool, policy) for tool in tools]
        presenters_by_check = defaultdict(list)
        for tool, presenter in zip(tools, self.presenters, strict=True):
            if tool.check:
                presenters_by_check[tool.check].append(presenter)
        # One (tool name, is_granted) pair per distinct check. is_granted: an agent has a tool with that check.
        self.connection_checks = [
            (presenters[0].name, any(presenter.agents for presenter in presenters))
            for presenters in presenters_by_check.values()
        ]


def list_tool_groups(policy: Policy) -> list[ToolGroup]:
    """Return the local tools grouped by title, with their state under `policy`.

    Omits MCP tools, because listing them requires a connection.
    """
    tools_by_title: dict[str, list[Tool]] = {title: [] for title in (USER_TOOLS_TITLE, *TITLES_BY_MODULE.values())}
    for name, tool in registry.get_local_tools().items():
        module_name = "" if name in registry.get_user_tools() else tool.function.__module__.rpartition(".")[2]
        title = TITLES_BY_MODULE.get(module_name, module_name.capitalize() or USER_TOOLS_TITLE)
        tools_by_title.setdefault(title, []).append(tool)
    return [ToolGroup(title, tools, policy) for title, tools in tools_by_title.items() if tools]
