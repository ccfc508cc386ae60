"""Tests of rule backtests on past calls."""

import pytest

from approvals.actions.config import backtest
from approvals.models import Event, Rule
from tests.gate.test_rule_enforcement import build_refund_turn
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.support.policy_fixtures import JsonApiClient

ALLOW_RULE = {"name": "Small", "tool": "refund", "action": "allow", "when": "input.amount <= 50"}


@pytest.fixture
def past_calls(app):
    """Refund calls for 10, 20, 30, 40 and 600 (20 and 600 are rejected), and one call with invalid arguments."""
    run = app.submit_run(
        merge_turns(*map(build_refund_turn, (10, 20, 30, 40, 600))), build_tool_turn("refund", amount=1), "Done."
    )
    for call in run.list_calls():
        app.submit_decision(call, "reject" if call.input["amount"] in ("20", "600") else "approve", comment="Checked.")
    return run.list_calls()


@pytest.fixture
def reviewing_admin_api(app):
    return JsonApiClient(app.create_api_client(app.create_person("admin2", "admin", "reviewer")))


def test_backtest_counts_matches_and_lists_disputed_calls(past_calls, reviewing_admin_api, admin_api):
    initial_row_counts = Event.objects.count(), Rule.objects.count()
    backtest_result = reviewing_admin_api("post", "rules/trial", ALLOW_RULE)
    assert backtest_result["summary"] == "This rule would have allowed 4 past calls, of which people rejected 1."
    assert [(call["id"], call["input"]) for call in backtest_result["disputed_calls"]] == [
        (str(past_calls[1].id), past_calls[1].input)
    ]
    assert (backtest_result["examined"], Event.objects.count(), Rule.objects.count()) == (5, *initial_row_counts)
    # `input` is omitted, because the admin role alone does not permit reading calls.
    assert admin_api("post", "rules/trial", ALLOW_RULE)["disputed_calls"][0]["input"] is None


def test_backtest_applies_limits_stricter_rules_patterns_agents_and_errors(past_calls, admin_api, monkeypatch):
    def get_backtest_counts(path="rules/trial", **overrides):
        backtest_result = admin_api("post", path, ALLOW_RULE | overrides)
        return [
            backtest_result[field_name] for field_name in ("examined", "matched", "held_back", "disputed", "errors")
        ]

    assert get_backtest_counts(max_per_run=1) == [5, 1, 3, 0, 0]
    assert get_backtest_counts(daily_sum_of="amount", daily_limit=60) == [5, 3, 1, 1, 0]
    assert get_backtest_counts(tool="r*d") == [5, 4, 0, 1, 0]
    assert get_backtest_counts(tool="fund*") == get_backtest_counts(agent="demo") == [0] * 5
    assert get_backtest_counts(when="preview.rows < 5") == [5, 0, 0, 0, 5]
    assert get_backtest_counts(action="deny") == [5, 4, 0, 3, 0]
    assert get_backtest_counts(action="review") == [5, 4, 0, 0, 0]
    deny_rule = admin_api.create_rule("refund", "deny", "input.amount == 20")
    assert get_backtest_counts() == [5, 3, 1, 0, 0]
    assert get_backtest_counts(f"rules/{deny_rule['id']}/trial") == [5, 4, 0, 1, 0]
    monkeypatch.setattr(backtest, "MAX_SCANNED_CALLS", 3)
    assert get_backtest_counts() == get_backtest_counts(tool="ref*") == [2, 1, 0, 0, 0]


def test_backtest_evaluates_edited_call_with_proposed_arguments(app, reviewing_admin_api):
    app.submit_decision(app.submit_run(build_refund_turn(50), "Done.").get_pending_call(), edit={"amount": 60})
    assert reviewing_admin_api("post", "rules/trial", ALLOW_RULE)["summary"].endswith(
        "1 past call, of which people rejected or edited 1."
    )


def test_backtest_requires_admin_role_and_validates_rule(app, admin_api):
    JsonApiClient(app.create_api_client(app.reviewer))("post", "rules/trial", ALLOW_RULE, expected_status=403)
    assert list(admin_api.get_validation_problems("rules/trial", **ALLOW_RULE | {"when": "input.sum < 1"})) == ["when"]
