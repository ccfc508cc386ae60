"""Tests that a reviewer sees a run only through a call that they could decide."""

import importlib
from pathlib import Path

import pytest
from django.apps import apps
from django.db import connection

from approvals import migrations
from approvals.audit.verification import verify_run
from approvals.models import Call, DailyStatistic, Run
from approvals.search import indexer, visible_runs
from approvals.worker.sweep import apply_new_rules
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.views.review.test_queue import build_payment_turn, extract_page_text, extract_poll_url, list_queue_ids

PAYROLL_TURN = build_tool_turn("transfer_funds", tag="salary", amount=7000)


@pytest.fixture
def payroll_reviewer(app):
    app.create_rule("transfer_funds", "review", group="Payroll")
    return app.create_person("payroll1", "reviewer", groups=["legal", "payroll"])


def list_api_ids(client, path):
    return [item["id"] for item in client.get(f"/api/{path}").json()["items"]]


def get_run_status_code(app, person, run):
    return app.create_api_client(person).get(f"/api/runs/{run.id}").status_code


def test_every_route_of_another_groups_run_responds_with_404(app, payroll_reviewer):
    run = app.submit_run(PAYROLL_TURN)
    call = run.get_pending_call()
    run.row.workspace.mkdir(parents=True, exist_ok=True)
    (run.row.workspace / "salaries.csv").write_text("7000")
    for person in (app.reviewer, payroll_reviewer):
        app.update_policy_row(person, roles=["reviewer", "submitter"])
    member_client, outsider_client = map(app.create_page_client, (payroll_reviewer, app.reviewer))
    page_paths = [
        f"/runs/{run.id}{suffix}"
        for suffix in ("", "/timeline", "/verdict", "/evidence", "/before/2", "/files/salaries.csv")
    ]
    page_paths += [f"/queue/{call.id}", f"/queue/{call.id}/edit", f"/queue/{call.id}/in-place", f"/new?from={run.id}"]
    page_paths.append(extract_poll_url(member_client.get(f"/queue/{call.id}"), "call-updates"))
    page_paths.append(f"/runs/{run.id}/changes?poll_version={run.row.version}.0")
    for path in page_paths:
        assert member_client.get(path).status_code in (200, 204), path
        assert outsider_client.get(path).status_code == 404, path

    member_api, outsider_api = map(app.create_api_client, (payroll_reviewer, app.reviewer))
    run_suffixes = ("", "/events", "/verdict", "/evidence", "/files", "/files/salaries.csv")
    for path in [f"/api/calls/{call.id}", *(f"/api/runs/{run.id}{suffix}" for suffix in run_suffixes)]:
        assert (member_api.get(path).status_code, outsider_api.get(path).status_code) == (200, 404), path

    decision = {"verdict": "reject", "digest": call.digest}
    assert outsider_client.post(f"/runs/{run.id}/cancel").status_code == 404
    assert outsider_client.post(f"/queue/{call.id}/decision", decision).status_code == 404
    assert outsider_api.post(f"/api/runs/{run.id}/cancel").status_code == 404
    assert outsider_api.post(f"/api/calls/{call.id}/decision", decision, "application/json").status_code == 404
    batch = outsider_api.post("/api/decisions", {"decisions": [{"id": call.id, **decision}]}, "application/json")
    assert batch.json()["items"][0]["code"] == 404
    assert run.list_call_statuses() == ["pending"]


