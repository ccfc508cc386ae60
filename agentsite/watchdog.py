"""A launcher that runs a command with a watchdog process, which stops it and its descendants when `up` exits.

Run as the leader of a new process group: watchdog.py PIPE_FD TIMEOUT_SECONDS COMMAND...

Only `up` holds the write end of the pipe, so its exit is detected even if it precedes this script's start.
PR_SET_PDEATHSIG would send one signal for each thread of `up`, and nothing if the command then fails to exit.
"""

import os
import signal
import sys
import time
from contextlib import suppress

lazy import psutil

POLL_INTERVAL_SECONDS = 0.1


def main(pipe_fd: int, timeout_seconds: float, command: list[str]) -> None:
    command_pid = os.getpid()
    if os.fork():
        os.close(pipe_fd)
        os.execv(command[0], command)
    # A process manager may signal every process, but this one must exit last.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    try:
        os.read(pipe_fd, 1)
        stop_process_tree(command_pid, timeout_seconds)
    finally:
        os.killpg(command_pid, signal.SIGKILL)


def stop_process_tree(parent_pid: int, timeout_seconds: float) -> None:
    """Send one SIGTERM to `parent_pid`, and kill its descendants when it exits or after `timeout_seconds`."""
    # Collected while the parent lives, because a descendant in another process group cannot be found afterwards.
    descendants: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        parent, deadline = psutil.Process(parent_pid), time.monotonic() + timeout_seconds
        descendants.update(parent.children(recursive=True))
        parent.terminate()
        while os.getppid() == parent_pid and time.monotonic() < deadline:
            descendants.update(parent.children(recursive=True))
            time.sleep(POLL_INTERVAL_SECONDS)
    for descendant in descendants - {psutil.Process()}:
        with suppress(psutil.Error):
            descendant.kill()


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
