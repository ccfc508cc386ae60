"""Run setups: the system prompt, tool definitions and agent settings that a run keeps even if its agent changes."""

import hashlib
from functools import lru_cache
from typing import Any

from django.forms.models import model_to_dict

from approvals.audit.chain import DamagedRecordError
from approvals.db.connections import acquire_connection
from approvals.gate.policy import Policy
from approvals.models import Agent, Setup
from approvals.models.json_text import dump_json
from tools import Tool, registry

SYSTEM_PROMPT_PREAMBLE = (
    "Calls to tools that change something are reviewed by people before they run, which can take a while. "
    "Make the call rather than asking for permission, and say briefly why you are making it. "
    "If a call is rejected or denied, do not try to reach the same effect in another way. "
    "Report only what the tools' results confirm."
)
# Direct callers only: calls made from code execution would need a container and expire within minutes.
WEB_SEARCH_TOOL = {"type": "web_search_20260318", "name": "web_search", "allowed_callers": ["direct"], "max_uses": 10}
CODE_EXECUTION_TOOL = {"type": "code_execution_20260521", "name": "code_execution"}


def list_agent_tools(agent: Agent) -> list[Tool]:
    """Return the tools currently granted to `agent`. May connect to MCP servers."""
    return [tool for name, tool in sorted(registry.get_all_tools(agent.tools).items()) if agent.grants_tool(name)]


def store_setup(agent: Agent, policy: Policy, tools: list[Tool] | None = None) -> str:
    """Store the current setup of `agent`, unless it is stored already, and return its digest."""
    tools = tools or list_agent_tools(agent)
    if (cache_key := ("setup", agent.pk, *(tool.fingerprint for tool in tools))) not in policy.cache:
        body_json = dump_json(_build_setup_body(agent, tools))
        digest = hashlib.sha256(body_json.encode()).hexdigest()
        with acquire_connection():
            Setup.objects.bulk_create([Setup(digest, body_json)], ignore_conflicts=True)
        policy.cache[cache_key] = digest
    return policy.cache[cache_key]


@lru_cache(maxsize=100)
def load_setup(digest: str) -> dict[str, Any]:
    """Return the setup stored under `digest`. Raise DamagedRecordError if it is missing or altered.

    Its keys are `system` and `tools` (as sent to the model), `agent` (settings) and `schemas` (by tool name).
    """
    with acquire_connection():
        setup = Setup.objects.filter(digest=digest).first()
    if not setup or hashlib.sha256(setup.body_json.encode()).hexdigest() != digest:
        raise DamagedRecordError("The run's instructions or tool definitions were altered.")
    schemas = {tool["name"]: tool["input_schema"] for tool in setup.body["tools"] if "input_schema" in tool}
    return setup.body | {"schemas": schemas}


def _build_setup_body(agent: Agent, tools: list[Tool]) -> dict[str, Any]:
    server_tools = [
        tool
        for tool, is_enabled in ((WEB_SEARCH_TOOL, agent.web_search), (CODE_EXECUTION_TOOL, agent.code_execution))
        if is_enabled
    ]
    server_tool_names = {tool["name"] for tool in server_tools}
    grants_by_kind = {
        "Databases": agent.databases,
        "Shared folders": [f"{name}/" for name in agent.folders],
        "Hosts": [entry.split()[0] for entry in agent.hosts],
    }
    grant_descriptions = [
        f"{kind} that you may use: {', '.join(names)}." for kind, names in grants_by_kind.items() if names
    ]
    return {
        "system": "\n\n".join(filter(None, [agent.instructions.strip(), SYSTEM_PROMPT_PREAMBLE, *grant_descriptions])),
        "tools": [*(tool.definition for tool in tools if tool.name not in server_tool_names), *server_tools],
        "agent": model_to_dict(agent, exclude=["instructions"]) | {"budget": str(agent.budget)},
    }
