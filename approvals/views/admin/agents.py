"""Views that list, create, edit and delete agents."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from approvals.actions.config.agents import create_agent, delete_agent, update_agent
from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.gate.policy import get_current_policy
from approvals.models import Agent, Role
from approvals.models.agent import DEFAULT_AGENT
from approvals.models.model_specs import MODEL_SPECS
from approvals.views.access import get_request_actor, require_roles
from approvals.views.admin.agent_form import AgentForm
from approvals.views.forms import add_action_errors


@require_safe
@require_roles(Role.ADMIN, Role.AUDITOR)
def list_agents(request: HttpRequest) -> HttpResponse:
    return render(request, "admin/agents.html", {"agents": get_current_policy().agents.values()})


@require_roles(Role.ADMIN)
def add_agent(request: HttpRequest) -> HttpResponse:
    return _handle_agent_form(request, Agent(tools=["get_current_time", "ask_person"]))


@require_roles(Role.ADMIN, Role.AUDITOR)
def edit_agent(request: HttpRequest, agent_id: int) -> HttpResponse:
    return _handle_agent_form(request, get_object_or_404(Agent, id=agent_id))


@require_POST
@require_roles(Role.ADMIN)
def remove_agent(request: HttpRequest, agent_id: int) -> HttpResponse:
    name = get_object_or_404(Agent, id=agent_id).name
    delete_agent(name, actor=get_request_actor(request))
    messages.success(request, f"Deleted the agent {name}.")
    return redirect("agents")


def _handle_agent_form(request: HttpRequest, agent: Agent) -> HttpResponse:
    form, actor = AgentForm(request.POST if request.method == "POST" else None, agent), get_request_actor(request)
    if form.is_valid():
        try:
            if agent.pk:
                saved_agent = update_agent(
                    agent.name,
                    form.build_field_values(),
                    expected_version=form.cleaned_data["expected_version"],
                    actor=actor,
                )
            else:
                saved_agent = create_agent(form.build_field_values(), actor=actor)
        except (InvalidInputError, ConflictError) as error:
            add_action_errors(form, error)
        else:
            messages.success(request, f"Saved the agent {saved_agent.name}.")
            return redirect("agents")
    context = {"form": form, "agent": agent, "models": MODEL_SPECS, "is_default_agent": agent.name == DEFAULT_AGENT}
    return render(request, "admin/agent.html", context, status=422 if form.errors else 200)
