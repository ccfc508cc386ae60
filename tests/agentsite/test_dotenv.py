"""Tests of parsing the `.env` file."""

import json
import subprocess
import sys

import pytest

from tests.support.mock_api import PROJECT_DIRECTORY

pytestmark = pytest.mark.once
PRINT_ENVIRONMENT_CODE = "import json, os, runpy, sys; runpy.run_path(sys.argv[1]); print(json.dumps(dict(os.environ)))"


def load_dotenv_in_subprocess(directory, content):
    (directory / ".env").write_bytes(content)
    command = [sys.executable, "-c", PRINT_ENVIRONMENT_CODE, PROJECT_DIRECTORY / "agentsite/settings/environment.py"]
    return subprocess.run(command, cwd=directory, env={"SET": "outside"}, capture_output=True, text=True)


def test_dotenv_parses_common_syntax_and_does_not_override_environment(tmp_path):
    lines = ["\ufeffA=1", "B = two  # why", "  # note", "  export C='p$ss #1'", "D=a#b${A} ", 'E="Müller"', "SET=file"]
    variables = json.loads(load_dotenv_in_subprocess(tmp_path, "\r\n".join(lines).encode()).stdout)
    assert [variables[name] for name in (*"ABCDE", "SET")] == ["1", "two", "p$ss #1", "a#b${A}", "Müller", "outside"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"A=1\n\nKEY: password1\n", "Line 3 of .env"),
        (b"password1", "Line 1 of .env"),
        ("KEY=password1".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_invalid_dotenv_aborts_startup_without_printing_its_content(tmp_path, content, message):
    completed_process = load_dotenv_in_subprocess(tmp_path, content)
    assert completed_process.returncode == 1
    assert message in completed_process.stderr
    assert "password1" not in completed_process.stderr
