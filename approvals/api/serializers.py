"""JSON serialization of runs and calls. The schemas only document it: validating responses would double their cost."""

import json
from datetime import datetime
from typing import Any
from uuid import UUID

import orjson
from django.http import HttpResponse
from ninja import Schema

from approvals.gate.auto_approval import list_suspending_requirements
from approvals.models import Call, Run

Json = dict[str, Any]


class StrictSchema(Schema):
    """Base schema for request bodies. Rejects unknown fields, because ignoring a misspelled one could drop a limit."""

    model_config = {"extra": "forbid"}


class RunOut(Schema):
    id: UUID
    status: Run.Status
    answer: str
    reason: str
    flag: str
    auto_approval_suspended: bool
    title: str
    agent: str
    model: str
    scripted: bool
    submitter: str
    turns: int
    max_turns: int
    tokens: int
    cost: str | None
    created_at: datetime
    ended_at: datetime | None


class CallOut(Schema):
    id: UUID
    run: UUID
    turn: int
    tool: str
    agent: str
    status: Call.Status
    gated: bool
    is_question: bool
    damaged: bool
    input: Json
    original_input: Json | None
    preview: Json | None
    preview_error: str
    digest: str
    note: str
    rules: list[Json]
    demands: list[Json]
    approvals: list[Json]
    decided_by: str
    comment: str
    attempt: int
    result: str | list[Json] | None
    created_at: datetime
    expires_at: datetime | None
    decided_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None


def build_json_response(body: object, status: int = 200) -> HttpResponse:
    try:
        content = orjson.dumps(body)
    except orjson.JSONEncodeError:  # an integer beyond 64 bits, a lone surrogate, or more than 255 levels
        content = json.dumps(body, default=lambda value: json.loads(orjson.dumps(value))).encode()
    return HttpResponse(content, status=status, content_type="application/json")


def serialize_run(run: Run) -> Json:
    copied_fields = ("id", "status", "answer", "reason", "flag", "title", "model", "scripted", "max_turns", "tokens")
    return {field_name: getattr(run, field_name) for field_name in (*copied_fields, "created_at", "ended_at")} | {
        "agent": run.agent_name,
        "submitter": run.submitter_name,
        "turns": run.turn,
        "auto_approval_suspended": bool(list_suspending_requirements(run)),
        "cost": None if run.cost is None else f"{run.cost:f}",
    }


def serialize_call(call: Call) -> Json:
    copied_fields = ("id", "turn", "tool", "status", "gated", "is_question", "preview_error", "digest", "note")
    time_fields = ("created_at", "expires_at", "decided_at", "started_at", "finished_at")
    json_fields = ("input", "preview", "rules", "demands", "approvals", "result", "original_input")
    return (
        {
            field_name: getattr(call, field_name)
            for field_name in (*copied_fields, "decided_by", "comment", *time_fields)
        }
        | {field_name: orjson.Fragment(getattr(Call, field_name).get_json(call)) for field_name in json_fields}
        | {"run": call.run_id, "agent": call.agent_name, "attempt": call.attempts}
        | {"damaged": call.is_damaged}
        | ({"preview": None, "preview_error": ""} if call.is_preview_hidden else {})
    )
