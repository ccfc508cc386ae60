"""Tests that a rediss:// broker URL verifies the certificate of a real Redis server on loopback."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.mock_api import PROJECT_DIRECTORY
from tests.support.processes import ManagedProcess, build_port_probe, find_free_port
from tests.tools.conftest import tls_certificate as tls_certificate

pytestmark = pytest.mark.once
CONNECT_SCRIPT = "from agentsite.celery import app; app.connection_for_write().channel().client.ping()"


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory, tls_certificate):
    """The port of a Redis server whose self-signed certificate names 127.0.0.1 but not localhost, and its path."""
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed")
    directory, port, pem_path = tmp_path_factory.mktemp("redis"), find_free_port(), tls_certificate.path
    command = ["redis-server", "--bind", "127.0.0.1", "--port", 0, "--tls-port", port, "--save", ""]
    command += ["--tls-cert-file", pem_path, "--tls-key-file", pem_path, "--tls-auth-clients", "no"]
    process = ManagedProcess(command, directory / "redis.log", build_port_probe(port), cwd=directory)
    yield port, pem_path
    process.kill_process_tree()


@pytest.mark.parametrize(
    ("url_template", "expected_error"),
    [
        ("rediss://127.0.0.1:{port}/0?ssl_ca_certs={ca_path}", ""),
        ("rediss://127.0.0.1:{port}/0", "CERTIFICATE_VERIFY_FAILED"),
        ("rediss://localhost:{port}/0?ssl_ca_certs={ca_path}", "Hostname mismatch"),
        ("rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_NONE", "REDIS_URL must not disable"),
        ("rediss://localhost:{port}/0?ssl_ca_certs={ca_path}&ssl_check_hostname=False", "REDIS_URL must not disable"),
        ("rediss://127.0.0.1:{port}/0?ssl_ca_certs={ca_path}.missing", "ssl_ca_certs in REDIS_URL"),
    ],
)
def test_broker_connects_only_to_verified_server(tls_redis, tmp_path, url_template, expected_error):
    port, ca_path = tls_redis
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(PROJECT_DIRECTORY)}
    env["REDIS_URL"] = url_template.format(port=port, ca_path=ca_path)
    process = subprocess.run(
        [sys.executable, "-c", CONNECT_SCRIPT], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == bool(expected_error) and expected_error in process.stderr, process.stderr
