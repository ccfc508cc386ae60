"""Tests of how `up` supervises its child processes."""

import signal

import psutil
import pytest

from tests.faults.fault_injection import FAULT_SETTINGS, FaultInjectionSite, find_child_process
from tests.support.processes import wait_until
from tests.support.service_stack import ServiceStack


@pytest.mark.once
def test_up_restarts_killed_children_and_shuts_down_gracefully_on_sigint():
    with ServiceStack(use_servers=False, **FAULT_SETTINGS | {"SAYSO_GRACE_SECONDS": "60"}) as stack:
        supervisor = stack.start_sayso()
        site = FaultInjectionSite(stack, stack.connect_as_new_person("operator", "submitter", "reviewer").api)
        interrupted_run = site.start_blocked_call("pay_and_block")
        original_children = supervisor.list_processes()[1:]
        find_child_process(supervisor, "work").kill()
        find_child_process(supervisor, "agentsite.serve").kill()
        wait_until(lambda: not any(map(is_process_alive, original_children)), "exit of the original children")
        site.resolve_unknown_call(interrupted_run, "happened")
        interrupted_run.wait_for_status("completed")

        drained_run, processes = site.start_blocked_call("pay_and_block"), supervisor.list_processes()
        supervisor.root_process.send_signal(signal.SIGINT)
        wait_until(
            lambda: "for child processes to exit" in supervisor.log_path.read_text(), "start of the grace period"
        )
        site.unblock_calls(drained_run)
        assert supervisor.root_process.wait(60) == 0
        wait_until(lambda: not any(map(is_process_alive, processes)), "exit of all children")

        supervisor.start_process()
        drained_run.wait_for_status("completed")
        assert "The real receipt." in drained_run.list_tool_results()[0]["text"]
        assert (len(interrupted_run.list_side_effects()), len(drained_run.list_side_effects())) == (1, 1)

        processes = supervisor.list_processes()
        supervisor.root_process.kill()
        wait_until(lambda: not any(map(is_process_alive, processes)), "exit of orphaned children")


def is_process_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
