"""A complete Sayso deployment on loopback, started with `manage.py up`, and clients of its HTTP API."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

from tests.support.mock_api import PROJECT_DIRECTORY, MockApiLogMixin, MockApiServer, build_prompt
from tests.support.processes import (
    ManagedProcess,
    find_free_port,
    has_server_binaries,
    start_postgres,
    start_redis,
    wait_until,
)


class ServiceStack:
    """The processes of one temporary deployment, with `settings` as environment variables.

    It starts its own PostgreSQL and Redis if `use_servers` is true, and otherwise uses the embedded stores.
    """

    def __init__(self, use_servers, **settings):
        self.directory = Path(tempfile.mkdtemp(prefix="sayso-stack-"))
        self.use_servers, self.port, self.processes = use_servers, find_free_port(), {}
        self.url = f"http://127.0.0.1:{self.port}"
        self.manage_command = [sys.executable, PROJECT_DIRECTORY / "manage.py"]
        self.env = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        self.env |= {"ANTHROPIC_API_KEY": "mock-api-key", "SAYSO_TOOLS": "tests.support.probe_tools"}
        self.env |= {"SAYSO_DATA_DIR": str(self.directory / "data"), **settings}

    def __enter__(self):
        if self.use_servers and not has_server_binaries():
            pytest.skip("PostgreSQL or Redis is not installed")
        self.mock_api = MockApiServer(self.directory, find_free_port())
        self.processes["mock_api"] = self.mock_api.process
        self.env.setdefault("ANTHROPIC_BASE_URL", self.mock_api.url)
        if self.use_servers:
            self.processes["postgres"], self.env["DATABASE_URL"] = start_postgres(self.directory)
            self.processes["redis"], self.env["REDIS_URL"] = start_redis(self.directory)
        return self

    def __exit__(self, *exception_info):
        for process in reversed(self.processes.values()):
            process.kill_process_tree()
        # pytest prints captured logs if the test failed.
        for name, process in self.processes.items():
            logging.getLogger(f"approvals.stack.{name}").info(process.log_path.read_text()[-3000:])
        shutil.rmtree(self.directory, ignore_errors=True)

    def is_server_healthy(self):
        return httpx2.get(f"{self.url}/healthz", trust_env=False).is_success

    def start_sayso(self, component=None, name=None):
        """Start `component`, or all components if it is None, and return the process.

        Its key in `processes` is `name`, which defaults to `component` and then to "sayso".
        """
        name = name or component or "sayso"
        command = [*self.manage_command, "up", "--port", self.port, *(["--only", component] if component else [])]
        is_ready = (lambda: True) if component == "worker" else self.is_server_healthy
        self.processes[name] = ManagedProcess(
            command, self.directory / f"{name}.log", is_ready, env=self.env, cwd=self.directory
        )
        return self.processes[name]

    def run_management_command(self, *arguments):
        command = [*self.manage_command, *map(str, arguments)]
        subprocess_options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        return subprocess.run(command, env=self.env, cwd=self.directory, **subprocess_options)

    def create_token(self, name, *roles):
        adduser_process = self.run_management_command("adduser", name, *(f"--role={role}" for role in roles), "--token")
        assert adduser_process.returncode == 0, adduser_process.stderr
        return adduser_process.stdout.split()[-1]

    def connect_as_new_person(self, name, *roles):
        return self.connect_with_token(self.create_token(name, *roles))

    def connect_with_token(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return LiveSite(self, httpx2.Client(base_url=f"{self.url}/api", headers=headers, timeout=30, trust_env=False))


@dataclass
class LiveSite:
    stack: ServiceStack
    api: httpx2.Client

    def submit_run(self, *turns, **options):
        tag = uuid.uuid4().hex
        response = self.api.post("/runs", json={"prompt": build_prompt(tag, *turns), **options})
        assert response.status_code == 201, response.text
        return RemoteRun(self, self.stack.mock_api, tag, response.json()["id"])

    def submit_decision(self, call, verdict="approve", **fields):
        decision = {"verdict": verdict, "digest": call["digest"], **fields}
        return self.api.post(f"/calls/{call['id']}/decision", json=decision).status_code


@dataclass
class RemoteRun(MockApiLogMixin):
    site: LiveSite
    mock_api: MockApiServer
    tag: str
    id: str

    def get_run_state(self):
        response = self.site.api.get(f"/runs/{self.id}")
        return response.json() if response.is_success else {"status": f"HTTP {response.status_code}"}

    def wait_for_status(self, status, timeout_seconds=40):
        try:
            return wait_until(
                lambda: (state := self.get_run_state())["status"] == status and state, status, timeout_seconds
            )
        except TimeoutError:
            raise AssertionError(f"Run is not {status} after {timeout_seconds} s: {self.get_run_state()}") from None

    def list_calls(self, status):
        return (
            self.site.api.get("/calls", params={"run": self.id, "status": status, "limit": 500}).json().get("items", [])
        )

    def wait_for_calls(self, expected_count=1, status="pending", timeout_seconds=40):
        return wait_until(
            lambda: len(calls := self.list_calls(status)) == expected_count and calls,
            f"{expected_count} {status} calls",
            timeout_seconds,
        )
