"""API endpoints that list tools, and set or remove the read-only mark of an MCP tool."""

from django.http import HttpResponse
from ninja import Router, Schema

from approvals.actions.config import read_only_marks
from approvals.actions.permissions import require_role
from approvals.api.auth import ApiRequest
from approvals.api.serializers import Json, StrictSchema, build_json_response
from approvals.gate.policy import Policy, get_current_policy
from approvals.models import Role
from tools import Tool, mcp, registry

router = Router(tags=["tools"])


class ToolOut(Schema):
    name: str
    description: str
    input_schema: Json
    fingerprint: str
    gated: bool
    idempotent: bool
    has_preview: bool
    server: str | None
    read_only_hint: bool | None


class ToolsOut(Schema):
    items: list[ToolOut]


class MarkIn(StrictSchema):
    fingerprint: str


def serialize_tool(tool: Tool, policy: Policy) -> Json:
    mcp_tool = tool if isinstance(tool, mcp.McpTool) else None
    return tool.definition | {
        "fingerprint": tool.fingerprint,
        "gated": policy.is_gated(tool),
        "idempotent": tool.idempotent,
        "has_preview": tool.has_preview,
        "server": mcp_tool.server_name if mcp_tool else None,
        "read_only_hint": mcp_tool.read_only_hint if mcp_tool else None,
    }


@router.get("/tools", response=ToolsOut)
def list_tools(request: ApiRequest) -> HttpResponse:
    """List all tools. `read_only_hint` is reported by the MCP server, and Sayso never acts on it."""
    require_role(request.auth, Role.ADMIN, Role.AUDITOR)
    tool_items, policy = sorted(registry.get_all_tools().items()), get_current_policy()
    return build_json_response({"items": [serialize_tool(tool, policy) for _, tool in tool_items]})


@router.put("/tools/{name}/read-only", response={204: None})
def mark_read_only(request: ApiRequest, name: str, body: MarkIn) -> HttpResponse:
    """Mark the MCP tool `name` read-only, so that it runs without review while its definition has `fingerprint`."""
    read_only_marks.mark_read_only(name, body.fingerprint, actor=request.auth)
    return HttpResponse(status=204)


@router.delete("/tools/{name}/read-only", response={204: None}, operation_id="approvals_api_tools_unmark")
def unmark_read_only(request: ApiRequest, name: str) -> HttpResponse:
    read_only_marks.unmark_read_only(name, actor=request.auth)
    return HttpResponse(status=204)