@pytest.mark.parametrize("max_sorted_runs", [0, 100], ids=["ordered_scan", "audience_index"])
def test_lists_and_counts_omit_another_groups_runs(app, payroll_reviewer, monkeypatch, max_sorted_runs):
    monkeypatch.setattr(visible_runs, "MAX_SORTED_RUNS", max_sorted_runs)
    app.create_rule("refund", "review", group="finance")
    refund_turn = build_tool_turn("refund", tag="salary", order=1, amount=1)
    public_run = app.submit_run(build_payment_turn(tag="salary"))
    payroll_run, two_group_run = app.submit_run(PAYROLL_TURN), app.submit_run(merge_turns(PAYROLL_TURN, refund_turn))
    app.submit_run(refund_turn)
    for person, runs in ((app.reviewer, [public_run]), (payroll_reviewer, [public_run, payroll_run, two_group_run])):
        api_client, page_client = app.create_api_client(person), app.create_page_client(person)
        calls = [call for run in runs for call in run.list_calls()]
        for query in ("", "?q=salary", "?submitter=submitter1"):
            assert list_api_ids(api_client, f"runs{query}") == [str(run.id) for run in runs]
            assert list_api_ids(api_client, f"calls{query}") == [str(call.id) for call in calls]
            for name, rows in (("runs", runs), ("calls", calls)):
                assert api_client.get(f"/api/{name}/export{query}").getvalue().count(b"\r\n") == 1 + len(rows)
        assert list_api_ids(api_client, "calls?status=pending") == [str(call.id) for call in calls]
        overview = api_client.get("/api/overview").json()
        assert overview["calls"]["status"] == {"pending": len(calls)}
        assert overview["runs"]["submitter"]["submitter1"]["count"] == len(runs)

        queued_call_ids = [call.id for call in calls if call.tool != "refund"]
        queue_context = page_client.get("/queue").context
        assert [row["id"] for row in queue_context["rows"]] == queued_call_ids
        assert queue_context["filters"][2]["options"] == [("submitter1", len(queued_call_ids))]
        assert queue_context["site_status"].queue_count_label == str(len(queued_call_ids))
        assert page_client.get("/queue/batch").context["call_count"] == len(queued_call_ids)


def test_run_with_calls_for_two_audiences_is_visible_to_both(app, payroll_reviewer):
    run = app.submit_run(merge_turns(build_payment_turn(), PAYROLL_TURN))
    public_call, payroll_call = run.list_calls()
    api_client = app.create_api_client(app.reviewer)
    assert get_run_status_code(app, app.reviewer, run) == 200
    assert list_queue_ids(app.create_page_client(app.reviewer)) == [public_call.id]
    decision = {"verdict": "approve", "digest": payroll_call.digest}
    assert api_client.post(f"/api/calls/{payroll_call.id}/decision", decision, "application/json").status_code == 403


def test_visibility_follows_current_group_membership(app, payroll_reviewer):
    decided_run, waiting_run = app.submit_run(PAYROLL_TURN, "Done."), app.submit_run(PAYROLL_TURN)
    app.submit_decision(decided_run.get_pending_call(), reviewer=payroll_reviewer)
    api_client, page_client = app.create_api_client(payroll_reviewer), app.create_page_client(payroll_reviewer)
    for groups, expected_count in ((["payroll"], 1), ([], 0), (["PAYROLL"], 1)):
        app.update_policy_row(payroll_reviewer, groups=groups)
        assert list_api_ids(api_client, "runs") == [str(decided_run.id), str(waiting_run.id)] * expected_count
        assert len(list_api_ids(api_client, "calls?status=pending")) == expected_count
        assert len(list_queue_ids(page_client)) == expected_count


def test_new_group_rule_hides_run_unless_an_earlier_call_shows_it(app):
    hidden_run, visible_run = app.submit_run(PAYROLL_TURN), app.submit_run(build_payment_turn(), PAYROLL_TURN)
    app.submit_decision(visible_run.get_pending_call())
    assert list_api_ids(app.create_api_client(app.reviewer), "runs?q=salary") == [
        str(hidden_run.id),
        str(visible_run.id),
    ]
    app.create_rule("transfer_funds", "review", group="payroll")
    apply_new_rules()
    app.drive_queued_runs()
    assert [get_run_status_code(app, app.reviewer, run) for run in (hidden_run, visible_run)] == [404, 200]
    overview = app.create_api_client(app.reviewer).get("/api/overview").json()
    assert overview["runs"]["submitter"]["submitter1"]["count"] == 1


