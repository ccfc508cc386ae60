"""Actions that mark and unmark an MCP tool as read-only."""

from approvals.actions.permissions import require_role
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction, record_site_event
from approvals.gate.errors import ConflictError, NotFoundError
from approvals.models import ReadOnlyMark, Role
from tools import ToolError, mcp, registry


def mark_read_only(tool_name: str, fingerprint: str, *, actor: Actor) -> None:
    """Mark the MCP tool `tool_name` as read-only. The mark applies only to the definition with `fingerprint`."""
    require_role(actor, Role.ADMIN)
    try:
        tool = registry.find_tool(tool_name)
    except ToolError as error:
        raise ConflictError(str(error)) from None
    if not tool:
        raise NotFoundError(f"Tool {tool_name!r} does not exist.")
    if not isinstance(tool, mcp.McpTool):
        raise ConflictError(f"Tool {tool_name!r} is not an MCP tool. Declare read_only in its source code instead.")
    if tool.fingerprint != fingerprint:
        raise ConflictError(
            f"The definition of {tool_name!r} has changed: fingerprint is outdated. Review the new definition."
        )
    with policy_transaction():
        old_values = ReadOnlyMark.objects.filter(tool=tool_name).values("fingerprint").first()
        if old_values != {"fingerprint": fingerprint}:
            ReadOnlyMark.objects.update_or_create(tool=tool_name, defaults={"fingerprint": fingerprint})
            new_values = {"fingerprint": fingerprint, "definition": tool.definition}
            record_site_event("tool.marked", actor=actor, name=tool_name, before=old_values or {}, after=new_values)


def unmark_read_only(tool_name: str, *, actor: Actor) -> None:
    """Delete the read-only mark of `tool_name`, without connecting to its MCP server."""
    require_role(actor, Role.ADMIN)
    with policy_transaction():
        if not (mark := ReadOnlyMark.objects.filter(tool=tool_name).first() if tool_name.isprintable() else None):
            raise NotFoundError(f"Tool {tool_name!r} is not marked as read-only.")
        record_site_event("tool.unmarked", actor=actor, name=tool_name, before={"fingerprint": mark.fingerprint})
        mark.delete()
