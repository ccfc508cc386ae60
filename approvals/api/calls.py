"""API endpoints that read, decide, resolve and answer calls."""

from typing import Any, Literal
from uuid import UUID

from django.http import HttpResponse
from ninja import Router, Schema

from approvals.actions.runs import resolution
from approvals.actions.runs.decisions import Decision, apply_decision, apply_decision_batch
from approvals.api.auth import ApiRequest, get_request_person
from approvals.api.serializers import CallOut, StrictSchema, build_json_response, serialize_call
from approvals.gate.errors import ActionError, NotFoundError
from approvals.models import Call

router = Router(tags=["calls"])


class DecisionIn(StrictSchema):
    verdict: Literal["approve", "reject"]
    digest: str
    comment: str | None = None
    input: dict[str, Any] | None = None

    def build_decision(self, call_id: UUID) -> Decision:
        return Decision(call_id, self.verdict, self.digest, self.comment or "", self.input)


class BatchItemIn(DecisionIn):
    id: UUID


class BatchIn(StrictSchema):
    decisions: list[BatchItemIn]


class BatchItemOut(Schema):
    id: UUID
    code: int
    call: CallOut | None = None
    detail: str | None = None


class BatchOut(Schema):
    items: list[BatchItemOut]


class ResolutionIn(StrictSchema):
    outcome: resolution.ResolutionOutcome
    attempt: int | None = None
    comment: str = ""


class AnswerIn(StrictSchema):
    answer: str


@router.get("/calls/{uuid:call_id}", response=CallOut)
def get_call(request: ApiRequest, call_id: UUID) -> HttpResponse:
    if not (call := Call.objects.filter_visible_to(get_request_person(request)).filter(id=call_id).first()):
        raise NotFoundError(f"Call {call_id} does not exist.")
    return build_json_response(serialize_call(call))


@router.post("/calls/{uuid:call_id}/decision", response=CallOut)
def decide_call(request: ApiRequest, call_id: UUID, body: DecisionIn) -> HttpResponse:
    """Approve or reject the call `call_id`. `input` edits its arguments.

    The call remains pending if it requires more approvals, or has a new preview to review.
    """
    return build_json_response(serialize_call(apply_decision(body.build_decision(call_id), actor=request.auth)))


@router.post("/decisions", response=BatchOut)
def decide_calls(request: ApiRequest, body: BatchIn) -> HttpResponse:
    """Apply several `decisions` in one request. Each item's `code` is the HTTP status of that single decision."""
    outcomes = apply_decision_batch(
        [batch_item.build_decision(batch_item.id) for batch_item in body.decisions], actor=request.auth
    )

    def serialize_outcome(outcome: Call | ActionError) -> dict[str, Any]:
        if isinstance(outcome, ActionError):
            return {"code": outcome.status, "detail": str(outcome)}
        return {"code": 200, "call": serialize_call(outcome)}

    return build_json_response(
        {
            "items": [
                {"id": batch_item.id, **serialize_outcome(outcomes[batch_item.id])} for batch_item in body.decisions
            ]
        }
    )


@router.post("/calls/{uuid:call_id}/resolution", response=CallOut)
def resolve_call(request: ApiRequest, call_id: UUID, body: ResolutionIn) -> HttpResponse:
    """Record the `outcome` of the call `call_id`, whose status is `unknown`."""
    call = resolution.resolve_call(
        call_id, body.outcome, attempt=body.attempt, comment=body.comment, actor=request.auth
    )
    return build_json_response(serialize_call(call))


@router.post("/calls/{uuid:call_id}/answer", response=CallOut)
def answer_question(request: ApiRequest, call_id: UUID, body: AnswerIn) -> HttpResponse:
    """Submit `answer` to the `ask_person` call `call_id`, which must belong to one of the caller's runs."""
    return build_json_response(serialize_call(resolution.answer_question(call_id, body.answer, actor=request.auth)))
