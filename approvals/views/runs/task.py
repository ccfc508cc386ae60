"""Views that submit a task to an agent, optionally prefilled from a previous run."""

import hashlib
import os
import re
import secrets
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from approvals.actions.runs.submission import submit_task
from approvals.actions.runs.user_messages import Attachment
from approvals.gate.errors import ActionError, InvalidInputError, NotFoundError
from approvals.gate.policy import Policy, get_current_policy
from approvals.gate.run_transaction import DamagedRunError
from approvals.gate.setups import list_agent_tools
from approvals.models import Agent, Event, Role, Run
from approvals.models.agent import DEFAULT_AGENT
from approvals.models.model_specs import MODEL_SPECS
from approvals.views.access import get_request_actor, get_request_person, require_roles
from approvals.views.display.transcript import get_user_message_text
from approvals.views.forms import add_action_errors
from approvals.views.middleware import is_htmx_request
from approvals.views.runs.run_actions import read_uploaded_attachments
from approvals.views.runs.task_form import TaskForm
from approvals.views.shortcuts import build_redirect_response, get_visible_run
from tools import Tool, ToolError, files


@require_roles(Role.SUBMITTER)
def create_task(request: HttpRequest) -> HttpResponse:
    previous_run = _find_previous_run(request)
    task_event = Event.objects.get(run_id=previous_run.id, seq=1) if previous_run else None
    if previous_run and task_event and (previous_run.is_damaged or task_event.is_damaged):
        raise DamagedRunError(previous_run.id)
    stored_attachments = task_event.data["attachments"] if task_event else []
    form = TaskForm(request.POST) if request.method == "POST" else None
    if form and form.is_valid():
        reused_attachments = [
            attachment
            for attachment in stored_attachments
            if attachment["name"] in request.POST.getlist("reused_attachments")
        ]
        try:
            task = form.build_task(
                [
                    *(
                        _reload_attachment(previous_run, attachment)
                        for attachment in reused_attachments
                        if previous_run
                    ),
                    *read_uploaded_attachments(request),
                ]
            )
            nonce = form.cleaned_data["nonce"]
            idempotency_key = nonce and hashlib.sha256(ascii((nonce, task)).encode()).hexdigest()
            return build_redirect_response(
                request,
                reverse(
                    "run",
                    args=[submit_task(task, idempotency_key=idempotency_key, actor=get_request_actor(request)).id],
                ),
            )
        except ActionError as error:
            add_action_errors(form, error)
    agents = [
        agent for agent in get_current_policy().agents.values() if agent.is_usable_by(get_request_person(request))
    ]
    agents.sort(key=lambda agent: (agent.name != DEFAULT_AGENT, agent.scripted, agent.name.casefold()))
    if not form:
        initial_values = {
            "nonce": secrets.token_urlsafe(),
            "agent": _select_initial_agent_name(agents, request.GET.get("agent", "")),
        }
        form = TaskForm(
            initial=initial_values
            | (_build_initial_values(previous_run, task_event, agents) if previous_run and task_event else {})
        )
    attachment_options = [
        {
            "name": attachment["name"],
            "is_selected": not form.is_bound or attachment["name"] in request.POST.getlist("reused_attachments"),
        }
        for attachment in stored_attachments
    ]
    context = {"form": form, "agents": agents, "models": MODEL_SPECS, "previous_attachments": attachment_options}
    return render(
        request,
        "runs/task_form.html" + "#form" * is_htmx_request(request),
        context,
        status=422 if form.is_bound else 200,
    )


@require_roles(Role.SUBMITTER)
def show_agent_capabilities(request: HttpRequest) -> HttpResponse:
    """Render the tools and grants of the agent in the `agent` query parameter.

    Requested separately from the form, because listing MCP tools can be slow.
    """
    policy = get_current_policy()
    if not (
        (agent := policy.find_agent(request.GET.get("agent", ""))) and agent.is_usable_by(get_request_person(request))
    ):
        raise NotFoundError(f"Agent {request.GET.get('agent', '')[:64]!r} does not exist.")
    tools = list_agent_tools(agent)
    tool_groups: dict[str, list[Tool]] = {"Needs approval": [], "As the rules say": [], "Runs unasked": []}
    for tool in tools:
        tool_groups[_get_approval_label(tool, agent, policy)].append(tool)
    example_prompts = re.findall("“(.+?)”", agent.description) if agent.scripted else []
    context = {"agent": agent, "tools": tools, "tool_groups": tool_groups.items(), "examples": example_prompts}
    return render(request, "runs/agent_capabilities.html", context)


def _get_approval_label(tool: Tool, agent: Agent, policy: Policy) -> str:
    rule_actions = {rule.action for rule in policy.list_applicable_rules(tool.name, agent.pk)}
    if policy.is_gated(tool):
        return "As the rules say" if rule_actions - {"review"} else "Needs approval"
    return "As the rules say" if rule_actions - {"allow"} else "Runs unasked"


def _select_initial_agent_name(agents: list[Agent], requested_name: str) -> str:
    # With DATABASE_URL, the workers may run on another host with an API key that this process lacks.
    is_demo_only = not (os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("DATABASE_URL"))
    ranked_agents = sorted(agents, key=lambda agent: (agent.name != requested_name, agent.scripted != is_demo_only))
    return ranked_agents[0].name if ranked_agents else ""


def _find_previous_run(request: HttpRequest) -> Run | None:
    try:
        return (
            get_visible_run(get_request_person(request), UUID(request.GET["from"])) if "from" in request.GET else None
        )
    except ValueError:
        raise NotFoundError("The query parameter “from” is not a valid run id.") from None


def _build_initial_values(run: Run, task_event: Event, agents: list[Agent]) -> dict[str, Any]:
    tool_choice = run.tool_choice or {}
    initial_values = {
        "prompt": get_user_message_text(task_event),
        "tool_choice": tool_choice.get("type"),
        "tool_name": tool_choice.get("name"),
    }
    initial_values["one_at_a_time"] = tool_choice.get("disable_parallel_tool_use")
    if agent := next((agent for agent in agents if agent.pk == run.agent_id), None):
        initial_values["agent"] = agent.name
        initial_values |= {
            field_name: getattr(run, field_name)
            for field_name in ("model", "max_turns")
            if getattr(run, field_name) != getattr(agent, field_name)
        }
    return initial_values


def _reload_attachment(run: Run, metadata: dict[str, Any]) -> Attachment:
    try:
        with files.open_workspace_file(run.workspace, metadata["name"]) as file:
            content = file.read(metadata["bytes"] + 1)
    except ToolError, OSError:
        content = None
    if content is None or hashlib.sha256(content).hexdigest() != metadata["sha256"]:
        raise InvalidInputError(
            {"attachments": f"The earlier run changed {metadata['name']}. Deselect the file and upload it again."}
        )
    return Attachment(metadata["name"], content)
