"""Tests that the rules on `read_file` hold for every tool that would show or send a file."""

import hashlib
import os
from pathlib import Path
from unicodedata import normalize

import pytest
from openpyxl import Workbook

from approvals.actions.runs.user_messages import Attachment
from approvals.gate.errors import NotAllowedError, NotFoundError
from approvals.models import Agent
from approvals.worker.sweep import apply_new_rules
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.tools.mail.test_email import EMAIL_ARGUMENTS, mail_server_factory  # noqa: F401
from tools import ToolContext, registry, tool
from tools.builtin.files import read_file

pytestmark = pytest.mark.once

SECRET_CONTENT = "salary of Ann: 98765\nsalary of Bob: 43210\n"
SECRET_PATH = "company/hr/pay.txt"
HR_CONDITION = 'input.path.startsWith("company/hr/")'
WITHHELD_NOTE = "1 file was withheld by a rule on read_file, and not searched."
ARGUMENTS_BY_TOOL = {
    "write_file": {"path": SECRET_PATH, "content": "new\n"},
    "edit_file": {"path": SECRET_PATH, "old_text": "Bob", "new_text": "Rob"},
    "delete_file": {"path": SECRET_PATH},
    "send_email": EMAIL_ARGUMENTS | {"attachments": ["company/notes.txt", SECRET_PATH]},
}
for_each_gated_tool = pytest.mark.parametrize("tool_name", ARGUMENTS_BY_TOOL)


@pytest.fixture(autouse=True)
def secret_file(app, tmp_path, monkeypatch):
    """A file in the shared folder `company`, and in `staff`, which is a symbolic link to `company/hr`."""
    (tmp_path / "company/hr").mkdir(parents=True)
    (tmp_path / "staff").symlink_to(tmp_path / "company/hr")
    (tmp_path / "company/notes.txt").write_text("salary day is Friday\n")
    (tmp_path / SECRET_PATH).write_text(SECRET_CONTENT)
    for name in ("company", "staff"):
        monkeypatch.setenv(f"SAYSO_FOLDER_{name.upper()}", str(tmp_path / name))
    app.update_policy_row(Agent.objects.get(name="default"), tools=["*"], folders=["company", "staff"])
    return tmp_path / SECRET_PATH


@pytest.fixture
def inbox(request):
    return request.getfixturevalue("mail_server_factory")()


def submit_call(app, tool_name, **arguments):
    return app.submit_run(build_tool_turn(tool_name, **arguments or ARGUMENTS_BY_TOOL[tool_name]), "Done.")


def get_search_result(app, query="salary", path="company"):
    return submit_call(app, "search_files", query=query, path=path).list_calls()[0].result


def assert_no_secret(run):
    stored_text = repr([vars(row) for row in (*run.list_events(), *run.list_calls())])
    assert "98765" not in stored_text and hashlib.sha256(SECRET_CONTENT.encode()).hexdigest() not in stored_text


@pytest.mark.parametrize("action", ["deny", "review"])
def test_search_withholds_restricted_file_whether_or_not_it_matches(app, action):
    app.create_rule("read_file", action, HR_CONDITION)
    assert get_search_result(app) == (
        f"1 match for 'salary'.\n{WITHHELD_NOTE}\n\ncompany/notes.txt, line 1: salary day is Friday"
    )
    for path in ("company", SECRET_PATH, "staff"):
        for query in ("98765", "11111"):
            assert get_search_result(app, query, path) == f"0 matches for '{query}'.\n{WITHHELD_NOTE}\n"


def test_rule_restricts_workspace_file(app):
    app.create_rule("read_file", "deny", 'input.path == "pay.txt"')
    turn = merge_turns(
        build_tool_turn("search_files", query="Ann", path="./pay.txt"), build_tool_turn("delete_file", path="pay.txt")
    )
    run = app.submit_run(turn, "Done.", attachments=[Attachment("pay.txt", SECRET_CONTENT.encode())])
    assert [(call.status, "98765" in call.result + call.preview_json) for call in run.list_calls()] == [
        ("succeeded", False),
        ("denied", False),
    ]


