"""Tests of cancellation, pausing and overload against a real worker."""

import pytest

from tests.faults.fault_injection import WORKER_THREAD_COUNT
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns
from tests.support.processes import wait_until

pytestmark = pytest.mark.once


def test_cancel_aborts_model_request(fault_site):
    run = fault_site.start_blocked_model_request()
    assert fault_site.api.post(f"/runs/{run.id}/cancel").json()["status"] == "cancelled"
    # The only worker cannot acquire the run again until it has closed the previous stream.
    assert fault_site.api.post(f"/runs/{run.id}/messages", json={"prompt": build_prompt(run.tag, "Again.")}).is_success
    assert run.wait_for_status("completed")["answer"] == "Again."


def test_cancel_lets_running_call_finish_and_cancels_next_call(fault_site):
    run = fault_site.submit_run(
        merge_turns(build_tool_turn("pay_and_block", tag="$tag"), build_tool_turn("pay", tag="$tag")), "Done."
    )
    for call in run.wait_for_calls(2):
        fault_site.submit_decision(call)
    wait_until(run.list_side_effects, "effect")
    fault_site.api.post(f"/runs/{run.id}/cancel")
    fault_site.unblock_calls(run)
    assert run.wait_for_calls(status="succeeded")[0]["result"] == "The real receipt."
    assert (len(run.list_calls("cancelled")), len(run.list_side_effects()), len(run.list_model_requests())) == (1, 1, 1)


def test_pause_accepts_decisions_but_starts_no_gated_call(fault_site):
    run = fault_site.submit_run(build_tool_turn("pay", tag="$tag"), "Done.")
    assert fault_site.stack.run_management_command("pause").returncode == 0
    try:
        assert fault_site.submit_decision(run.wait_for_calls()[0]) == 200
        fault_site.submit_run(build_tool_turn("lookup"), "Done.").wait_for_status("completed")
        run.wait_for_status("queued")
        assert (run.list_side_effects(), fault_site.get_metric("sayso_paused")) == ([], 1)
    finally:
        assert fault_site.stack.run_management_command("resume").returncode == 0
    run.wait_for_status("completed")
    assert len(run.list_side_effects()) == 1


def test_one_submitters_backlog_does_not_block_other_submitters_or_resumed_runs(fault_site):
    other_client = fault_site.stack.connect_as_new_person("submitter1", "submitter")
    resumed_run = fault_site.submit_run(build_tool_turn("pay", tag="$tag"), "Done.")
    [call] = resumed_run.wait_for_calls()
    backlog_runs = [
        fault_site.submit_run(build_tool_turn("read_and_block", tag="$tag"), "Done.")
        for _ in range(4 * WORKER_THREAD_COUNT)
    ]
    wait_until(
        lambda: (
            fault_site.get_metric("sayso_runs") > len(backlog_runs)
            and backlog_runs[WORKER_THREAD_COUNT - 1].list_side_effects()
        ),
        "all worker threads to be busy",
    )

    other_client.submit_run("Done.").wait_for_status("completed")
    fault_site.submit_decision(call)
    resumed_run.wait_for_status("completed")
    assert backlog_runs[-1].get_run_state()["status"] == "queued"
    fault_site.unblock_calls(*backlog_runs)
    for run in backlog_runs:
        run.wait_for_status("completed")


def test_hung_tools_do_not_exhaust_worker_threads(fault_site):
    hung_runs = [
        fault_site.submit_run(build_tool_turn("simulate_failure", failure_mode="hang"), "Done.")
        for _ in range(2 * WORKER_THREAD_COUNT)
    ]
    for run in hung_runs:
        run.wait_for_status("completed")
        assert "did not finish" in run.list_tool_results()[0]["text"]


def test_rate_limit_delays_other_runs_without_failing_them(fault_site):
    initial_error_count = fault_site.get_metric("sayso_model_errors_total")
    limited_run = fault_site.submit_run({"text": "Done.", "fail": [429]})
    wait_until(lambda: fault_site.get_metric("sayso_model_errors_total") > initial_error_count, "error")
    subsequent_run = fault_site.submit_run("Done.")
    limited_run.wait_for_status("completed"), subsequent_run.wait_for_status("completed")
    # The mock API sends `Retry-After: 1`.
    assert subsequent_run.list_model_requests()[0]["at"] >= limited_run.list_model_requests()[0]["at"] + 1
