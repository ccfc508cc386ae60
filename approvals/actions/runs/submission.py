"""The action that validates a task and creates its run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid7

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Count, Subquery
from django.utils import timezone

from approvals.actions.permissions import require_role
from approvals.actions.runs.user_messages import Attachment, UserMessage
from approvals.actions.validation import validate_text
from approvals.audit.actor import Actor
from approvals.db.compiled_queries import CompiledQuery, QueryParameter
from approvals.db.request_batcher import RequestBatcher
from approvals.db.versioned_write import VersionConflictError
from approvals.gate.errors import InvalidInputError, NotAllowedError, TooManyRequestsError
from approvals.gate.policy import Policy, get_current_policy
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.run_transitions import enqueue_run
from approvals.gate.setups import list_agent_tools
from approvals.models import Agent, Event, Person, Role, Run, Site
from approvals.models.agent import DEFAULT_AGENT, MAX_TURNS, SCRIPTED_MODEL, validate_model_id
from approvals.models.model_specs import get_model_spec
from approvals.models.run import UNFINISHED_STATUSES


@dataclass(frozen=True)
class Task:
    """A request to start a run. An empty `model` or `max_turns` defaults to the agent's value."""

    prompt: str
    agent: str = DEFAULT_AGENT
    model: str = ""
    max_turns: int | None = None
    tool_choice: dict[str, Any] | None = None
    attachments: Sequence[Attachment] = ()


def _build_capacity_queryset() -> models.QuerySet[Site, Any]:
    unfinished_runs = Run.objects.filter(
        submitter=QueryParameter("person", models.BigIntegerField()), status__in=UNFINISHED_STATUSES
    )
    return Site.objects.values_list(
        "policy_version",
        Subquery(unfinished_runs.values("submitter").annotate(run_count=Count("*")).values("run_count")),
    )


def _read_capacity_batch(person_ids: Sequence[int]) -> list[tuple[int, int]]:
    """Return `(policy_version, unfinished_run_count)` for each of `person_ids`.

    The count includes that person's earlier submissions in the same batch.
    """
    rows_by_person = {person_id: _capacity_query(person=person_id)[0] for person_id in set(person_ids)}
    return [
        (rows_by_person[person_id][0], (rows_by_person[person_id][1] or 0) + person_ids[:index].count(person_id))
        for index, person_id in enumerate(person_ids)
    ]


_capacity_query, _capacity_batcher = CompiledQuery(_build_capacity_queryset), RequestBatcher(_read_capacity_batch)


def submit_task(task: Task, *, idempotency_key: str = "", actor: Actor) -> Run:
    """Create and enqueue a run for `task`. Repeating `task` with its `idempotency_key` returns the existing run."""
    require_role(actor, Role.SUBMITTER)
    validated_key = validate_text("Idempotency-Key", idempotency_key, 255)
    user_message, run_id = UserMessage(task.prompt, task.attachments), uuid7()
    with user_message.discard_attachments_on_error(Run(id=run_id).workspace):
        return _create_run(run_id, task, user_message, validated_key, actor)


def _create_run(run_id: UUID, task: Task, user_message: UserMessage, validated_key: str, actor: Actor) -> Run:
    request_digest = hashlib.sha256(ascii(task).encode()).hexdigest() if validated_key else ""
    while True:
        assert actor.id
        policy_version, unfinished_run_count = _capacity_batcher(actor.id)
        policy = get_current_policy(policy_version)
        person = policy.people[actor.id]
        if validated_key and (existing_run := _find_run_by_idempotency_key(person, validated_key, request_digest)):
            user_message.discard_attachments(Run(id=run_id).workspace)
            return existing_run
        run_transaction = RunTransaction(build_run(task, user_message.prompt, person, policy), [], policy)
        run = run_transaction.run
        run.id, run.idempotency_key = run_id, validated_key
        _require_below_run_limit(unfinished_run_count)
        if task.attachments:
            user_message.save_attachments(run.workspace)
        enqueue_run(run_transaction, run_transaction.now)
        run_transaction.log_event(
            "run.submitted",
            actor=actor,
            message=user_message.message,
            attachments=user_message.saved_attachments,
            request=request_digest,
        )
        try:
            run_transaction.commit_transaction()
        except VersionConflictError:
            continue
        return run


