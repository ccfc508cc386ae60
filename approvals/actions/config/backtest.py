"""Backtesting: evaluates an unsaved rule on recent calls."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from approvals.actions.config.field_updates import FieldValues
from approvals.actions.config.rules import build_rule, get_rule
from approvals.actions.permissions import require_role
from approvals.audit.actor import Actor
from approvals.gate.policy import Policy, get_current_policy
from approvals.gate.rule_enforcement import get_input_schema
from approvals.models import Call, Role, Rule
from approvals.rules.evaluation import (
    build_condition_variables,
    find_limit_violation,
    list_applicable_rules,
    parse_amount,
)
from approvals.rules.group_conditions import GroupAwareEvaluator
from approvals.rules.schemas import Json

MAX_EXAMINED_CALLS = 1000
# The search covers this many of the tool's newest calls or, for a wildcard pattern, of all calls.
MAX_SCANNED_CALLS = 20_000
MAX_LOADED_CHARACTERS = 10_000_000
MAX_LISTED_CALLS = 20
SUMMARY_TEMPLATES = {
    "allow": ("allowed {calls}", "people rejected or edited {count}"),
    "review": ("sent {calls} to review", "{count} ran with no person's approval"),
    "deny": ("denied {calls}", "people approved {count}"),
}


@dataclass
class BacktestResult:
    rule: Rule
    examined: int = 0
    since: datetime | None = None
    # The number of calls that the rule would have allowed, denied or sent to review.
    matched: int = 0
    # The number of an allow rule's matches that its limits or a stricter rule would have blocked.
    held_back: int = 0
    errors: int = 0
    first_error: str = ""
    # The number of matched calls whose actual outcome contradicts the rule. `disputed_calls` has the newest.
    disputed: int = 0
    disputed_calls: list[Call] = field(default_factory=list)
    # The ids of the `disputed_calls` that the actor may view.
    visible_call_ids: set[UUID] = field(default_factory=set)
    # The names of the facts in the newest call's preview.
    preview_fact_names: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        if not self.examined:
            return "There are no past calls to try this rule on."
        effect_text, dispute_text = SUMMARY_TEMPLATES[self.rule.action]
        if not any(call.original_json for call in self.disputed_calls) and self.disputed <= MAX_LISTED_CALLS:
            dispute_text = dispute_text.replace(" or edited", "")
        effect_text = effect_text.format(calls=f"{self.matched:,} past call{'s' * (self.matched != 1)}")
        dispute_text = (
            f", of which {dispute_text.format(count=f'{self.disputed:,}' if self.disputed else 'none')}"
            if self.matched
            else ""
        )
        return f"This rule would have {effect_text}{dispute_text}."


def backtest_rule(fields: FieldValues, rule_id: int | None = None, *, actor: Actor) -> BacktestResult:
    """Evaluate the rule in `fields` on recent calls without saving it. With `rule_id`, `fields` update that rule."""
    require_role(actor, Role.ADMIN)
    rule, policy = build_rule(fields, get_rule(rule_id) if rule_id else None), get_current_policy()
    stricter_rules = [
        other_rule for other_rule in policy.rules if other_rule.action != "allow" and other_rule.pk != rule.pk
    ]
    stricter_rules = stricter_rules if rule.action == "allow" else []
    include_previews = any("preview" in evaluated_rule.when for evaluated_rule in [rule, *stricter_rules])
    past_calls = list(_iterate_recent_calls(rule, include_previews=include_previews))
    result = BacktestResult(rule, len(past_calls), past_calls[-1].created_at if past_calls else None)
    limit_tracker, disputed_call_ids = _LimitTracker(rule), []
    stricter_rules_by_scope = {
        scope: list_applicable_rules(stricter_rules, *scope)
        for scope in {(call.tool, call.run__agent_id) for call in past_calls}
    }
    for call in reversed(past_calls):
        # Rules are evaluated on the arguments that the model proposed, before any edit.
        arguments = json.loads(call.original_json or call.input_json)
        evaluate_condition = GroupAwareEvaluator(_build_call_variables(call, arguments, policy))
        is_match, error = evaluate_condition(rule.when)
        result.errors, result.first_error = result.errors + bool(error), result.first_error or error
        if not is_match or (error and rule.action == "allow"):
            continue
        is_overridden = any(
            evaluate_condition(other_rule.when)[0]
            for other_rule in stricter_rules_by_scope[call.tool, call.run__agent_id]
        )
        if is_overridden or (rule.action == "allow" and not limit_tracker.try_consume_limits(call, arguments)):
            result.held_back += 1
            continue
        result.matched += 1
        if _contradicts_rule_action(call, rule.action):
            disputed_call_ids.append(call.id)
    listed_calls = (
        Call.objects.filter(id__in=disputed_call_ids[-MAX_LISTED_CALLS:])
        .defer("preview_json", "result_json")
        .order_by("-id")
    )
    result.disputed, result.disputed_calls = len(disputed_call_ids), list(listed_calls)
    result.visible_call_ids = set(
        (listed_calls.filter_visible_to(actor.person) if actor.person else listed_calls).values_list("id", flat=True)
    )
    if past_calls and (preview := Call.objects.get(id=past_calls[0].id).preview):
        result.preview_fact_names = list(preview["facts"])
    return result


def _iterate_recent_calls(rule: Rule, *, include_previews: bool) -> Iterator[Any]:
    """Yield, newest first, the recent calls that reached rule evaluation and whose tool matches `rule`."""
    if "*" in rule.tool:
        scanned_calls = calls = Call.objects.order_by("-id")
        for substring in filter(None, rule.tool.split("*")):
            calls = calls.filter(tool__contains=substring)
    else:
        scanned_calls = calls = Call.objects.filter(tool=rule.tool).order_by("-id")
    for cutoff_id in scanned_calls.values_list("id", flat=True)[MAX_SCANNED_CALLS : MAX_SCANNED_CALLS + 1]:
        calls = calls.filter(id__gt=cutoff_id)
    calls = calls.filter(**({"agent_name": rule.agent.name} if rule.agent else {})).exclude(digest="")
    calls = calls.filter(gated=True) if rule.action == "allow" else calls
    columns = ["id", "created_at", "run_id", "tool", "agent_name", "submitter_id", "status", "decider", "input_json"]
    columns += ["original_json", "run__agent_id", "run__setup_digest", *["preview_json"] * include_previews]
    remaining_characters = MAX_LOADED_CHARACTERS
    for call in calls.values_list(*columns, named=True)[:MAX_EXAMINED_CALLS].iterator(chunk_size=100):
        if rule.matches_tool(call.tool):
            yield call
        if (
            remaining_characters := remaining_characters - len(call.input_json) - len(getattr(call, "preview_json", ""))
        ) < 0:
            return


def _build_call_variables(call: Any, arguments: Json, policy: Policy) -> Json:
    return build_condition_variables(
        tool=call.tool,
        arguments=arguments,
        input_schema=get_input_schema(call.run__setup_digest, call.tool),
        preview=json.loads(getattr(call, "preview_json", "") or "null"),
        agent=call.agent_name,
        submitter=policy.people[call.submitter_id],
    )


def _contradicts_rule_action(call: Any, action: str) -> bool:
    """Return True if the actual outcome of `call` contradicts the rule `action`."""
    if action == "allow":
        return call.status == "rejected" or bool(call.original_json)
    if action == "deny":
        return call.decider == "person" and call.status != "rejected"
    return call.decider != "person" and call.status == "succeeded"


class _LimitTracker:
    """A simulation of an allow rule's limits, as if the rule had existed since the oldest examined call."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.call_counts_by_run: Counter[UUID] = Counter()
        self.totals_by_day: dict[date, Decimal] = defaultdict(Decimal)

    def try_consume_limits(self, call: Any, arguments: Json) -> bool:
        rule, day = self.rule, call.created_at.date()
        if find_limit_violation(rule, arguments, self.call_counts_by_run[call.run_id], self.totals_by_day[day]):
            return False
        self.call_counts_by_run[call.run_id] += 1
        self.totals_by_day[day] += parse_amount(arguments, rule.daily_sum_of) or 0
        return True
