"""Starts child processes, restarts those that exit, and stops them on a signal."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from django.conf import settings

logger = logging.getLogger(__name__)
WATCHDOG_PATH = Path(__file__).with_name("watchdog.py")
MIN_RESTART_INTERVAL_SECONDS = 1
# Added to a child's grace period.
EXIT_TIMEOUT_SECONDS = 10


class ChildProcess:
    def __init__(self, name: str, *arguments: object, grace_seconds: float = 0) -> None:
        """Start `python -m` with `arguments`. `name` identifies the process in log messages.

        If this process is killed, the child gets SIGTERM, and SIGKILL after `grace_seconds + EXIT_TIMEOUT_SECONDS`.
        """
        # The write end stays open until this process exits, which the watchdog then reads as EOF.
        self._pipe_read_fd, self._pipe_write_fd = os.pipe()
        watchdog_arguments = [WATCHDOG_PATH, self._pipe_read_fd, grace_seconds + EXIT_TIMEOUT_SECONDS]
        # -P: a file in the working directory must not shadow one of Sayso's packages.
        command = [sys.executable, "-P", *watchdog_arguments, sys.executable, "-P", "-m", *arguments]
        self.name, self.command = name, list(map(str, command))
        self.start_process()

    def start_process(self) -> None:
        # glibc would keep a heap for each of many threads, though only one at a time runs Python.
        environment = {"MALLOC_ARENA_MAX": "2", **os.environ}
        if (settings.BASE_DIR / "manage.py").exists():  # a checkout, which is not installed
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(settings.BASE_DIR), os.getenv("PYTHONPATH")]))
        # Without a new session, Ctrl-C would also reach the subprocesses of tools.
        self.process = psutil.Popen(
            self.command, env=environment, pass_fds=[self._pipe_read_fd], start_new_session=True
        )
        self.started_at = time.monotonic()

    def restart_exited_process(self) -> None:
        if self.process.poll() is not None and time.monotonic() - self.started_at > MIN_RESTART_INTERVAL_SECONDS:
            logger.warning("Restarting the %s, which exited with status %s.", self.name, self.process.returncode)
            self.kill_process_group()
            self.start_process()

    def kill_process_group(self) -> None:
        """Kill the process group of `process`, as orphans could keep the port open or cause side effects."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)


def install_stop_signal_handlers(stop_event: threading.Event) -> None:
    def handle_signal(*_: object) -> None:
        # On a thread: the handler can interrupt `stop_event.wait` while it holds the lock that `set` needs.
        threading.Thread(target=stop_event.set).start()

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, handle_signal)


def supervise_children(children: Sequence[ChildProcess], stop_event: threading.Event) -> None:
    while not stop_event.wait(0.25):
        for child in children:
            child.restart_exited_process()
    processes, grace_seconds = [child.process for child in children], settings.SAYSO_GRACE_SECONDS
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    # Wait before enabling Ctrl-C: a wrapper script may forward the SIGINT that this process already received.
    if running_processes := psutil.wait_procs(processes, timeout=2)[1]:
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            logger.warning(
                "Waiting up to %g seconds (SAYSO_GRACE_SECONDS) for child processes to exit. Press Ctrl-C to abort.",
                grace_seconds,
            )
            psutil.wait_procs(running_processes, timeout=grace_seconds + EXIT_TIMEOUT_SECONDS)
    for child in children:
        child.kill_process_group()
