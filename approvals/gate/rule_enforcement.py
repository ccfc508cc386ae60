"""Rule enforcement for a call: on proposal, on each decision and immediately before execution."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial

from approvals.gate.auto_approval import find_review_reason, find_suspension_reason
from approvals.gate.call_transitions import abort_call, schedule_expiry, send_to_review, set_decider
from approvals.gate.file_rules import apply_file_rules, evaluate_call_rules
from approvals.gate.limits import consume_rule_limits
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.setups import load_setup
from approvals.models import Call, Rule
from approvals.rules.evaluation import (
    DEFAULT_REQUIREMENT,
    RuleEvaluation,
    RuleMatch,
    build_condition_variables,
    can_decide_call,
    count_missing_approvals,
    evaluate_rules,
    may_reference_preview,
    merge_requirements,
)
from approvals.rules.schemas import Json, SchemaNode

WITHHELD_CONDITION_ERROR = "Its error is not shown, as it could quote the preview."
WITHHELD_PREVIEW_ERROR = (
    "The preview failed. Its error is not shown, as it could hold data that a deny rule protects. Check the arguments."
)


@lru_cache(maxsize=1000)
def get_input_schema(setup_digest: str, tool_name: str) -> SchemaNode:
    return SchemaNode(load_setup(setup_digest)["schemas"].get(tool_name, {}))


def evaluate_call(run_transaction: RunTransaction, call: Call) -> RuleEvaluation:
    applicable_rules = run_transaction.policy.list_applicable_rules(call.tool, run_transaction.run.agent_id)
    variables = _build_call_variables(run_transaction, call) if applicable_rules else {}
    evaluation = apply_file_rules(
        run_transaction, call, evaluate_call_rules(run_transaction, call, applicable_rules, variables)
    )
    # A failed preview has no facts, so the resulting condition errors are not defects of the rules.
    if not call.preview_error:
        _record_condition_errors(run_transaction, evaluation.matches)
    return evaluation


def evaluate_before_preview(run_transaction: RunTransaction, call: Call) -> RuleEvaluation | None:
    """Evaluate the deny rules of `call` without a preview. Return None if none of them can match.

    The result has `deciding_rules` if they deny `call` whatever its preview, and none if that depends on the preview.
    """
    file_evaluation = apply_file_rules(run_transaction, call, evaluate_rules([], {}, is_gated=call.gated))
    if file_evaluation.action == "deny":
        _record_condition_errors(run_transaction, file_evaluation.matches)
        return file_evaluation
    applicable_rules = run_transaction.policy.list_applicable_rules(call.tool, run_transaction.run.agent_id)
    if not (deny_rules := [rule for rule in applicable_rules if rule.action == "deny"]):
        return None
    variables = _build_call_variables(run_transaction, call)
    # Unbound instead of empty, so that `has(preview.rows)` fails too.
    del variables["preview"]
    if not (matches := evaluate_call_rules(run_transaction, call, deny_rules, variables).matches):
        return None
    failed_rule_ids = {match["id"] for match in matches if "error" in match}
    decidable_rules = [rule for rule in deny_rules if not (rule.pk in failed_rule_ids and may_reference_preview(rule))]
    evaluation = evaluate_call_rules(run_transaction, call, decidable_rules, variables)
    _record_condition_errors(run_transaction, evaluation.matches)
    return evaluation


def redact_condition_errors(run_transaction: RunTransaction, call: Call, evaluation: RuleEvaluation) -> RuleEvaluation:
    """Return `evaluation` without the condition errors that could quote the preview of `call`."""
    if not (call.preview_json or call.preview_error):
        return evaluation
    applicable_rules = run_transaction.policy.list_applicable_rules(call.tool, run_transaction.run.agent_id)
    preview_rule_ids = {rule.pk for rule in applicable_rules if may_reference_preview(rule)}
    redacted_error = WITHHELD_PREVIEW_ERROR if call.preview_error else WITHHELD_CONDITION_ERROR
    matches: list[RuleMatch] = [
        {**match, "error": redacted_error} if "error" in match and match["id"] in preview_rule_ids else match
        for match in evaluation.matches
    ]
    return replace(evaluation, matches=matches)


def apply_rules_to_proposal(
    run_transaction: RunTransaction, call: Call, *, is_edited: bool = False, review_reason: str = ""
) -> None:
    """Deny, auto-approve or send to review the proposed `call`, according to the rules.

    `is_edited` prevents auto-approval. So does a non-empty `review_reason`, which becomes a gated call's note.
    """
    evaluation = evaluate_call(run_transaction, call)
    call.rules, call.demands, call.approvals = evaluation.matches, evaluation.requirements, []
    review_reason = (review_reason or find_review_reason(run_transaction, call)) if call.gated else ""
    if evaluation.action == "deny":
        deny_call(run_transaction, call, evaluation)
    elif evaluation.action == "review" or is_edited:
        send_to_review(run_transaction, call, review_reason or evaluation.review_reason)
    elif not call.gated:
        call.status = "approved"
    elif reason := (
        review_reason
        or find_suspension_reason(run_transaction.run)
        or consume_rule_limits(run_transaction, call, evaluation.deciding_rules)
    ):
        send_to_review(run_transaction, call, reason)
    else:
        call.status = "approved"
        set_decider(run_transaction, call, "rule", (rule.name for rule in evaluation.deciding_rules))
        run_transaction.log_event("call.allowed", call, digest=call.digest, rules=call.rules)


def reapply_rules(run_transaction: RunTransaction, call: Call) -> None:
    """Re-evaluate `call` against the current rules and roles. May deny it or return it to review; never approves it."""
    evaluation = evaluate_call(run_transaction, call)
    if evaluation.action == "deny":
        deny_call(run_transaction, call, evaluation)
        return
    # Any approval satisfies DEFAULT_REQUIREMENT, and adding it would let any reviewer reject the call.
    new_requirements = [
        requirement for requirement in evaluation.requirements if requirement != DEFAULT_REQUIREMENT or not call.demands
    ]
    if (requirements := merge_requirements(call.demands, new_requirements)) != call.demands:
        call.demands = requirements
        call.rules = [*call.rules, *(match for match in evaluation.matches if match not in call.rules)]
        if call.status == "pending":
            schedule_expiry(run_transaction, call, only_if_earlier=True)
        run_transaction.log_event("call.ruled", call, demands=call.demands, rules=call.rules)
    # An auto-approval was counted only against the limits of the rule versions in `call.rules`.
    is_auto_approval_stale = call.decider == "rule" and any(match not in evaluation.matches for match in call.rules)
    if call.status == "approved" and (is_auto_approval_stale or not has_required_approvals(run_transaction, call)):
        drop_ineligible_approvals(run_transaction, call)
        send_to_review(run_transaction, call, "The rules, or an approver's role, changed after this call was released.")
    revoke_blocked_auto_approval(run_transaction, call)


def revoke_blocked_auto_approval(run_transaction: RunTransaction, call: Call) -> None:
    """Return `call` to review if it is auto-approved and has not started, but no rule could auto-approve it now."""
    if (call.status, call.decider) == ("approved", "rule") and (
        reason := find_review_reason(run_transaction, call) or find_suspension_reason(run_transaction.run)
    ):
        send_to_review(run_transaction, call, reason)


def has_required_approvals(run_transaction: RunTransaction, call: Call) -> bool:
    people, submitter_id = run_transaction.policy.people, run_transaction.run.submitter_id
    return not any(
        count_missing_approvals(requirement, call.approvals, people, submitter_id) for requirement in call.demands
    )


def drop_ineligible_approvals(run_transaction: RunTransaction, call: Call) -> None:
    """Remove approvals by reviewers who are no longer eligible. If they regain eligibility, they must approve again."""
    people, submitter_id = run_transaction.policy.people, run_transaction.run.submitter_id
    call.approvals = [
        approval
        for approval in call.approvals
        if can_decide_call(people.get(approval["person"]), call.demands, submitter_id)
    ]


def deny_call(run_transaction: RunTransaction, call: Call, evaluation: RuleEvaluation) -> None:
    """Deny `call` by the deciding rules of `evaluation`, and discard its preview."""
    evaluation = redact_condition_errors(run_transaction, call, evaluation)
    reasons = " ".join(rule.message or f"The rule is “{rule.name}”." for rule in evaluation.deciding_rules)
    for match in evaluation.matches:
        if match["action"] == "deny" and (error := match.get("error")):
            reasons += f" The condition of “{match['name']}” failed, which counts as a match. {error}"
    # Denying a retry must not overwrite who approved the attempt that may have had its effect.
    if not call.may_have_acted:
        call.rules, call.preview_json, call.preview_error = evaluation.matches, "", ""
        set_decider(run_transaction, call, "rule", (rule.name for rule in evaluation.deciding_rules))
    abort_call(
        run_transaction,
        call,
        "denied",
        f"A rule denied this call, so it did not run. {reasons}",
        rules=evaluation.matches,
    )


def _build_call_variables(run_transaction: RunTransaction, call: Call) -> Json:
    run, policy = run_transaction.run, run_transaction.policy
    agent = policy.agents.get(run.agent_id)
    return build_condition_variables(
        tool=call.tool,
        arguments=call.input,
        input_schema=get_input_schema(run.setup_digest, call.tool),
        preview=call.preview,
        agent=agent.name if agent else run.agent_name,
        submitter=policy.people[run.submitter_id],
    )


def _record_condition_errors(run_transaction: RunTransaction, matches: Iterable[RuleMatch]) -> None:
    for match in matches:
        if error := match.get("error"):
            outdated_rule_rows = Rule.objects.filter(id=match["id"], version=match["version"]).exclude(last_error=error)
            run_transaction.extra_writes["error", match["id"]] = partial(outdated_rule_rows.update, last_error=error)
