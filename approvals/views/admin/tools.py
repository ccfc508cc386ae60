"""Views for the Tools page. Content that requires a connection is loaded by separate requests."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from approvals.actions.config import read_only_marks
from approvals.gate.errors import NotFoundError
from approvals.gate.policy import get_current_policy
from approvals.models import Role
from approvals.views.access import get_request_actor, require_roles
from approvals.views.admin import tool_catalog
from tools import ToolError, mcp, registry, threads
from tools.mcp import config
from tools.results import truncate_text
from tools.secrets import describe_exception, redact_secrets

CHECK_TIMEOUT_SECONDS = 20


@require_safe
@require_roles(Role.ADMIN, Role.AUDITOR)
def list_tools(request: HttpRequest) -> HttpResponse:
    context = {
        "tool_groups": tool_catalog.list_tool_groups(get_current_policy()),
        "server_names": list(config.load_server_configs()),
    }
    return render(request, "admin/tools.html", context)


@require_safe
@require_roles(Role.ADMIN, Role.AUDITOR)
def list_mcp_servers(request: HttpRequest) -> HttpResponse:
    statuses, policy = mcp.list_server_statuses(), get_current_policy()
    servers = [(status, [tool_catalog.ToolPresenter(tool, policy) for tool in status.tools]) for status in statuses]
    return render(request, "admin/mcp_servers.html", {"servers": servers})


@require_safe
@require_roles(Role.ADMIN, Role.AUDITOR)
def check_tool_connection(request: HttpRequest, name: str) -> HttpResponse:
    if not ((tool := registry.get_local_tools().get(name)) and tool.check):
        raise NotFoundError(f"Tool {name!r} does not exist or has no connection check.")
    future = threads.run_in_thread(tool.check)
    try:
        error = future.exception(CHECK_TIMEOUT_SECONDS)
    except TimeoutError:
        error = ToolError(f"The connection check of {name} timed out after {CHECK_TIMEOUT_SECONDS} seconds.")
    message = describe_exception(error) if error and not isinstance(error, ToolError) else str(error or future.result())
    return render(
        request,
        "admin/connection_status.html",
        {"is_connected": not error, "message": truncate_text(redact_secrets(message), 2000)},
    )


@require_POST
@require_roles(Role.ADMIN)
def mark_tool_read_only(request: HttpRequest, name: str) -> HttpResponse:
    read_only_marks.mark_read_only(name, request.POST.get("fingerprint", ""), actor=get_request_actor(request))
    messages.success(request, f"{name} now runs without review, until its definition changes.")
    return redirect("tools")


@require_POST
@require_roles(Role.ADMIN)
def unmark_tool_read_only(request: HttpRequest, name: str) -> HttpResponse:
    read_only_marks.unmark_read_only(name, actor=get_request_actor(request))
    messages.success(request, f"{name} is gated again.")
    return redirect("tools")