def test_allow_rule_and_rules_for_other_agents_or_submitters_withhold_nothing(app, admin_api):
    admin_api.create_agent("other", "read_file")
    admin_api.create_rule("read_file", "deny", agent="other")
    app.create_rule("read_file", "deny", '"contractors" in submitter.groups')
    app.create_rule("read_file", "allow", HR_CONDITION)
    assert "98765" in get_search_result(app)


def test_reviewed_search_returns_only_files_whose_rule_approved_it(app, finance_reviewers):
    app.create_rule("*", "review", group="finance")
    app.create_rule("read_file", "review", 'input.path.endsWith("notes.txt")', group="legal")
    run = submit_call(app, "search_files", query="salary", path="company")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    result = run.list_calls()[0].result
    assert "98765" in result and "Friday" not in result and WITHHELD_NOTE in result


def test_rule_added_while_search_waits_applies_at_execution(app):
    app.create_rule("search_files", "review")
    run = submit_call(app, "search_files", query="salary")
    app.create_rule("read_file", "deny", HR_CONDITION)
    app.submit_decision(run.get_pending_call())
    assert "2 files were withheld" in run.list_calls()[0].result
    assert_no_secret(run)


@for_each_gated_tool
def test_deny_rule_denies_call_despite_allow_rule(app, inbox, secret_file, tool_name):
    app.create_rule("read_file", "deny", HR_CONDITION, name="HR files", message="Ask HR.")
    app.create_rule(tool_name, "allow")
    run = submit_call(app, tool_name)
    [call] = run.list_calls()
    assert (call.status, call.decided_by, call.result.endswith("Ask HR.")) == ("denied", "HR files", True)
    assert (secret_file.read_text(), inbox.envelopes) == (SECRET_CONTENT, [])
    assert_no_secret(run)


@for_each_gated_tool
@pytest.mark.parametrize("has_allow_rule", [False, True])
def test_review_rule_requires_its_approvals(app, inbox, secret_file, finance_reviewers, tool_name, has_allow_rule):
    app.create_rule("read_file", "review", HR_CONDITION, group="finance", approvals=2)
    if has_allow_rule:
        app.create_rule(tool_name, "allow")
    run = submit_call(app, tool_name)
    with pytest.raises((NotAllowedError, NotFoundError)):
        app.submit_decision(run.get_pending_call(), "reject")
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[0])
    assert (secret_file.read_text(), inbox.envelopes) == (SECRET_CONTENT, [])
    app.submit_decision(run.get_pending_call(), reviewer=finance_reviewers[1])
    assert run.list_call_statuses() == ["succeeded"]
    expected_content = {"write_file": "new\n", "edit_file": SECRET_CONTENT.replace("Bob", "Rob"), "delete_file": False}
    assert (secret_file.exists() and secret_file.read_text()) == expected_content.get(tool_name, SECRET_CONTENT)
    assert len(inbox.envelopes) == (tool_name == "send_email")
    assert_no_secret(run)


@pytest.mark.parametrize(("action", "expected_status"), [("deny", "denied"), ("review", "pending")])
def test_edit_does_not_confirm_content_before_approval(app, action, expected_status):
    app.create_rule("read_file", action, HR_CONDITION)
    calls = [
        submit_call(app, "edit_file", path=SECRET_PATH, old_text=old_text, new_text="x").list_calls()[0]
        for old_text in ("98765", "11111", "salary")
    ]
    assert {(call.status, call.preview_error, call.result_json) for call in calls} == {
        (expected_status, "", calls[0].result_json)
    }


def test_write_over_restricted_file_warns_that_it_replaces_everything(app):
    app.create_rule("read_file", "review", HR_CONDITION)
    assert "Everything in the file will be replaced" in submit_call(app, "write_file").get_pending_call().preview_json


def test_approved_edit_of_restricted_file_reports_missing_text(app, secret_file):
    app.create_rule("read_file", "review", HR_CONDITION)
    run = submit_call(app, "edit_file", path=SECRET_PATH, old_text="Eve", new_text="x")
    app.submit_decision(run.get_pending_call())
    assert "old_text is not in" in run.list_calls("failed")[0].result
    assert secret_file.read_text() == SECRET_CONTENT


