"""Tests that a deny or review rule holds for each spelling of a name that a built-in tool accepts."""

import pytest
from openpyxl import Workbook

from approvals.gate.rule_enforcement import WITHHELD_PREVIEW_ERROR
from approvals.models import Agent
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.tools.sql.shop_database import sqlite_database  # noqa: F401

pytestmark = pytest.mark.once


@pytest.mark.usefixtures("sqlite_database")
def test_rule_on_database_holds_in_any_case(app):
    app.update_policy_row(Agent.objects.get(name="default"), tools=["sql_*"], databases=["shop"])
    app.create_rule("sql_*", "deny", 'input.database == "shop"')
    turn = merge_turns(
        build_tool_turn("sql_schema", database="SHOP"),
        build_tool_turn("sql_query", database="Shop", sql="SELECT * FROM orders"),
        build_tool_turn("sql_execute", database="SHOP", sql="DELETE FROM lines"),
    )
    assert app.submit_run(turn, "Done.").list_call_statuses() == ["denied"] * 3


@pytest.fixture
def shared_file(app, tmp_path, monkeypatch):
    """A file that is both `company/hr/pay.txt` and `staff/pay.txt`."""
    (directory := tmp_path / "company/hr").mkdir(parents=True)
    (directory / "pay.txt").write_text("Ann\nBob\n")
    monkeypatch.setenv("SAYSO_FOLDER_COMPANY", str(directory.parent))
    monkeypatch.setenv("SAYSO_FOLDER_STAFF", str(directory))
    app.update_policy_row(Agent.objects.get(name="default"), folders=["company", "staff"])
    return directory / "pay.txt"


@pytest.mark.parametrize(
    ("condition", "expected_statuses"),
    [
        ('input.path.startsWith("company/hr/")', ["denied"] * 3),
        ('preview.path.startsWith("company/hr/")', ["denied"] * 3),
        ('preview.folder == "company"', ["denied"] * 3),
        ('input.path.startsWith("company/") && preview.removed > 1', ["pending", "pending", "denied"]),
        ('!input.path.startsWith("staff/")', ["pending"] * 3),
        ('preview.folder != "staff"', ["pending"] * 3),
    ],
)
def test_deny_rule_on_change_holds_through_overlapping_shared_folder(app, shared_file, condition, expected_statuses):
    turn = merge_turns(
        build_tool_turn("write_file", path="staff/new.txt", content="Eve\n"),
        build_tool_turn("edit_file", path="staff/pay.txt", old_text="Bob", new_text="Rob"),
        build_tool_turn("delete_file", path="staff/pay.txt"),
    )
    for tool_name, _ in turn["calls"]:
        app.create_rule(tool_name, "deny", condition)
    assert app.submit_run(turn, "Done.").list_call_statuses() == expected_statuses


def test_review_rule_on_change_holds_through_overlapping_shared_folder(app, shared_file, finance_reviewers):
    app.create_rule("delete_file", "allow")
    app.create_rule("delete_file", "review", 'input.path == "staff/pay.txt"', group="finance")
    run = app.submit_run(build_tool_turn("delete_file", path="company/hr/pay.txt"), "Done.")
    assert [requirement["group"] for requirement in run.get_pending_call().demands] == ["finance"]
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    assert (run.list_call_statuses(), shared_file.exists()) == (["succeeded"], False)


def test_preview_error_is_withheld_if_deny_rule_names_another_spelling(app, shared_file):
    app.create_rule("edit_file", "deny", 'input.path.startsWith("company/") && has(preview.removed)')
    run = app.submit_run(build_tool_turn("edit_file", path="staff/pay.txt", old_text="Eve", new_text="x"), "Done.")
    assert run.list_calls()[0].result == WITHHELD_PREVIEW_ERROR


@pytest.fixture
def workbook_path(shared_file):
    workbook = Workbook()
    workbook.active.title = "Pay"
    workbook.active.append(["salary", 55555])
    workbook.create_sheet("Cities").append(["Paris"])
    workbook.save(shared_file.with_name("book.xlsx"))
    return "staff/book.xlsx"


@pytest.mark.parametrize(("action", "exact_name_status"), [("deny", "denied"), ("review", "succeeded")])
def test_rule_on_sheet_holds_for_other_case_and_default_sheet(app, workbook_path, action, exact_name_status):
    app.create_rule("read_file", action, 'input.sheet == "Pay"')
    turns = [build_tool_turn("read_file", path=workbook_path, sheet=name) for name in (" pay", None, "cities", "Pay")]
    run = app.submit_run(merge_turns(*turns), "Done.")
    for call in run.list_calls("pending"):
        app.submit_decision(call)
    assert run.list_call_statuses() == ["failed", "failed", "succeeded", exact_name_status]
    assert all("sheet='Pay'" in call.result and "55555" not in call.result for call in run.list_calls("failed"))


def test_approved_read_of_default_sheet_succeeds_after_its_rule_is_relaxed(app, workbook_path, finance_reviewers):
    rule = app.create_rule("read_file", "review", 'input.path.endsWith(".xlsx")', group="finance")
    run = app.submit_run(build_tool_turn("read_file", path=workbook_path), "Done.")
    app.update_policy_row(rule, group="")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    assert "55555" in run.list_calls()[0].result
