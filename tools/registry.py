"""The registry of all tools: built-in, user-defined and MCP."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tools import builtin, mcp
from tools.definition import Tool
from tools.errors import ToolLoadError
from tools.sdk import convert_sdk_tool, is_sdk_tool


def load_module_tools(module_name: str) -> dict[str, Tool]:
    module_values = vars(importlib.import_module(module_name)).values()
    tool_candidates = [convert_sdk_tool(value) if is_sdk_tool(value) else value for value in module_values]
    return {tool.name: tool for tool in tool_candidates if isinstance(tool, Tool)}


@cache
def get_builtin_tools() -> dict[str, Tool]:
    module_names = [module.name for module in pkgutil.iter_modules(builtin.__path__, f"{builtin.__name__}.")]
    return {name: tool for module_name in module_names for name, tool in load_module_tools(module_name).items()}


@cache
def get_user_tools() -> dict[str, Tool]:
    """Return the tools of the modules in SAYSO_TOOLS, which may be in the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    user_tools: dict[str, Tool] = {}
    for module_name in filter(None, (name.strip() for name in os.environ.get("SAYSO_TOOLS", "").split(","))):
        try:
            module_tools = load_module_tools(module_name)
        except (Exception, SystemExit) as error:
            raise ToolLoadError(f"SAYSO_TOOLS: cannot load {module_name}: {type(error).__name__}: {error}") from error
        for name, tool in module_tools.items():
            # Importing a built-in tool into a user module must not grant it to the default agent.
            if tool is get_builtin_tools().get(name):
                continue
            if user_tools.setdefault(name, tool).fingerprint != tool.fingerprint:
                raise ToolLoadError(f"SAYSO_TOOLS: {module_name} defines a duplicate tool name: {name}")
    return user_tools


def get_local_tools() -> dict[str, Tool]:
    return get_builtin_tools() | get_user_tools()


def get_all_tools(patterns: Iterable[str] = ("*",)) -> dict[str, Tool]:
    """Return a superset of the tools that match `patterns`. MCP servers that cannot match are not contacted."""
    return mcp.get_all_tools(patterns) | get_local_tools()


def find_tool(name: str) -> Tool | None:
    return get_user_tools().get(name) or get_builtin_tools().get(name) or mcp.find_tool(name)
