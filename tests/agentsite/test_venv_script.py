"""Tests of `bin/venv`."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.mock_api import PROJECT_DIRECTORY

pytestmark = pytest.mark.once


@pytest.fixture
def checkout_directory(tmp_path):
    """A checkout directory with a `.venv` whose Python fails the version check."""
    shutil.copytree(PROJECT_DIRECTORY / "bin", tmp_path / "bin")
    shutil.copy(PROJECT_DIRECTORY / ".python-version", tmp_path)
    (tmp_path / "requirements.txt").touch()
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(shutil.which("false"))
    return tmp_path


def run_venv_script(checkout_directory, python):
    environment = os.environ | {"PYTHON": python, "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    return subprocess.run(
        [checkout_directory / "bin/venv", "requirements.txt"], env=environment, capture_output=True, text=True
    )


def test_outdated_venv_is_recreated(checkout_directory):
    assert "Recreating .venv" in run_venv_script(checkout_directory, sys.executable).stdout
    assert subprocess.check_output([checkout_directory / ".venv/bin/python", "-V"], text=True).split()[1] in sys.version


def test_unsupported_python_prints_installation_command_and_keeps_venv(checkout_directory):
    completed_process = run_venv_script(checkout_directory, "false")
    assert completed_process.returncode == 1 and "uv python install 3.15" in completed_process.stderr
    assert (checkout_directory / ".venv/bin/python").is_symlink()
