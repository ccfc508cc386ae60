"""Tests of the rules API: changes, validation, warnings and permissions."""

import pytest

from approvals.models import SITE_CHAIN, Event, Rule
from tests.support.policy_fixtures import JsonApiClient


def list_admin_events(kind_prefix):
    return list(Event.objects.filter(run_id=SITE_CHAIN, kind__startswith=kind_prefix, actor="admin1").order_by("seq"))


def test_rule_crud_operations_record_audit_events(admin_api):
    rule = admin_api.create_rule("pay", "review", "input.amount > 500", group="finance", approvals=2, expires_after=60)
    rule_path = f"rules/{rule['id']}"
    assert admin_api("get", rule_path) == rule
    assert rule["id"] in [listed_rule["id"] for listed_rule in admin_api("get", "rules")["items"]]

    Rule.objects.update(applied=True, last_error="old")
    new_rule = admin_api("patch", rule_path, {"approvals": 3})
    assert (new_rule["version"], new_rule["approvals"], new_rule["group"], new_rule["last_error"]) == (
        2,
        3,
        "finance",
        "",
    )
    assert not Rule.objects.get(id=rule["id"]).applied
    assert admin_api("patch", rule_path, {"approvals": 3})["version"] == 2

    admin_api("delete", rule_path, expected_status=204)
    admin_api("get", rule_path, expected_status=404)
    created_event, changed_event, deleted_event = list_admin_events("rule.")
    assert (created_event.kind, created_event.data["after"]["when"]) == ("rule.created", "input.amount > 500")
    assert (changed_event.data["before"], changed_event.data["after"]) == ({"approvals": 2}, {"approvals": 3})
    assert (deleted_event.kind, deleted_event.data["before"]["approvals"], deleted_event.data["version"]) == (
        "rule.deleted",
        3,
        2,
    )


def test_update_with_stale_version_returns_409(admin_api):
    rule_path = f"rules/{admin_api.create_rule('pay', 'deny')['id']}"
    admin_api("patch", rule_path, {"when": "input.amount > 1", "version": 1})
    admin_api("patch", rule_path, {"when": "input.amount > 2", "version": 1}, expected_status=409)
    assert admin_api("get", rule_path)["when"] == "input.amount > 1"


def test_changing_action_clears_fields_of_previous_action(admin_api):
    rule = admin_api.create_rule("pay", "review", group="finance")
    assert admin_api("patch", f"rules/{rule['id']}", {"action": "deny"})["group"] == ""


def test_validation_error_names_invalid_rule_field(admin_api):
    for rule_fields, expected_field in [
        ({"name": " "}, "name"),
        ({"name": "a\0b"}, "name"),
        ({"tool": "pay, refund"}, "tool"),
        ({"action": "block"}, "action"),
        ({"agent": "nobody"}, "agent"),
        ({"when": "input.amount >"}, "when"),
        ({"when": "input.amuont > 5"}, "when"),
        ({"when": "true && " * 300 + "true"}, "when"),
        ({"approvals": 0}, "approvals"),
        ({"expires_after": 0}, "expires_after"),
        ({"expires_after": 10**30}, "expires_after"),
        ({"aprovals": 2}, "aprovals"),
        ({"action": "allow", "approvals": 2}, "approvals"),
        ({"action": "allow", "max_per_run": 10**30}, "max_per_run"),
        ({"action": "allow", "daily_limit": 100}, "daily_sum_of"),
        ({"action": "allow", "daily_sum_of": "amount"}, "daily_limit"),
        ({"action": "allow", "daily_sum_of": "total", "daily_limit": 100}, "daily_sum_of"),
    ]:
        assert list(
            admin_api.get_validation_problems("rules", **{"name": "r", "tool": "pay", "action": "review"} | rule_fields)
        ) == [expected_field]
    assert not Rule.objects.filter(agent=None).exists()


def test_unmatched_tool_pattern_is_saved_with_warning(admin_api):
    assert admin_api.create_rule("crm__*", "deny", "input.anything > 1")["warnings"] == ["No tool matches crm__* yet."]


def test_condition_with_predicted_evaluation_error_is_saved_with_warning(admin_api):
    assert "mixes types" in admin_api.create_rule("refund", "deny", "input.amount * 2 > 100")["warnings"][0]
    assert (
        "Calls of pay_with_failure, pay_with_key will be denied"
        in admin_api.create_rule("pay*", "deny", "input.amount > 9")["warnings"][0]
    )
    assert admin_api.create_rule("pay*", "deny", "has(input.amount) && input.amount > 9")["warnings"] == []


def test_unsatisfiable_approval_requirement_is_saved_with_warning(app, admin_api):
    rule_path = (
        f"rules/{admin_api.create_rule('pay', 'review', group='finance', approvals=2, exclude_submitter=True)['id']}"
    )
    assert "needs 2 reviewers from finance, and there is none" in admin_api("get", rule_path)["warnings"][0]
    app.create_person("finance1", "reviewer", groups=["finance"])
    app.create_person("finance2", "reviewer", "submitter", groups=["finance"])
    assert "in a run of finance2" in admin_api("get", rule_path)["warnings"][0]
    app.create_person("finance3", "reviewer", groups=["finance"])
    assert admin_api("get", rule_path)["warnings"] == []


@pytest.mark.parametrize(("role", "expected_read_status"), [("submitter", 403), ("reviewer", 200), ("auditor", 200)])
def test_changing_rules_requires_admin_role(app, admin_api, role, expected_read_status):
    rule_path, non_admin_api = (
        f"rules/{admin_api.create_rule('pay', 'deny')['id']}",
        JsonApiClient(app.create_api_client(app.create_person("other1", role))),
    )
    non_admin_api("get", "rules", expected_status=expected_read_status)
    non_admin_api("get", rule_path, expected_status=expected_read_status)
    non_admin_api("post", "rules", {"name": "r", "tool": "pay", "action": "allow"}, expected_status=403)
    non_admin_api("patch", rule_path, {"action": "allow"}, expected_status=403)
    non_admin_api("delete", rule_path, expected_status=403)