@for_each_gated_tool
def test_changed_restricted_file_returns_call_to_review(app, inbox, secret_file, tool_name):
    app.create_rule("read_file", "review", HR_CONDITION)
    run = submit_call(app, tool_name)
    secret_file.write_text(SECRET_CONTENT.replace("43210", "43211"))
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == ["pending"]


def test_restricted_preview_omits_line_counts_and_warns_of_formulas(app, secret_file):
    secret_file.rename(secret_file.with_suffix(".csv"))
    app.create_rule("read_file", "review", HR_CONDITION)
    app.create_rule("write_file", "deny", "preview.removed > 100")
    [call] = submit_call(app, "write_file", path="company/hr/pay.csv", content="=A1\n", keep_formulas=True).list_calls()
    assert call.status == "denied"
    run = submit_call(app, "edit_file", path="staff/pay.csv", old_text="a", new_text="=A1", keep_formulas=True)
    assert "Any formula on a changed line will run" in run.get_pending_call().preview_json


@pytest.mark.parametrize(("is_created_meanwhile", "expected_status"), [(False, "succeeded"), (True, "denied")])
def test_write_may_create_but_not_replace_denied_file(app, secret_file, is_created_meanwhile, expected_status):
    app.create_rule("read_file", "deny", HR_CONDITION)
    run = submit_call(app, "write_file", path="company/hr/new.txt", content="new\n")
    if is_created_meanwhile:
        secret_file.copy(secret_file.with_name("new.txt"))
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == [expected_status]
    assert_no_secret(run)


@for_each_gated_tool
@pytest.mark.parametrize(("action", "expected_status"), [("deny", "denied"), ("review", "pending")])
def test_rule_added_after_approval_stops_execution(app, inbox, secret_file, tool_name, action, expected_status):
    run = submit_call(app, tool_name)
    app.submit_decision(run.get_pending_call(), drive=False)
    app.create_rule("read_file", action, HR_CONDITION, group="finance" * (action == "review"))
    app.drive_queued_runs()
    assert (run.list_call_statuses(), secret_file.read_text(), inbox.envelopes) == (
        [expected_status],
        SECRET_CONTENT,
        [],
    )


def test_new_rule_reaches_waiting_call_without_a_decision(app, inbox):
    run = submit_call(app, "send_email")
    app.create_rule("read_*", "deny", HR_CONDITION)
    apply_new_rules()
    assert run.list_call_statuses() == ["denied"]


def test_reviewer_edit_cannot_show_denied_file(app):
    app.create_rule("read_file", "deny", HR_CONDITION)
    run = submit_call(app, "delete_file", path="company/notes.txt")
    app.submit_decision(run.get_pending_call(), edit={"path": SECRET_PATH})
    assert run.list_call_statuses() == ["denied"]
    assert_no_secret(run)


def test_failing_condition_withholds_files_and_is_recorded(app, inbox):
    rule = app.create_rule("read_file", "deny", "input.path > 1")
    assert "2 files were withheld" in get_search_result(app)
    [call] = submit_call(app, "send_email").list_calls()
    rule.refresh_from_db()
    assert call.status == "denied" and rule.last_error and rule.last_error in call.result


def test_rule_on_one_sheet_withholds_the_workbook(app, secret_file):
    workbook = Workbook()
    workbook.active.append(["name", "city"])
    workbook.create_sheet("Pay").append(["salary", 55555])
    workbook.save(secret_file.with_name("book.xlsx"))
    app.create_rule("read_file", "deny", 'input.sheet == "Pay"')
    result = get_search_result(app)
    assert WITHHELD_NOTE in result and "55555" not in result and "Friday" in result
    assert submit_call(app, "read_file", path="company/hr/book.xlsx", sheet="Sheet").list_call_statuses() == [
        "succeeded"
    ]