def test_failing_allow_rule_does_not_open_a_groups_call(app, payroll_reviewer):
    app.create_rule("transfer_funds", "allow", "input.missing == 1")
    assert get_run_status_code(app, app.reviewer, app.submit_run(PAYROLL_TURN)) == 404


def test_edit_that_moves_call_to_a_group_returns_editor_to_queue(app):
    app.create_rule("pay", "review", "input.amount > 500", group="finance")
    run, client = app.submit_run(build_payment_turn()), app.create_page_client(app.reviewer)
    call = run.get_pending_call()
    form = client.get(edit_url := f"/queue/{call.id}/edit").context["form"]
    post_data = {field.name: field.initial for field in form} | {"digest": call.digest, "arg1": "900"}
    assert "now for other reviewers" in extract_page_text(client.post(edit_url, post_data, follow=True))
    assert (run.get_pending_call().input["amount"], get_run_status_code(app, app.reviewer, run)) == (900, 404)


def test_duplicate_warning_and_backtest_do_not_link_to_hidden_run(app):
    app.create_rule("pay", "review", '"hr" in submitter.groups', group="payroll")
    hidden_run = app.submit_run(
        build_payment_turn(tag="salary"), "Done.", submitter=app.create_person("hr1", "submitter", groups=["hr"])
    )
    payroll_reviewer = app.create_person("payroll1", "reviewer", "admin", groups=["payroll"])
    hidden_call = app.submit_decision(hidden_run.get_pending_call(), reviewer=payroll_reviewer)
    call = app.submit_run(build_payment_turn(tag="salary")).get_pending_call()
    app.update_policy_row(app.reviewer, roles=["reviewer", "admin"])
    rule_fields = {"name": "deny", "tool": "pay", "action": "deny"}
    for person, is_linked in ((app.reviewer, False), (payroll_reviewer, True)):
        page_html = app.create_page_client(person).get(f"/queue/{call.id}").text
        assert ("This may be a repeat" in page_html, str(hidden_call.id) in page_html) == (True, is_linked)
        backtest = app.create_api_client(person).post("/api/rules/trial", rule_fields, "application/json")
        assert (backtest.json()["disputed"], "salary" in backtest.text) == (1, is_linked)


def test_migration_derives_the_audiences_that_the_gate_writes(app, payroll_reviewer):
    app.create_rule("transfer_funds", "deny", "input.amount == 13")
    app.create_rule("pay_with_failure", "allow")
    runs = [
        app.submit_run(PAYROLL_TURN, "Done."),
        app.submit_run(merge_turns(PAYROLL_TURN, build_payment_turn())),
        app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")),
        app.submit_run(build_tool_turn("refund", tag="$tag", order=1, amount=1)),
        app.submit_run(build_tool_turn("lookup"), "Done."),
    ]
    app.submit_decision(runs[0].get_pending_call(), reviewer=payroll_reviewer, edit={"amount": 13})
    app.create_rule("refund", "review", group="finance")
    apply_new_rules()
    app.drive_queued_runs()
    indexer.index_pending_changes()

    def read_derived_rows():
        audiences = [dict(model.objects.values_list("id", "audience")) for model in (Run, Call)]
        return audiences, set(DailyStatistic.objects.filter(count__gt=0).values_list())

    expected_rows = read_derived_rows()
    Run.objects.update(audience="")
    Call.objects.update(audience="")
    DailyStatistic.objects.all().delete()
    [migration_path] = Path(migrations.__file__).parent.glob("*_audiences.py")
    migration = importlib.import_module(f"approvals.migrations.{migration_path.stem}")
    migration.replay_audiences(apps, connection.schema_editor())
    migration.regroup_statistics(apps, connection.schema_editor())
    assert read_derived_rows() == expected_rows
    assert [get_run_status_code(app, app.reviewer, run) for run in runs] == [404, 200, 200, 404, 404]
    assert all(verify_run(run.row).intact for run in runs)
