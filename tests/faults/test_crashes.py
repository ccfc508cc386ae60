"""Tests of workers that are killed, suspended or redeployed."""

import pytest

from tests.support.mock_api import build_tool_turn
from tests.support.processes import wait_until

pytestmark = pytest.mark.once


def test_worker_kill_retries_only_idempotent_and_read_only_work(fault_site):
    happened_run, not_happened_run, retried_run = (fault_site.start_blocked_call("pay_and_block") for _ in range(3))
    idempotent_run, read_only_run, requesting_run = (
        fault_site.start_blocked_call("pay_with_key_and_block"),
        fault_site.start_blocked_call("read_and_block"),
        fault_site.start_blocked_model_request(),
    )
    worker, initial_takeovers = fault_site.stack.processes["worker"], fault_site.get_metric("sayso_takeovers_total")
    worker.kill_process_tree()
    fault_site.unblock_calls(retried_run, idempotent_run, read_only_run)
    worker.start_process()

    for run in (idempotent_run, read_only_run, requesting_run):
        assert run.wait_for_status("completed")["answer"] == "Done."
    first_effect, second_effect = idempotent_run.list_side_effects()
    assert first_effect["key"] == second_effect["key"]
    assert (len(read_only_run.list_side_effects()), len(requesting_run.list_model_requests())) == (2, 2)

    [call] = happened_run.wait_for_calls(status="unknown")
    assert (call["decided_by"], call["input"]) == ("operator", {"tag": happened_run.tag})
    assert call["started_at"] and "stopped or fell silent" in call["note"]
    assert len(happened_run.list_model_requests()) == 1
    for run, outcome, effect_count in (
        (happened_run, "happened", 1),
        (not_happened_run, "did_not_happen", 1),
        (retried_run, "run_again", 2),
    ):
        fault_site.resolve_unknown_call(run, outcome)
        run.wait_for_status("completed")
        assert len(run.list_side_effects()) == effect_count
    assert not_happened_run.list_tool_results()[0]["is_error"] and "is_error" not in happened_run.list_tool_results()[0]
    assert fault_site.get_metric("sayso_takeovers_total") == initial_takeovers + 6
    assert f"run {happened_run.id}" in worker.log_path.read_text()


def test_resumed_worker_stores_only_late_results_after_takeover(fault_site):
    unresolved_run = fault_site.start_blocked_call("pay_and_block", build_tool_turn("pay", tag="$tag"))
    resolved_run, requesting_run = (
        fault_site.start_blocked_call("pay_and_block"),
        fault_site.start_blocked_model_request(),
    )
    suspended_worker = fault_site.stack.processes["worker"]
    suspended_worker.suspend_process_tree()
    fault_site.stack.start_sayso("worker", "second")
    requesting_run.wait_for_status("completed")
    unresolved_run.wait_for_calls(status="unknown")
    fault_site.resolve_unknown_call(resolved_run, "did_not_happen")
    resolved_run.wait_for_status("completed")

    fault_site.unblock_calls(unresolved_run, resolved_run)
    suspended_worker.resume_process_tree()
    fault_site.submit_decision(unresolved_run.wait_for_calls()[0])
    unresolved_run.wait_for_status("completed")
    assert "The real receipt." in unresolved_run.list_tool_results()[0]["text"]
    assert (
        len(unresolved_run.list_side_effects()),
        len(unresolved_run.list_model_requests()),
        len(requesting_run.list_model_requests()),
    ) == (2, 3, 2)
    assert "reported success" in wait_until(lambda: resolved_run.get_run_state()["flag"], "flag")
    assert (len(resolved_run.list_side_effects()), len(resolved_run.list_model_requests())) == (1, 2)


def test_run_that_kills_its_worker_fails_without_failing_other_runs(fault_site):
    initial_takeovers = fault_site.get_metric("sayso_takeovers_total")
    crashing_run = fault_site.submit_run(build_tool_turn("kill_worker"), "Done.")
    other_runs = [fault_site.submit_run(build_tool_turn("lookup", seconds=1), "Done.") for _ in range(2)]
    assert "5 times in a row" in crashing_run.wait_for_status("failed", 180)["reason"]
    for run in other_runs:
        run.wait_for_status("completed")
    assert fault_site.get_metric("sayso_takeovers_total") > initial_takeovers + 5


