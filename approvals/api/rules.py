"""API endpoints that list, create, update, delete and backtest rules."""

from datetime import datetime
from decimal import Decimal
from typing import Literal
from uuid import UUID

from django.http import HttpResponse
from ninja import Router, Schema
from pydantic import StrictInt

from approvals.actions.config import rules
from approvals.actions.config.backtest import BacktestResult, backtest_rule
from approvals.actions.config.rule_warnings import list_rule_warnings
from approvals.actions.permissions import require_role
from approvals.api.auth import ApiRequest
from approvals.api.serializers import Json, StrictSchema, build_json_response
from approvals.audit.serialization import serialize_row
from approvals.gate.policy import get_current_policy
from approvals.models import Rule

router = Router(tags=["rules"])
RuleAction = Literal["allow", "deny", "review"]


class RuleFields(StrictSchema):
    """The editable fields of a rule. A null field takes its default."""

    name: str | None = None
    tool: str | None = None
    agent: str | None = None
    when: str | None = None
    action: RuleAction | None = None
    message: str | None = None
    group: str | None = None
    approvals: StrictInt | None = None
    exclude_submitter: bool | None = None
    expires_after: StrictInt | None = None
    max_per_run: StrictInt | None = None
    daily_sum_of: str | None = None
    daily_limit: Decimal | None = None


class RuleIn(RuleFields):
    name: str
    tool: str
    action: RuleAction


class RuleChanges(RuleFields):
    version: StrictInt | None = None


class ListedRule(RuleIn):
    id: int
    version: int
    last_error: str


class RuleOut(ListedRule):
    warnings: list[str]


class RulesOut(Schema):
    items: list[ListedRule]


class DisputedCall(Schema):
    """A past call whose outcome differs from the rule's action. `input` is null if the caller may not view the call."""

    id: UUID
    tool: str
    status: str
    decided_by: str
    created_at: datetime
    input: Json | None


class TrialOut(Schema):
    summary: str
    examined: int
    since: datetime | None
    matched: int
    held_back: int
    errors: int
    first_error: str
    disputed: int
    disputed_calls: list[DisputedCall]
    warnings: list[str]


def serialize_backtest(backtest: BacktestResult) -> Json:
    field_names = ("summary", "examined", "since", "matched", "held_back", "errors", "first_error", "disputed")
    serialized_calls = [
        {field_name: getattr(call, field_name) for field_name in ("id", "tool", "status", "decided_by", "created_at")}
        | {
            "input": (call.input if call.original_input is None else call.original_input)
            if call.id in backtest.visible_call_ids
            else None
        }
        for call in backtest.disputed_calls
    ]
    warnings = list_rule_warnings(backtest.rule, get_current_policy())
    return {field_name: getattr(backtest, field_name) for field_name in field_names} | {
        "disputed_calls": serialized_calls,
        "warnings": warnings,
    }


def serialize_rule(rule: Rule) -> Json:
    return {"id": rule.pk, "version": rule.version, **serialize_row(rule), "last_error": rule.last_error}


def serialize_rule_with_warnings(rule: Rule) -> Json:
    return serialize_rule(rule) | {"warnings": list_rule_warnings(rule, get_current_policy())}


@router.get("/rules", response=RulesOut)
def list_rules(request: ApiRequest) -> HttpResponse:
    require_role(request.auth, *rules.READER_ROLES)
    return build_json_response({"items": [serialize_rule(rule) for rule in Rule.objects.select_related("agent")]})


@router.post("/rules", response={201: RuleOut})
def create_rule(request: ApiRequest, body: RuleIn) -> HttpResponse:
    """Create a rule. `tool` may contain `*`, `when` is CEL (`input.amount > 500`), `expires_after` is in seconds."""
    return build_json_response(
        serialize_rule_with_warnings(rules.create_rule(body.model_dump(exclude_unset=True), actor=request.auth)), 201
    )


@router.post("/rules/trial", response=TrialOut, operation_id="approvals_api_rules_try_new_rule")
def backtest_new_rule(request: ApiRequest, body: RuleIn) -> HttpResponse:
    """Backtest the rule in the request body on recent calls, and list those whose outcome differs. Saves nothing."""
    return build_json_response(
        serialize_backtest(backtest_rule(body.model_dump(exclude_unset=True), actor=request.auth))
    )


@router.post("/rules/{int:rule_id}/trial", response=TrialOut, operation_id="approvals_api_rules_try_changed_rule")
def backtest_changed_rule(request: ApiRequest, rule_id: int, body: RuleFields) -> HttpResponse:
    """Backtest the saved rule `rule_id` with the changes in the request body. Saves nothing."""
    return build_json_response(
        serialize_backtest(backtest_rule(body.model_dump(exclude_unset=True), rule_id, actor=request.auth))
    )


@router.get("/rules/{int:rule_id}", response=RuleOut)
def get_rule(request: ApiRequest, rule_id: int) -> HttpResponse:
    require_role(request.auth, *rules.READER_ROLES)
    return build_json_response(serialize_rule_with_warnings(rules.get_rule(rule_id)))


@router.patch("/rules/{int:rule_id}", response=RuleOut)
def update_rule(request: ApiRequest, rule_id: int, body: RuleChanges) -> HttpResponse:
    """Update rule `rule_id` with the fields in the request body. Returns 409 if `version` is set and is outdated."""
    field_values = body.model_dump(exclude_unset=True, exclude={"version"})
    return build_json_response(
        serialize_rule_with_warnings(rules.update_rule(rule_id, field_values, version=body.version, actor=request.auth))
    )


@router.delete("/rules/{int:rule_id}", response={204: None})
def delete_rule(request: ApiRequest, rule_id: int) -> HttpResponse:
    """Delete the rule `rule_id`. Calls that are already pending keep its approval requirements."""
    rules.delete_rule(rule_id, actor=request.auth)
    return HttpResponse(status=204)
