"""Tests of the agents API and of the enforcement of an agent's grants."""

import sqlite3
from contextlib import closing

import pytest

from approvals.gate.errors import NotAllowedError
from approvals.models import Agent, Rule
from tests.api.test_rules import list_admin_events
from tests.support.mock_api import build_tool_turn
from tests.support.policy_fixtures import JsonApiClient

PAYMENT_TURN = build_tool_turn("pay", tag="$tag")


@pytest.fixture
def ledger_connection(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_SQL_LEDGER", f"sqlite:///{tmp_path}/ledger.db")
    with closing(sqlite3.connect(tmp_path / "ledger.db", isolation_level=None)) as connection:
        connection.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY, n); INSERT INTO t VALUES (1, 0), (2, 0)")
        yield connection


def test_agent_crud_operations_record_audit_events(admin_api, ledger_connection):
    agent = admin_api.create_agent("Support desk", "sql_*", "crm__*", databases=["LEDGER"], instructions="Be brief.")
    assert (agent["databases"], agent["model"], agent["max_turns"]) == (["ledger"], "claude-opus-5-6", 20)
    assert admin_api("get", "agents/Support desk") == agent
    assert agent in admin_api("get", "agents")["items"]
    assert admin_api("patch", "agents/Support desk", {"tools": ["sql_query"], "budget": 2.5})["budget"] == "2.50"
    admin_api.create_rule("sql_query", "review", agent="Support desk")

    admin_api("delete", "agents/Support desk", expected_status=204)
    admin_api("get", "agents/Support desk", expected_status=404)
    assert not Rule.objects.filter(tool="sql_query").exists()
    created_event, changed_event, deleted_event = list_admin_events("agent.")
    assert created_event.data["after"]["instructions"] == "Be brief."
    assert changed_event.data["before"] == {"budget": "10.00", "tools": ["sql_*", "crm__*"]}
    assert changed_event.data["after"] == {"budget": "2.50", "tools": ["sql_query"]}
    assert deleted_event.data["before"]["databases"] == ["ledger"]


def test_validation_error_names_invalid_agent_field(admin_api):
    for invalid_fields in [
        {"name": "Default"},
        {"name": "a/b"},
        {"tools": ["pay refund"]},
        {"tools": "pay"},
        {"databases": ["nowhere"]},
        {"folders": ["nowhere"]},
        {"hosts": ["api.example.com Authorization: Bearer $SAYSO_SECRET_UNSET"]},
        {"model": "scripted-demo"},
        {"model": "two words"},
        {"max_turns": 1001},
        {"effort": "great"},
        {"budget": 0},
        {"instructions": "a\ud800"},
        {"groups": ["a\0"]},
        {"tool": ["pay"]},
    ]:
        assert list(admin_api.get_validation_problems("agents", **{"name": "a", "tools": []} | invalid_fields)) == list(
            invalid_fields
        )
    assert not Agent.objects.filter(name="a").exists()


def test_validation_error_does_not_echo_secret(admin_api):
    fields_with_secrets = {
        "hosts": ["api.example.com Authorization: Bearer hunter2hunter2"],
        "databases": ["postgres://u:hunter2@h"],
    }
    problems = admin_api.get_validation_problems("agents", name="a", tools=[], **fields_with_secrets)
    assert problems.keys() == fields_with_secrets.keys()
    assert "hunter2" not in str(problems)


def test_grant_with_removed_setting_does_not_block_agent_update(admin_api, ledger_connection, monkeypatch):
    admin_api.create_agent("a", databases=["ledger"])
    monkeypatch.delenv("SAYSO_SQL_LEDGER")
    assert admin_api("patch", "agents/a", {"max_turns": 5, "databases": ["ledger"]})["max_turns"] == 5


def test_renaming_agent_and_deleting_default_agent_are_refused(admin_api):
    admin_api("patch", "agents/default", {"name": "other"}, expected_status=422)
    admin_api("delete", "agents/default", expected_status=409)


