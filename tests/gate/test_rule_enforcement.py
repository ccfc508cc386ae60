"""Tests that the gate enforces rules, which are saved through the API, on calls from the real agent loop."""

import pytest

from approvals.gate.errors import ConflictError
from approvals.worker.sweep import apply_new_rules
from tests.support.mock_api import build_tool_turn, merge_turns


def build_payment_turn(amount=1, tool="pay"):
    return build_tool_turn(tool, tag="$tag", amount=amount)


def build_refund_turn(amount):
    return build_tool_turn("refund", tag="$tag", order=1, amount=amount)


def test_refund_rules_allow_review_or_deny_by_amount(app, admin_api, finance_reviewers):
    admin_api.create_rule("refund", "allow", "input.amount <= 50")
    admin_api.create_rule("refund", "review", "input.amount > 500", group="finance", approvals=2)
    deny_rule = admin_api.create_rule("refund", "deny", "input.amount > 9000", message="Never above 9,000.")
    small_run, medium_run, large_run, denied_run = (
        app.submit_run(build_refund_turn(amount), "Done.") for amount in ("50.00", 50.01, 9000, "9000.01")
    )
    assert [run.list_call_statuses() for run in (small_run, medium_run, large_run, denied_run)] == [
        ["succeeded"],
        ["pending"],
        ["pending"],
        ["denied"],
    ]
    app.submit_decision(medium_run.get_pending_call())
    app.submit_decision(large_run.get_pending_call(), reviewer=finance_reviewers[0])
    assert (len(medium_run.list_side_effects()), len(large_run.list_side_effects())) == (1, 0)
    app.submit_decision(large_run.get_pending_call(), reviewer=finance_reviewers[1])
    assert (len(large_run.list_side_effects()), denied_run.list_side_effects()) == (1, [])
    [tool_result] = denied_run.list_tool_results()
    assert tool_result["is_error"]
    assert "Never above 9,000." in tool_result["text"]
    assert denied_run.list_calls()[0].decided_by == deny_rule["name"]


def test_condition_can_use_tool_agent_and_submitter_variables(app, admin_api):
    admin_api.create_agent("other", "pay")
    admin_api.create_rule("p*", "deny", 'tool == "pay" && agent == "default" && "interns" in submitter.groups')
    intern_submitter = app.create_person("intern1", "submitter", groups=["interns"])
    assert app.submit_run(
        build_payment_turn(), build_payment_turn(tool="transfer_funds"), submitter=intern_submitter
    ).list_call_statuses() == ["denied", "pending"]
    assert app.submit_run(build_payment_turn(), submitter=intern_submitter, agent="other").list_call_statuses() == [
        "pending"
    ]
    assert app.submit_run(build_payment_turn()).list_call_statuses() == ["pending"]


def test_rule_scoped_to_agent_does_not_apply_to_other_agents(app, admin_api):
    admin_api.create_agent("other", "pay")
    admin_api.create_rule("pay", "allow", agent="other")
    assert app.submit_run(build_payment_turn(), "Done.", agent="other").list_call_statuses() == ["succeeded"]
    assert app.submit_run(build_payment_turn()).list_call_statuses() == ["pending"]


def test_strictest_action_takes_precedence_and_all_review_rules_apply(app, admin_api, finance_reviewers):
    admin_api.create_rule("pay", "review", group="finance")
    admin_api.create_rule("pay", "allow")
    admin_api.create_rule("pay", "review", group="legal")
    run = app.submit_run(build_payment_turn(), "Done.")
    for person in (*finance_reviewers, app.create_person("legal1", "reviewer", groups=["legal"])):
        assert run.list_side_effects() == []
        app.submit_decision(run.get_pending_call(), reviewer=person)
    assert len(run.list_side_effects()) == 1


def test_deny_and_review_rules_apply_to_read_only_calls(app, admin_api):
    admin_api.create_rule("lookup", "deny", "input.seed == 1")
    admin_api.create_rule("lookup", "review", "input.seed == 2")
    run = app.submit_run(*(build_tool_turn("lookup", seed=seed) for seed in range(3)), "Done.")
    assert run.list_call_statuses() == ["succeeded", "denied", "pending"]
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses()[-1] == "succeeded"


@pytest.mark.parametrize(
    ("action", "fields", "expected_status", "expected_approval_counts"),
    [("deny", {}, "denied", []), ("review", {"approvals": 2}, "pending", [2]), ("allow", {}, "pending", [1])],
)
def test_condition_error_fails_closed_and_is_shown_on_rule_and_call(
    app, admin_api, admin, action, fields, expected_status, expected_approval_counts
):
    rule = admin_api.create_rule("pay", action, "preview.rows > 1", **fields)
    [call] = app.submit_run(build_payment_turn(), "Done.").list_calls()
    assert (call.status, [requirement["approvals"] for requirement in call.demands]) == (
        expected_status,
        expected_approval_counts,
    )
    assert call.rules[0]["error"] == admin_api("get", f"rules/{rule['id']}")["last_error"] == "The call has no “rows”."
    assert "The call has no “rows”." in app.create_page_client(admin).get(f"/rules/{rule['id']}").text
    assert (
        "The call has no “rows”."
        in app.create_page_client(app.create_person("auditor1", "auditor")).get(f"/queue/{call.id}").text
    )


