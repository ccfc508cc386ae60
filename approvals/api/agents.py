"""API endpoints that list, create, update and delete agents."""

from decimal import Decimal

from django.http import HttpResponse
from ninja import Router, Schema
from pydantic import StrictInt

from approvals.actions.config import agents
from approvals.api.auth import ApiRequest, get_request_person
from approvals.api.serializers import Json, StrictSchema, build_json_response
from approvals.audit.serialization import serialize_row
from approvals.gate.errors import NotFoundError
from approvals.gate.policy import get_current_policy
from approvals.models import Agent, Person, Role

router = Router(tags=["agents"])


class AgentChanges(StrictSchema):
    """Fields to update on an agent. A null field takes its default."""

    name: str | None = None
    description: str | None = None
    instructions: str | None = None
    model: str | None = None
    max_turns: StrictInt | None = None
    max_tokens: StrictInt | None = None
    effort: str | None = None
    budget: Decimal | None = None
    token_budget: StrictInt | None = None
    tools: list[str] | None = None
    all_user_tools: bool | None = None
    databases: list[str] | None = None
    folders: list[str] | None = None
    hosts: list[str] | None = None
    groups: list[str] | None = None
    web_search: bool | None = None
    code_execution: bool | None = None


class AgentIn(AgentChanges):
    name: str
    tools: list[str]


class AgentOut(AgentChanges):
    """An agent. People without the admin or auditor role see only its name, description and model."""

    id: int
    scripted: bool


class AgentsOut(Schema):
    items: list[AgentOut]


def serialize_agent(agent: Agent, person: Person) -> Json | None:
    base_fields = {"id": agent.pk, "scripted": agent.scripted}
    if person.has_role(Role.ADMIN, Role.AUDITOR):
        return base_fields | serialize_row(agent)
    if agent.is_usable_by(person):
        return base_fields | {"name": agent.name, "description": agent.description, "model": agent.model}
    return None


@router.get("/agents", response=AgentsOut)
def list_agents(request: ApiRequest) -> HttpResponse:
    """List the agents that the caller may use, or all agents for an admin or auditor."""
    serialized_agents = [
        serialize_agent(agent, get_request_person(request)) for agent in get_current_policy().agents.values()
    ]
    return build_json_response({"items": list(filter(None, serialized_agents))})


@router.post("/agents", response={201: AgentOut})
def create_agent(request: ApiRequest, body: AgentIn) -> HttpResponse:
    """Create an agent. `tools` lists names, which may contain the wildcard `*` and are matched when a run starts."""
    agent = agents.create_agent(body.model_dump(exclude_unset=True), actor=request.auth)
    return build_json_response(serialize_agent(agent, get_request_person(request)), 201)


@router.get("/agents/{name}", response=AgentOut)
def get_agent(request: ApiRequest, name: str) -> HttpResponse:
    if not (serialized_agent := serialize_agent(agents.get_agent(name), get_request_person(request))):
        raise NotFoundError(f"Agent {name!r} does not exist.")
    return build_json_response(serialized_agent)


@router.patch("/agents/{name}", response=AgentOut)
def update_agent(request: ApiRequest, name: str, body: AgentChanges) -> HttpResponse:
    """Update the agent `name` with the fields in the request body. Removing a grant also applies to waiting calls."""
    agent = agents.update_agent(name, body.model_dump(exclude_unset=True), actor=request.auth)
    return build_json_response(serialize_agent(agent, get_request_person(request)))


@router.delete("/agents/{name}", response={204: None})
def delete_agent(request: ApiRequest, name: str) -> HttpResponse:
    """Delete the agent `name` and the rules specific to it. Its runs remain in the audit trail."""
    agents.delete_agent(name, actor=request.auth)
    return HttpResponse(status=204)
