"""A script that runs a stdio MCP server, and kills its process group when Sayso's process exits for any reason.

Run as the leader of a new process group: supervisor.py PARENT_PID COMMAND...
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main(parent_pid: int, command: list[str]) -> None:
    try:
        server_process = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    # Only the server keeps the pipes open, so that each end detects when the other closes.
    os.close(0)
    os.close(1)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # sent to the whole group, but this process must exit last
    while server_process.poll() is None and os.getppid() == parent_pid:
        with suppress(subprocess.TimeoutExpired):
            server_process.wait(0.2)
    os.killpg(os.getpid(), signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server_process.wait(2)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