def test_submitter_can_read_and_use_only_agents_of_own_groups(app, admin_api):
    admin_api.create_agent("payroll", "pay", groups=["finance"], instructions="Confidential.")
    group_member = app.create_person("finance1", "submitter", groups=["finance"])
    nonmember_api, member_api = (
        JsonApiClient(app.create_api_client(app.submitter)),
        JsonApiClient(app.create_api_client(group_member)),
    )
    assert "payroll" not in [agent["name"] for agent in nonmember_api("get", "agents")["items"]]
    nonmember_api("get", "agents/payroll", expected_status=404)
    assert "instructions" not in member_api("get", "agents/payroll")
    with pytest.raises(NotAllowedError):
        app.submit_run("Done.", agent="payroll")
    assert app.submit_run("Done.", agent="payroll", submitter=group_member).status == "completed"
    member_api("post", "agents", {"name": "mine", "tools": ["*"]}, expected_status=403)
    member_api("patch", "agents/payroll", {"tools": ["*"]}, expected_status=403)
    member_api("delete", "agents/payroll", expected_status=403)


def test_call_of_ungranted_tool_fails_despite_allow_rule(app, admin_api):
    admin_api.create_agent("reader", "look*")
    admin_api.create_rule("pay", "allow")
    run = app.submit_run(PAYMENT_TURN, build_tool_turn("lookup"), "Done.", agent="reader")
    assert (run.list_call_statuses(), run.list_side_effects()) == (["failed", "succeeded"], [])
    assert [tool["name"] for tool in run.get_request_log()["last"]["tools"]] == ["lookup"]


def test_query_of_ungranted_database_fails(app, admin_api, ledger_connection):
    admin_api.create_agent("a", "sql_*")
    run = app.submit_run(build_tool_turn("sql_query", database="ledger", sql="SELECT * FROM t"), "Done.", agent="a")
    assert run.list_call_statuses() == ["failed"]


def test_revoking_tool_grant_fails_pending_call_on_approval(app, admin_api):
    admin_api.create_agent("a", "pay")
    run = app.submit_run(PAYMENT_TURN, "Done.", agent="a")
    admin_api("patch", "agents/a", {"tools": []})
    app.submit_decision(run.get_pending_call())
    assert (run.list_call_statuses(), run.list_side_effects()) == (["failed"], [])
    assert "no longer granted" in run.list_tool_results()[0]["text"]


def test_revoking_database_grant_fails_approved_call(app, admin_api, ledger_connection):
    admin_api.create_agent("a", "sql_*", databases=["ledger"])
    run = app.submit_run(
        build_tool_turn("sql_execute", database="ledger", sql="DELETE FROM t WHERE id = 1"), "Done.", agent="a"
    )
    app.submit_decision(run.get_pending_call(), drive=False)
    admin_api("patch", "agents/a", {"databases": []})
    app.drive_queued_runs()
    assert run.list_call_statuses() == ["failed"]
    assert ledger_connection.execute("SELECT count(*) FROM t").fetchone() == (2,)


def test_deleting_agent_fails_its_run_without_side_effects(app, admin_api):
    admin_api.create_agent("a", "pay")
    run = app.submit_run(PAYMENT_TURN, "Done.", agent="a")
    admin_api("delete", "agents/a", expected_status=204)
    app.submit_decision(run.get_pending_call())
    assert (run.status, run.list_side_effects()) == ("failed", [])


def test_rule_condition_can_use_previewed_row_count(app, admin_api, ledger_connection):
    admin_api.create_agent("a", "sql_*", databases=["ledger"])
    admin_api.create_rule("sql_execute", "allow", "preview.rows <= 1")
    one_row_turn, two_row_turn = (
        build_tool_turn("sql_execute", database="ledger", sql=f"UPDATE t SET n = n + 1 WHERE id <= {max_id}")
        for max_id in (1, 2)
    )
    assert app.submit_run(one_row_turn, two_row_turn, "Done.", agent="a").list_call_statuses() == [
        "succeeded",
        "pending",
    ]