def test_deploy_drains_gated_calls_requeues_other_runs_and_resumes_with_new_tools(fault_site):
    stack, worker = fault_site.stack, fault_site.stack.processes["worker"]
    unchanged_run, redefined_run, removed_tool_run = (
        fault_site.submit_run(build_tool_turn(tool, tag="$tag"), "Done.")
        for tool in ("pay", "pay_versioned", "payment_1")
    )
    pending_calls = [run.wait_for_calls()[0] for run in (unchanged_run, redefined_run, removed_tool_run)]
    drained_run, hung_run = (
        fault_site.start_blocked_call("pay_and_block"),
        fault_site.start_blocked_call("pay_and_block"),
    )
    read_only_run, requesting_run = (
        fault_site.start_blocked_call("read_and_block"),
        fault_site.start_blocked_model_request(),
    )

    worker.root_process.terminate()
    read_only_run.wait_for_status("queued"), requesting_run.wait_for_status("queued")
    fault_site.unblock_calls(drained_run, read_only_run)
    drained_run.wait_for_calls(status="succeeded")
    new_run = fault_site.submit_run("Done.")
    assert [fault_site.submit_decision(call) for call in pending_calls] == [200] * 3
    assert worker.root_process.wait(60) == 0
    assert fault_site.get_metric("sayso_workers") == 0
    assert (
        new_run.list_model_requests(),
        unchanged_run.list_side_effects(),
        len(drained_run.list_model_requests()),
    ) == ([], [], 1)

    stack.env["TOOLS_RELEASE"] = "2"
    worker.start_process()
    for run in (unchanged_run, removed_tool_run, drained_run, read_only_run, requesting_run, new_run):
        run.wait_for_status("completed")
    assert "no longer" in removed_tool_run.list_tool_results()[0]["text"] and removed_tool_run.list_side_effects() == []
    assert (
        "The tool has changed" in redefined_run.wait_for_calls()[0]["note"] and redefined_run.list_side_effects() == []
    )
    fault_site.resolve_unknown_call(hung_run, "happened")
    hung_run.wait_for_status("completed")
    assert [len(run.list_side_effects()) for run in (unchanged_run, drained_run, hung_run)] == [1, 1, 1]
    assert all(request["prefix_kept"] for request in unchanged_run.list_model_requests())


def test_exceeded_deadline_marks_call_unknown_until_late_result_arrives(fault_site):
    run = fault_site.start_blocked_call("pay_past_deadline")
    assert "within 0.3 seconds" in run.wait_for_calls(status="unknown")[0]["note"]
    assert len(run.list_model_requests()) == 1
    fault_site.unblock_calls(run)
    run.wait_for_status("completed")
    assert "The real receipt." in run.list_tool_results()[0]["text"] and len(run.list_side_effects()) == 1


def test_attempt_past_deadline_is_not_repeated_until_its_worker_dies(fault_site):
    run, idempotent_run = map(fault_site.start_blocked_call, ("pay_past_deadline", "pay_with_key_past_deadline"))
    [call], _ = run.wait_for_calls(status="unknown"), idempotent_run.wait_for_calls(status="unknown")
    response = fault_site.api.post(f"/calls/{call['id']}/resolution", json={"outcome": "run_again"})
    assert response.status_code == 409 and "still running" in response.json()["detail"]
    assert len(idempotent_run.list_side_effects()) == 1

    (worker := fault_site.stack.processes["worker"]).kill_process_tree()
    fault_site.unblock_calls(run, idempotent_run)
    worker.start_process()
    # The retry shows that the new worker has detected the exit of the old one.
    idempotent_run.wait_for_status("completed")
    fault_site.resolve_unknown_call(run, "run_again")
    run.wait_for_status("completed")
    assert len(run.list_side_effects()) == len(idempotent_run.list_side_effects()) == 2


def test_unexpected_error_is_logged_with_run_id_and_redacted_secrets(fault_site):
    run = fault_site.submit_run(build_tool_turn("leak_credential"), "Done.")
    fault_site.submit_decision(run.wait_for_calls()[0])
    assert run.wait_for_calls(status="unknown")[0]["note"] == "ConnectionError: the bank refused [hidden]"
    log_text = fault_site.stack.processes["worker"].log_path.read_text()
    assert any(run.id in line and "the bank refused" in line for line in log_text.splitlines())
    assert fault_site.stack.env["BANK_TOKEN"] not in log_text
