"""Tests that a denied call exposes no data from its preview or from its preview's error."""

from types import SimpleNamespace

import pytest

from approvals.gate.errors import InvalidInputError
from approvals.gate.rule_enforcement import WITHHELD_PREVIEW_ERROR
from approvals.models import Rule
from approvals.worker.sweep import apply_new_rules
from tests.support.audit_helpers import NO_FINDINGS, collect_findings
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.support.search_helpers import list_matching_ids
from tools import Tool, ToolError, previews, registry

SECRET = "salary98765"
PREVIEW_CONDITIONS = ['preview.table == "staff"', 'has(preview.table) && preview.table == "staff"']


@pytest.fixture
def database(monkeypatch):
    """The state behind the tool `update_table`, whose preview or preview error quotes SECRET for `secret_table`."""
    state = SimpleNamespace(previewed_tables=[], secret_table="staff", is_failing=False)

    def update_table(table: str, is_invalid: bool = False) -> str:
        """Update a table."""
        return "Updated."

    def preview_update(table: str, is_invalid: bool):
        state.previewed_tables.append(table)
        is_secret = table == state.secret_table
        value = SECRET if is_secret else "public"
        if is_invalid or state.is_failing:
            raise ToolError(f"invalid integer: {value}")
        return previews.fields({"Value": value}) + previews.facts(table="staff" if is_secret else table, value=value)

    monkeypatch.setitem(registry.get_user_tools(), "update_table", Tool(update_table, preview=preview_update))
    return state


def build_update_turn(table="staff", **arguments):
    return build_tool_turn("update_table", table=table, **arguments)


def assert_secret_not_shown(app, run):
    api_client, page_client = app.create_api_client(app.submitter), app.create_page_client(app.submitter)
    responses = [api_client.get(f"/api/calls?run={run.id}"), api_client.get(f"/api/runs/{run.id}/events")]
    responses += [page_client.get(f"/runs/{run.id}"), page_client.get(f"/runs/{run.id}/timeline")]
    for response in responses:
        assert response.status_code == 200 and SECRET not in response.text
    assert list_matching_ids(api_client, "calls", q=SECRET) == []
    assert SECRET not in str(run.list_tool_results())
    assert collect_findings() == NO_FINDINGS


def assert_secret_not_stored(app, run):
    assert SECRET not in str([vars(row) for row in (*run.list_events(), *run.list_calls())])
    assert_secret_not_shown(app, run)


@pytest.mark.parametrize(
    "condition",
    ["", 'input.table == "staff"', 'input.table != "preview"', 'input.table == "staff" || preview.rows > 1', "input.x"],
)
def test_rule_that_needs_no_preview_denies_before_preview_runs(app, database, condition):
    app.create_rule("update_table", "deny", condition)
    run = app.submit_run(build_update_turn(), build_update_turn(is_invalid=True), "Done.")
    assert (run.list_call_statuses(), database.previewed_tables) == (["denied", "denied"], [])


@pytest.mark.parametrize("condition", [*PREVIEW_CONDITIONS, '{"a": true}[preview.value]'])
def test_call_denied_by_its_preview_stores_no_preview(app, database, condition):
    app.create_rule("update_table", "deny", condition)
    run = app.submit_run(build_update_turn(), "Done.")
    assert run.list_call_statuses() == ["denied"]
    assert_secret_not_stored(app, run)


@pytest.mark.parametrize(
    ("condition", "expected_status"), [(PREVIEW_CONDITIONS[0], "denied"), (PREVIEW_CONDITIONS[1], "failed")]
)
def test_preview_error_is_withheld_if_deny_rule_depends_on_preview(app, database, condition, expected_status):
    app.create_rule("update_table", "deny", condition)
    run = app.submit_run(build_update_turn(is_invalid=True), "Done.")
    assert (run.list_call_statuses(), Rule.objects.get(tool="update_table").last_error) == ([expected_status], "")
    assert WITHHELD_PREVIEW_ERROR in run.list_tool_results()[0]["text"]
    assert_secret_not_stored(app, run)


def test_provisional_preview_error_is_withheld(app, database):
    app.create_rule("update_table", "deny", PREVIEW_CONDITIONS[1])
    database.is_failing = True
    run = app.submit_run(merge_turns(build_tool_turn("pay", tag="$tag"), build_update_turn()), "Done.")
    assert run.list_call_statuses() == ["pending", "pending"]
    database.is_failing = False
    app.submit_decision(run.list_calls()[0])
    assert run.list_call_statuses() == ["succeeded", "denied"]
    assert_secret_not_stored(app, run)


def test_preview_error_is_shown_if_no_deny_rule_can_match(app, database):
    app.create_rule("update_table", "deny", 'preview.table == "staff" && input.table == "staff"')
    run = app.submit_run(build_update_turn("orders", is_invalid=True), "Done.")
    assert (run.list_call_statuses(), run.list_calls()[0].result) == (["failed"], "invalid integer: public")


@pytest.mark.parametrize("condition", ['input.table == "staff"', *PREVIEW_CONDITIONS])
def test_edit_into_denied_call_stores_no_preview(app, database, condition):
    app.create_rule("update_table", "deny", condition)
    run = app.submit_run(build_update_turn("orders"), "Done.")
    assert app.submit_decision(run.get_pending_call(), edit={"table": "staff"}).status == "denied"
    assert ("staff" in database.previewed_tables) == ("preview" in condition)
    assert_secret_not_stored(app, run)


@pytest.mark.parametrize("condition", PREVIEW_CONDITIONS)
def test_edit_with_withheld_preview_error_is_refused(app, database, condition):
    app.create_rule("update_table", "deny", condition)
    run = app.submit_run(build_update_turn("orders"), "Done.")
    with pytest.raises(InvalidInputError) as error_info:
        app.submit_decision(run.get_pending_call(), edit={"table": "staff", "is_invalid": True})
    assert (str(error_info.value), run.get_pending_call().input["table"]) == (WITHHELD_PREVIEW_ERROR, "orders")


@pytest.mark.parametrize("is_failing", [False, True])
def test_call_denied_by_recomputed_preview_stores_no_preview(app, database, is_failing):
    app.create_rule("update_table", "deny", PREVIEW_CONDITIONS[0])
    run = app.submit_run(build_update_turn("orders"), "Done.")
    database.secret_table, database.is_failing = "orders", is_failing
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == ["denied"]
    assert_secret_not_stored(app, run)


@pytest.mark.parametrize("is_approved", [False, True])
def test_call_denied_by_later_rule_stops_showing_its_preview(app, database, is_approved):
    run = app.submit_run(build_update_turn(), "Done.")
    call = run.get_pending_call()
    assert list_matching_ids(app.create_api_client(app.submitter), "calls", q=SECRET) == [str(call.id)]
    database.previewed_tables.clear()
    if is_approved:
        app.submit_decision(call, drive=False)
    app.create_rule("update_table", "deny")
    if not is_approved:
        apply_new_rules()
    app.drive_queued_runs()
    assert (run.list_call_statuses(), database.previewed_tables) == (["denied"], [])
    assert_secret_not_shown(app, run)


def test_backtest_of_preview_condition_skips_denied_calls(app, admin_api, database):
    app.create_rule("update_table", "deny", 'input.table == "staff"')
    app.submit_run(build_update_turn(), build_update_turn("orders"))
    rule_fields = {"name": "Staff", "tool": "update_table", "action": "deny", "when": PREVIEW_CONDITIONS[0]}
    result = admin_api("post", "rules/trial", rule_fields)
    assert (result["examined"], result["errors"]) == (1, 0)