def test_read_with_unrestricted_arguments_succeeds(app):
    app.create_rule("read_file", "deny", "input.limit > 10")
    assert submit_call(app, "read_file", path=SECRET_PATH, limit=1).list_call_statuses() == ["succeeded"]


def test_rule_that_reviews_every_tool_keeps_workspace_diffs(app):
    app.create_rule("*", "review")
    turn = merge_turns(*(build_tool_turn("delete_file", path=path) for path in ("a.txt", SECRET_PATH)))
    run = app.submit_run(turn, "Done.", attachments=[Attachment("a.txt", b"old line\n")])
    assert "-old line" in run.list_calls()[0].preview_json
    assert_no_secret(run)


def assert_path_is_denied(app, path):
    turn = merge_turns(
        build_tool_turn("read_file", path=path),
        build_tool_turn("search_files", query="salary", path=path),
        build_tool_turn("delete_file", path=path),
    )
    run = app.submit_run(turn, "Done.")
    assert run.list_call_statuses() == ["denied", "succeeded", "denied"], path
    assert_no_secret(run)


@pytest.mark.parametrize("rule_path", [SECRET_PATH, "staff/pay.txt"])
def test_rule_holds_through_overlapping_shared_folders_and_redundant_separators(app, rule_path):
    app.create_rule("read_file", "deny", f'input.path == "{rule_path}"')
    for path in ("./company//hr/./pay.txt/", "staff/pay.txt"):
        assert_path_is_denied(app, path)


def test_rule_holds_through_shared_folder_that_is_not_granted(app):
    app.update_policy_row(Agent.objects.get(name="default"), folders=["staff"])
    app.create_rule("read_file", "deny", 'input.path.contains("/hr/")')
    assert_path_is_denied(app, "staff/pay.txt")


@pytest.mark.parametrize("stored_form", ["NFC", "NFD"])
@pytest.mark.parametrize("rule_form", ["NFC", "NFD"])
def test_rule_holds_for_each_unicode_normal_form(app, secret_file, stored_form, rule_form):
    secret_file.rename(secret_file.with_name(normalize(stored_form, "rémunération.txt")))
    condition = f'!input.path.startsWith("staff/") || input.path.endsWith("{normalize(rule_form, "rémunération.txt")}")'
    app.create_rule("read_file", "deny", condition)
    for requested_form in ("NFC", "NFD"):
        assert_path_is_denied(app, normalize(requested_form, "staff/rémunération.txt"))


def test_rule_holds_for_other_letter_case_on_case_insensitive_file_system(app, tmp_path, monkeypatch):
    is_existing_path = os.path.lexists

    def is_existing_path_in_any_case(path):
        is_mocked = Path(path).is_relative_to(tmp_path)
        return is_existing_path(tmp_path / str(Path(path).relative_to(tmp_path)).lower() if is_mocked else path)

    monkeypatch.setattr(os.path, "lexists", is_existing_path_in_any_case)
    app.create_rule("read_file", "deny", f'input.path == "{SECRET_PATH}"')
    assert_path_is_denied(app, "company/HR/Pay.TXT")


def test_rule_that_exempts_one_spelling_does_not_deny_it_through_another(app, secret_file):
    secret_file.rename(secret_file.with_name("café.txt"))
    app.create_rule("read_file", "deny", '!input.path.startsWith("staff/café")')
    assert submit_call(app, "read_file", path="staff/café.txt").list_call_statuses() == ["succeeded"]
    assert "98765" in get_search_result(app, path="staff")
    assert_path_is_denied(app, "company/hr/café.txt")


def test_user_tool_that_calls_read_file_is_restricted(app, monkeypatch):
    @tool(read_only=True)
    def quote_file(context: ToolContext, name: str) -> str:
        """Return the content of a file."""
        return read_file(context, name)

    monkeypatch.setitem(registry.get_user_tools(), "quote_file", quote_file)
    app.create_rule("read_file", "review", HR_CONDITION)
    assert "Friday" in submit_call(app, "quote_file", name="company/notes.txt").list_calls()[0].result
    assert "withholds" in submit_call(app, "quote_file", name="./staff//pay.txt").list_calls("failed")[0].result