def build_run(task: Task, prompt: str, person: Person, policy: Policy) -> Run:
    if not (agent := policy.find_agent(task.agent)):
        raise InvalidInputError({"agent": f"Agent {task.agent[:100]!r} does not exist."})
    require_agent_access(agent, person)
    if task.max_turns is not None and not 1 <= task.max_turns <= MAX_TURNS:
        raise InvalidInputError({"max_turns": f"max_turns must be from 1 to {MAX_TURNS:,}, not {task.max_turns}."})
    run = Run(
        created_at=timezone.now(),
        submitter_id=person.pk,
        submitter_name=person.username,
        agent_id=agent.pk,
        agent_name=agent.name,
        model=_resolve_model_id(task.model.strip(), agent),
        title=" ".join(prompt[:2000].split())[:200],
        max_turns=task.max_turns or agent.max_turns,
    )
    if task.tool_choice:
        run.tool_choice = _validate_tool_choice(task.tool_choice, agent, run.model)
    return run


def require_agent_access(agent: Agent, person: Person) -> None:
    if not agent.is_usable_by(person):
        raise NotAllowedError(f"{person} is not permitted to submit tasks to agent {agent.name!r}.")


def require_run_capacity(person: Person) -> None:
    _require_below_run_limit(_capacity_batcher(person.pk)[1])


def _require_below_run_limit(unfinished_run_count: int) -> None:
    if unfinished_run_count >= (max_run_count := settings.SAYSO_MAX_UNFINISHED_RUNS):
        raise TooManyRequestsError(
            f"You have reached the limit of {max_run_count:,} unfinished runs (SAYSO_MAX_UNFINISHED_RUNS). "
            "Wait for a run to end, or cancel a run."
        )


def _find_run_by_idempotency_key(person: Person, idempotency_key: str, request_digest: str) -> Run | None:
    # The exclusion lets the query use the partial index.
    run = Run.objects.filter(submitter=person, idempotency_key=idempotency_key).exclude(idempotency_key="").first()
    if run and Event.objects.get(run_id=run.id, seq=1).data.get("request") != request_digest:
        raise InvalidInputError(
            {"Idempotency-Key": f"Idempotency-Key {idempotency_key!r} was already used for a different task."}
        )
    return run


def _resolve_model_id(requested_model_id: str, agent: Agent) -> str:
    if not requested_model_id:
        return agent.model
    try:
        validate_model_id(requested_model_id)
    except ValidationError as error:
        raise InvalidInputError({"model": error.messages[0]}) from None
    if requested_model_id == SCRIPTED_MODEL and not agent.scripted:
        raise InvalidInputError({"model": f"model={requested_model_id!r} is valid only for the demo agent."})
    return requested_model_id


def _validate_tool_choice(tool_choice: dict[str, Any], agent: Agent, model_id: str) -> dict[str, Any]:
    parallel_keys = {"disable_parallel_tool_use"}
    allowed_keys = {"auto": parallel_keys, "any": parallel_keys, "tool": {"name", *parallel_keys}, "none": set()}.get(
        str(tool_choice.get("type"))
    )
    if allowed_keys is None or tool_choice.keys() - allowed_keys != {"type"}:
        error_message = "type must be auto, any, tool or none. Only tool accepts name, and none accepts no other key."
    elif not isinstance(tool_choice.get("disable_parallel_tool_use", False), bool):
        error_message = "disable_parallel_tool_use must be true or false."
    elif tool_choice["type"] in ("auto", "none"):
        return tool_choice
    elif not get_model_spec(model_id).can_force_tool_use:
        error_message = f"Model {model_id} does not support forced tool use. Set type to auto, or use another model."
    elif not any(
        tool_choice["type"] == "any" or tool.name == tool_choice.get("name") for tool in list_agent_tools(agent)
    ):
        error_message = f"Agent {agent.name!r} has no tool that matches tool_choice."
    else:
        return tool_choice
    raise InvalidInputError({"tool_choice": error_message})
