"""Tests that no descendant of a killed supervisor survives, whatever state it is in."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from agentsite.serve import WebServer
from tests.faults.test_supervisor import is_process_alive
from tests.support.mock_api import PROJECT_DIRECTORY
from tests.support.processes import build_port_probe, find_free_port, wait_until

pytestmark = pytest.mark.once
# Like `up`, it has several threads.
SUPERVISOR_SOURCE = """
import sys, threading, time
from agentsite import supervisor

supervisor.EXIT_TIMEOUT_SECONDS = 1
for _ in range(8):
    threading.Thread(target=time.sleep, args=[600]).start()
print(supervisor.ChildProcess("child", *sys.argv[1:]).process.pid, flush=True)
time.sleep(600)
"""
UNRESPONSIVE_CHILD_SOURCE = """
import os, signal, subprocess, time

signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"SIGTERM "))
subprocess.Popen(["sleep", "600"])
subprocess.Popen(["sleep", "600"], start_new_session=True)
print("ready", flush=True)
time.sleep(600)
"""


@pytest.fixture
def supervisor_factory(tmp_path):
    """A function `(*arguments)` that returns a new supervisor and its child, `python -m` with `arguments`."""
    (tmp_path / "unresponsive_child.py").write_text(UNRESPONSIVE_CHILD_SOURCE)
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "agentsite.settings",
        "SAYSO_DATA_DIR": str(tmp_path / "data"),
        "PYTHONPATH": os.pathsep.join([str(PROJECT_DIRECTORY), str(tmp_path)]),
    }
    processes = []

    def start_supervisor(*arguments):
        command = [sys.executable, "-c", SUPERVISOR_SOURCE, *map(str, arguments)]
        supervisor = psutil.Popen(command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        processes.extend([supervisor, psutil.Process(int(supervisor.stdout.readline()))])
        return processes

    yield start_supervisor
    supervisor, child = processes
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    with suppress(psutil.NoSuchProcess):
        supervisor.kill()
    supervisor.stdout.close()
    supervisor.wait()


def assert_descendants_exit_after_kill(supervisor):
    descendants = supervisor.children(recursive=True)
    supervisor.kill()
    with suppress(TimeoutError):
        wait_until(lambda: not any(map(is_process_alive, descendants)), "exit of all descendants", 15)
    survivors = list(filter(is_process_alive, descendants))
    for survivor in survivors:
        survivor.kill()
    assert survivors == []


def test_unresponsive_child_gets_one_sigterm_and_is_killed_with_its_descendants(supervisor_factory):
    supervisor, _ = supervisor_factory("unresponsive_child")
    assert supervisor.stdout.readline() == "ready\n"
    assert_descendants_exit_after_kill(supervisor)
    assert supervisor.stdout.read().split() == ["SIGTERM"]


def test_child_exits_if_supervisor_is_killed_before_child_has_started(supervisor_factory):
    supervisor, child = supervisor_factory("unresponsive_child")
    child.suspend()
    supervisor.kill()
    supervisor.wait()
    with suppress(psutil.NoSuchProcess):
        child.resume()
    assert wait_until(lambda: not is_process_alive(child), "exit of the child", 15)


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_port_is_released_if_web_server_cannot_stop_its_workers(supervisor_factory, signal_number):
    supervisor, web_server = supervisor_factory("agentsite.serve", "127.0.0.1", port := find_free_port(), 1)
    wait_until(build_port_probe(port), "the web server")
    web_processes = web_server.children(recursive=True)
    web_server.send_signal(signal_number)
    assert_descendants_exit_after_kill(supervisor)
    wait_until(lambda: not any(map(is_process_alive, web_processes)), "exit of the web server's workers", 15)
    wait_until(lambda: socket.create_server(("127.0.0.1", port)).close() is None, "release of the port")


def test_web_server_signal_handler_is_not_reentered_by_second_signal(monkeypatch):
    server, lock_acquisitions = WebServer("agentsite.wsgi", log_enabled=False), []

    def receive_signal_while_holding_lock():
        lock_acquisitions.append(True)
        if len(lock_acquisitions) == 1:
            server.signal_handler_interrupt()

    monkeypatch.setattr(server.main_loop_interrupt, "set", receive_signal_while_holding_lock)
    server.signal_handler_interrupt()
    assert len(lock_acquisitions) == 1
