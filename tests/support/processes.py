"""Local server processes that a test can kill, suspend and restart."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(probe, description, timeout_seconds=30, interval_seconds=0.05):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError, httpx2.TransportError):
            if probe_result := probe():
                return probe_result
        time.sleep(interval_seconds)
    raise TimeoutError(f"Timed out after {timeout_seconds} s waiting for: {description}")


def build_port_probe(port):
    return lambda: socket.create_connection(("127.0.0.1", port)).close() or True


class ManagedProcess:
    """A restartable subprocess that is killed, suspended and resumed together with its descendants."""

    def __init__(self, command, log_path, is_ready=lambda: True, **options):
        self.command = [str(argument) for argument in command]
        self.log_path, self.is_ready, self.options = log_path, is_ready, options
        self.start_process()

    def start_process(self):
        with self.log_path.open("a") as log_file:
            self.root_process = psutil.Popen(self.command, stdout=log_file, stderr=log_file, **self.options)
        try:
            wait_until(lambda: self.root_process.poll() is not None or self.is_ready(), "start", 120)
        except TimeoutError:
            self.kill_process_tree()
        if self.root_process.poll() is not None:
            raise RuntimeError(f"{self.command} did not start:\n{self.log_path.read_text()[-3000:]}")

    def list_processes(self):
        return (
            [self.root_process, *self.root_process.children(recursive=True)] if self.root_process.is_running() else []
        )

    def apply_to_processes(self, action):
        action_results = []
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                action_results.append(action(process))
        return action_results

    def kill_process_tree(self):
        # Suspend first, or a child could detect its parent's exit and shut down gracefully.
        self.suspend_process_tree()
        processes = self.list_processes()
        self.apply_to_processes(psutil.Process.kill)
        psutil.wait_procs(processes, timeout=1)

    def suspend_process_tree(self):
        self.apply_to_processes(psutil.Process.suspend)

    def resume_process_tree(self):
        self.apply_to_processes(psutil.Process.resume)


def find_postgres_bin_directory():
    """Return the directory of PostgreSQL's server binaries, or None. Debian does not put them on the PATH."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb_path = debian_paths[-1] if debian_paths else shutil.which("initdb")
    return initdb_path and Path(initdb_path).resolve().parent


def has_server_binaries():
    return bool(find_postgres_bin_directory() and shutil.which("redis-server"))


def start_postgres(directory, durable=True):
    """Start the PostgreSQL cluster in `directory`, creating it if necessary. Return the process and superuser URL.

    If `durable` is false, fsync is disabled.
    """
    bin_directory, port, data_directory = find_postgres_bin_directory(), find_free_port(), directory / "postgres"
    data_directory.mkdir(0o700, exist_ok=True)
    user_options = {"user": "postgres"} if os.geteuid() == 0 else {}
    if user_options:
        directory.chmod(0o755)
        shutil.chown(data_directory, "postgres")
    if not (data_directory / "PG_VERSION").exists():
        initdb_options = ["-D", data_directory, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        initdb_command = [bin_directory / "initdb", *initdb_options]
        subprocess.run(initdb_command, check=True, capture_output=True, cwd=data_directory, **user_options)
    database_url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    server_options = ["-D", data_directory, "-p", port, "-h", "127.0.0.1", "-k", "", *([] if durable else ["-F"])]
    command = [bin_directory / "postgres", *server_options]

    def is_postgres_ready():
        return subprocess.call([bin_directory / "pg_isready", "-qd", database_url]) == 0

    return ManagedProcess(
        command, directory / "postgres.log", is_postgres_ready, cwd=directory, **user_options
    ), database_url


def start_redis(directory):
    port = find_free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    process = ManagedProcess(command, directory / "redis.log", build_port_probe(port), cwd=directory)
    return process, f"redis://127.0.0.1:{port}/0"
