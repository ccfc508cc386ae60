"""Tests that group names compare without case."""

import pytest

from approvals.actions.accounts.sso import sync_person_from_claims
from approvals.models import Agent
from approvals.rules.cel.values import GroupName
from approvals.rules.expressions import ConditionEvaluator
from tests.support.account_fixtures import create_channel, deliver_notifications
from tests.views.review.test_queue import build_payment_turn, extract_page_text

pytestmark = pytest.mark.once


def test_rule_is_met_by_group_in_another_case(app, admin_api, finance_reviewers):
    assert admin_api.create_rule("pay", "review", group="Finance")["warnings"] == []
    run = app.submit_run(build_payment_turn(), "Done.")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    assert run.status == "completed"


def test_deny_rule_and_its_backtest_match_submitter_group_in_another_case(app, admin_api):
    app.update_policy_row(app.submitter, groups=["contractors"])
    rule = admin_api.create_rule("pay", "deny", condition := '"Contractors" in submitter.groups')
    assert app.submit_run(build_payment_turn(), "Done.").list_call_statuses() == ["denied"]
    rule_fields = {"name": rule["name"], "tool": "pay", "action": "deny", "when": condition}
    assert admin_api("post", "rules/trial", rule_fields)["matched"] == 1


@pytest.mark.parametrize(
    ("condition", "expected_result"),
    [
        ("\"CONTRACTORS\" in submitter.groups && 'Contractors' in submitter.groups", True),
        ('"Contractor" in submitter.groups', False),
        ('// it\'s a comment\n"ÉQUIPE" in submitter.groups', True),
        (r'"\u00c9quipe" in submitter.groups', True),
        (r'"Corp\\Hr" in submitter.groups && r"CORP\HR" in submitter.groups', True),
        ('submitter.groups.exists(g, g in ["Temps", "Contractors"])', True),
        ('submitter.groups.all(g, g != "Contractors")', False),
        ('submitter.groups.exists(g, g.startsWith("Contr"))', True),
        (r'submitter.groups.exists(g, g.contains("P\\H"))', True),
        ("input.team in submitter.groups", True),
        ('submitter.groups.exists(g, g in {"Contractors": 5} && {"Contractors": 5}[g] == 5)', True),
        ('submitter.groups.exists(g, g.matches("^contr") && size(g + "!") == 12 && type(g) == string)', True),
        ("submitter.groups.exists(g, g == input.team)", True),
        ('"Contractors" in submitter.groups && size(submitter.groups) == 3 && input.team != ""', True),
        ('"Contractors" in submitter.groups && input.team == "Contractors"', False),
    ],
)
def test_condition_compares_only_groups_without_case(condition, expected_result):
    submitter = {
        "name": "submitter1",
        "groups": list(map(GroupName, ["contractors", "corp\\hr", "équipe"])),
        "roles": [],
    }
    evaluate_condition = ConditionEvaluator({"input": {"team": "conTRACTors"}, "submitter": submitter})
    assert evaluate_condition(condition) == (expected_result, "")


def test_agent_is_usable_by_group_in_another_case(app):
    person = app.create_person("support1", "submitter", groups=["support", "SUPPORT"])
    assert person.groups == ["support"]
    assert [Agent(groups=[name]).is_usable_by(person) for name in ("Support", "sales")] == [True, False]


def test_channel_receives_calls_of_group_in_another_case(app, http_receiver):
    app.create_rule("pay", "review", group="Finance")
    create_channel(f"json://{http_receiver.host}/finance", every_call=False, group="finance")
    app.submit_run(build_payment_turn())
    deliver_notifications()
    assert [request.path for request in http_receiver.requests] == ["/finance"]


def test_single_sign_on_grants_role_to_group_in_another_case(app, settings):
    settings.SAYSO_OIDC_ROLES = {"reviewer": ["Finance"]}
    claims = {"iss": "https://id.example.com", "sub": "1", "preferred_username": "sso1", "groups": ["FINANCE"]}
    assert sync_person_from_claims(claims).roles == ["reviewer"]


def test_admin_pages_list_each_group_once(app, admin, finance_reviewers):
    app.update_policy_row(finance_reviewers[1], groups=["Finance"])
    rule, client = app.create_rule("pay", "review", group="FINANCE"), app.create_page_client(admin)
    rule_page = client.get("/rules/new")
    assert '<datalist id="groups"><option value="Finance"></datalist>' in rule_page.text
    assert "Existing groups: Finance." in extract_page_text(rule_page)
    [(*name_and_counts, rules)] = client.get("/people/").context["groups"]
    assert name_and_counts == ["Finance", 2, 2] and rule in rules
    assert 'value="finance" id="id_groups_0" checked' in client.get(f"/people/{finance_reviewers[0].pk}/").text
