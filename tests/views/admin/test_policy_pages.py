"""Tests of the rule, agent and tool pages."""

import pytest
from playwright.sync_api import expect

from approvals.actions.config.rules import build_rule
from approvals.models import Agent, Rule
from approvals.views.admin.rule_examples import RULE_EXAMPLES
from tests.api.test_rules import list_admin_events
from tests.gate.test_rule_enforcement import build_refund_turn
from tests.support.browser import assert_no_horizontal_overflow, assert_page_accessible

pytestmark = pytest.mark.once


def test_example_rules_are_backtested_and_saved_in_browser_and_enforced(app, finance_reviewers, page_factory):
    for amount, verdict in [(10, "approve"), (20, "reject"), (70, "reject")]:
        app.submit_decision(
            app.submit_run(build_refund_turn(amount), "Done.").get_pending_call(), verdict, comment=f"Checked {amount}."
        )
    page = page_factory(app.create_person("admin1", "admin", "reviewer"), "/rules/new")
    page.get_by_label("Tool", exact=True).fill("refund")
    page.get_by_label("Condition").fill("input.amuont <= 50")
    page.get_by_role("radio", name="Allow").check()
    expect(page.locator("#backtest")).to_contain_text("Did you mean amount?")
    expect(page.locator("#variables")).to_contain_text("input.order")
    page.get_by_label("Condition").fill("input.amount <= 50")
    expect(page.locator("#backtest")).to_contain_text("would have allowed 2 past calls, of which people rejected 1")
    expect(page.locator("#backtest li")).to_contain_text(["Checked 20."])
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    page.get_by_label("Name", exact=True).fill("Small refunds")
    page.get_by_role("button", name="Save rule").click()
    for example_label in ("above 500", "above 9,000"):
        page.locator(".examples a", has_text=example_label).click()
        page.get_by_role("button", name="Save rule").click()
        expect(page.get_by_text(f"Saved the rule “Refunds {example_label}")).to_be_visible()
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)

    small_run, large_run, denied_run = (
        app.submit_run(build_refund_turn(amount), "Done.") for amount in (50, 501, 9001)
    )
    for person in finance_reviewers:
        assert large_run.list_side_effects() == []
        app.submit_decision(large_run.get_pending_call(), reviewer=person)
    assert [run.list_call_statuses() for run in (small_run, large_run, denied_run)] == [
        ["succeeded"],
        ["succeeded"],
        ["denied"],
    ]


def test_agent_created_in_browser_is_listed_on_tools_page(admin, page_factory, monkeypatch, tmp_path):
    monkeypatch.setenv("SAYSO_FOLDER_REPORTS", str(tmp_path))
    page = page_factory(admin, "/agents/new")
    expect(page.get_by_text("These run at Anthropic, outside the gate.")).to_be_visible()
    page.get_by_label("Name", exact=True).fill("support")
    for label in ("send_email", "reports", "Web search"):
        page.get_by_role("checkbox", name=label).check()
    page.get_by_label("More tools").fill("crm__get_*, pay")
    page.get_by_label("Hosts").fill("crm.example.com:8443 private\nnot a host")
    page.get_by_role("button", name="Save agent").click()
    expect(page.get_by_text("Host 2:")).to_be_visible()
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    page.get_by_label("Hosts").fill("crm.example.com:8443 private")
    page.get_by_role("button", name="Save agent").click()
    expect(page.locator("li", has_text="support")).to_contain_text("Outside the gate")
    agent = Agent.objects.get(name="support")
    assert set(agent.tools) == {"get_current_time", "ask_person", "send_email", "crm__get_*", "pay"}
    assert (agent.folders, agent.hosts, agent.web_search) == (["reports"], ["crm.example.com:8443 private"], True)

    page.goto("/tools")
    expect(page.locator(".tool-group", has_text="send_email")).to_contain_text("does not work")
    expect(page.locator(".tool-group", has_text="write_file").locator(".connection")).to_contain_text("works")
    expect(page.get_by_role("button", name="Check the connection of get_weather")).to_be_visible()
    page.locator("summary", has_text="send_email").click()
    expect(page.get_by_role("link", name="support")).to_be_visible()
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)


def build_post_data(form):
    """Return the data that a browser submits for `form` when no field is modified."""
    return {field.name: field.value() for field in form if field.value() not in (None, False)}


def test_saving_unmodified_form_records_no_change(app, admin, admin_api):
    page_client, rule = (
        app.create_page_client(admin),
        admin_api.create_rule("pay", "review", group="finance", expires_after=5400),
    )
    paths = [f"/agents/{agent.pk}" for agent in Agent.objects.all()] + [
        f"/rules/{row.pk}" for row in Rule.objects.all()
    ]
    for path in paths:
        assert page_client.post(path, build_post_data(page_client.get(path).context["form"])).status_code == 302, path
    assert [event.data["rule"] for event in list_admin_events("rule.") + list_admin_events("agent.")] == [rule["id"]]


def test_stale_form_does_not_overwrite_concurrent_update(app, admin, admin_api):
    page_client, rule = app.create_page_client(admin), admin_api.create_rule("pay", "deny")
    for page_url, api_path, patch_body in [
        (f"/agents/{admin_api.create_agent('a', 'pay')['id']}", "agents/a", {"tools": []}),
        (f"/rules/{rule['id']}", f"rules/{rule['id']}", {"tool": "*"}),
    ]:
        stale_data = build_post_data(page_client.get(page_url).context["form"])
        updated_object = admin_api("patch", api_path, patch_body)
        assert "Somebody else has changed" in page_client.post(page_url, stale_data).text
        assert admin_api("get", api_path) == updated_object


def test_rule_pages_warn_of_unsatisfiable_requirement(app, admin, admin_api):
    rule_url = f"/rules/{admin_api.create_rule('pay', 'review', group='<legal>', approvals=4)['id']}"
    for person in (admin, app.reviewer):
        for page_url in ("/rules", rule_url):
            assert (
                "it needs 4 reviewers from &lt;legal&gt;, and there is none"
                in app.create_page_client(person).get(page_url).text
            )


def test_all_rule_examples_are_valid(db):
    assert [build_rule(example).name for example in RULE_EXAMPLES] == [example["name"] for example in RULE_EXAMPLES]


def test_auditor_has_read_only_access_and_submitter_has_none(app, admin, admin_api):
    rule_url, agent_url = (
        f"/rules/{admin_api.create_rule('pay', 'deny')['id']}",
        f"/agents/{admin_api.create_agent('a')['id']}",
    )
    auditor_client, submitter_client = (
        app.create_page_client(app.create_person("auditor1", "auditor")),
        app.create_page_client(app.submitter),
    )
    for path in (
        "/rules",
        rule_url,
        "/agents",
        agent_url,
        "/tools",
        "/tools/servers",
        "/tools/read_file/connection",
        "/pause",
    ):
        assert (auditor_client.get(path).status_code, submitter_client.get(path).status_code) == (200, 403), path
    for path in (rule_url, agent_url):
        post_data = build_post_data(app.create_page_client(admin).get(path).context["form"])
        assert [auditor_client.post(path + suffix, post_data).status_code for suffix in ("", "/delete")] == [403, 403]
        assert app.create_page_client(admin).post(f"{path}/delete").status_code == 302
        assert auditor_client.get(path).status_code == 404