def test_new_deny_rule_denies_pending_call(app, admin_api):
    run = app.submit_run(build_payment_turn(), "Done.")
    admin_api.create_rule("pay", "deny")
    apply_new_rules()
    app.drive_queued_runs()
    assert (run.list_call_statuses(), run.status) == (["denied"], "completed")


def test_rules_are_reevaluated_on_decision(app, admin_api):
    run = app.submit_run(build_payment_turn(), "Done.")
    admin_api.create_rule("pay", "deny")
    with pytest.raises(ConflictError, match="denied by the rule"):
        app.submit_decision(run.get_pending_call())
    assert (run.list_call_statuses(), run.list_side_effects()) == (["denied"], [])


@pytest.mark.parametrize(
    ("action", "fields", "expected_status"), [("deny", {}, "denied"), ("review", {"approvals": 2}, "pending")]
)
def test_rules_are_reevaluated_before_execution(app, admin_api, action, fields, expected_status):
    run = app.submit_run(build_payment_turn(), "Done.")
    app.submit_decision(run.get_pending_call(), drive=False)
    admin_api.create_rule("pay", action, **fields)
    app.drive_queued_runs()
    assert (run.list_call_statuses(), run.list_side_effects()) == ([expected_status], [])


def test_auto_approved_call_returns_to_review_if_rule_is_deleted_before_execution(app, admin_api):
    rule = admin_api.create_rule("pay", "allow", "input.amount == 2")
    run = app.submit_run(merge_turns(build_payment_turn(1), build_payment_turn(2)), "Done.")
    assert run.list_call_statuses() == ["pending", "approved"]
    admin_api("delete", f"rules/{rule['id']}", expected_status=204)
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == ["succeeded", "pending"]


def test_rule_change_never_lowers_requirements_of_pending_call(app, admin_api):
    run = app.submit_run(build_payment_turn(), "Done.")

    def recompute_approval_counts():
        apply_new_rules()
        app.drive_queued_runs()
        return [requirement["approvals"] for requirement in run.get_pending_call().demands]

    admin_api.create_rule("pay", "allow")
    assert recompute_approval_counts() == [1]
    rule_path = f"rules/{admin_api.create_rule('pay', 'review', approvals=2)['id']}"
    assert recompute_approval_counts() == [1, 2]
    admin_api("patch", rule_path, {"approvals": 3})
    assert recompute_approval_counts() == [1, 3]
    admin_api("patch", rule_path, {"approvals": 1})
    assert recompute_approval_counts() == [1, 3]
    admin_api("delete", rule_path, expected_status=204)
    assert app.submit_decision(run.get_pending_call()).status == "pending"


def test_call_records_version_of_each_matched_rule(app, admin_api):
    rule = admin_api.create_rule("pay", "allow")
    first_run = app.submit_run(build_payment_turn(), "Done.")
    admin_api("patch", f"rules/{rule['id']}", {"max_per_run": 5})
    for rule_version, run in enumerate([first_run, app.submit_run(build_payment_turn(), "Done.")], 1):
        expected_matches = [{"id": rule["id"], "version": rule_version, "name": "allow", "action": "allow"}]
        assert run.list_calls()[0].rules == run.list_events("call.allowed")[0].data["rules"] == expected_matches


def test_rules_are_evaluated_on_edited_arguments(app, admin_api):
    admin_api.create_rule("pay", "review", "input.amount > 500", group="finance")
    admin_api.create_rule("pay", "deny", "input.amount > 9000")
    run = app.submit_run(build_payment_turn(100), "Done.")
    edited_call = app.submit_decision(run.get_pending_call(), edit={"amount": 600})
    assert (edited_call.status, edited_call.approvals, edited_call.demands[0]["group"]) == ("pending", [], "finance")
    other_run = app.submit_run(build_payment_turn(100), "Done.")
    assert app.submit_decision(other_run.get_pending_call(), edit={"amount": 9001}).status == "denied"
    assert run.list_side_effects() == other_run.list_side_effects() == []


def test_edit_discards_earlier_approvals_and_counts_as_editor_approval(app, admin_api, finance_reviewers):
    admin_api.create_rule("pay", "review", group="finance", approvals=2)
    run = app.submit_run(build_payment_turn(100), "Done.")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    edited_call = app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[1], edit={"amount": 200})
    assert (edited_call.status, [approval["name"] for approval in edited_call.approvals]) == ("pending", ["finance2"])
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    assert [effect["amount"] for effect in run.list_side_effects()] == [200]


def test_allow_rule_never_auto_approves_edited_call(app, admin_api):
    admin_api.create_rule("transfer_funds", "allow", "input.amount <= 50")
    run = app.submit_run(build_payment_turn(100, "transfer_funds"), "Done.")
    edited_call = app.submit_decision(run.get_pending_call(), edit={"amount": 10})
    apply_new_rules()
    app.drive_queued_runs()
    # The edit does not count as an approval, because the editor has not seen the new preview.
    assert (edited_call.approvals, run.list_call_statuses(), run.list_side_effects()) == ([], ["pending"], [])
    app.submit_decision(run.get_pending_call())
    assert [effect["amount"] for effect in run.list_side_effects()] == [10]
