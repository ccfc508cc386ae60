"""Tests of the built wheel, startup errors, deployment checks and migrations."""

import re
import shutil
import subprocess
import sys
import venv
from importlib import metadata

import httpx2
import pytest
from packaging.requirements import Requirement

from tests.support.mock_api import PROJECT_DIRECTORY, build_tool_turn
from tests.support.processes import ManagedProcess
from tests.support.service_stack import ServiceStack

pytestmark = pytest.mark.once
USER_TOOLS_SOURCE = '''
from pathlib import Path
from tools import tool

@tool
def note(text: str) -> str:
    """Write a note."""
    Path("note.txt").write_text(text)
    return "Noted."
'''


def link_requirements(requirements, site_packages, linked_extras):
    """Symlink `requirements` and their dependencies into `site_packages`, so that no package index is needed.

    `linked_extras` maps each distribution name to the extras that are already linked.
    """
    for requirement in requirements:
        for extra_name in {"", *requirement.extras} - linked_extras.setdefault(requirement.name, set()):
            linked_extras[requirement.name].add(extra_name)
            distribution = metadata.distribution(requirement.name)
            assert distribution.version in requirement.specifier
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (site_packages / name).exists():
                    (site_packages / name).symlink_to(distribution.locate_file(name))
            dependencies = [Requirement(line) for line in distribution.requires or []]
            link_requirements(
                [
                    dependency
                    for dependency in dependencies
                    if not dependency.marker or dependency.marker.evaluate({"extra": extra_name})
                ],
                site_packages,
                linked_extras,
            )


@pytest.fixture(scope="module")
def sayso_command(tmp_path_factory):
    """The path of the `sayso` command in a new virtual environment that has only the wheel and its dependencies."""
    directory = tmp_path_factory.mktemp("install")
    shutil.copytree(
        PROJECT_DIRECTORY,
        directory / "source",
        ignore=shutil.ignore_patterns(".*", "sayso-data", "build", "*.egg-info"),
    )
    pip_command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline_flags = ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip_command, "wheel", *offline_flags, "--no-build-isolation", "-w", directory, directory / "source"],
        check=True,
    )
    venv.create(directory / "env")
    subprocess.run(
        [*pip_command, "--python", directory / "env/bin/python", "install", *offline_flags, *directory.glob("*.whl")],
        check=True,
    )
    [site_packages] = directory.glob("env/lib/*/site-packages")
    [distribution] = metadata.distributions(name="sayso", path=[str(site_packages)])
    requirements = map(Requirement, distribution.requires)
    link_requirements(
        [requirement for requirement in requirements if not requirement.marker or requirement.marker.evaluate()],
        site_packages,
        {},
    )
    return directory / "env/bin/sayso"


def test_installed_wheel_completes_run_and_serves_assets_from_any_directory(sayso_command):
    with ServiceStack(use_servers=False, SAYSO_TOOLS="own_tools") as stack:
        (stack.directory / "own_tools.py").write_text(USER_TOOLS_SOURCE)
        command, log_path = [sayso_command, "up", "--port", stack.port], stack.directory / "sayso.log"
        stack.processes["sayso"] = ManagedProcess(
            command, log_path, stack.is_server_healthy, env=stack.env, cwd=stack.directory
        )
        site = stack.connect_as_new_person("operator", "submitter", "reviewer")
        run = site.submit_run(build_tool_turn("note", text="from a wheel"), "Done.")
        site.submit_decision(run.wait_for_calls()[0])
        assert run.wait_for_status("completed")["answer"] == "Done."
        assert (stack.directory / "note.txt").read_text() == "from a wheel"

        with httpx2.Client(base_url=stack.url, follow_redirects=True, trust_env=False) as client:
            asset_paths = re.findall(r'"(/static/[^"]+)"', client.get("/").raise_for_status().text)
            assert asset_paths
            assert {client.get(asset_path).status_code for asset_path in asset_paths} == {200}


def test_wheel_contains_every_package_file(sayso_command):
    [site_packages] = sayso_command.parents[1].glob("lib/*/site-packages")
    source_directory = sayso_command.parents[2] / "source"
    source_paths = [
        file
        for name in ("agentsite", "approvals", "templates", "tools")
        for file in (source_directory / name).rglob("*.*")
    ]
    missing_files = [
        file
        for file in source_paths
        if file.suffix != ".pyc" and not (site_packages / file.relative_to(source_directory)).exists()
    ]
    assert missing_files == []


def test_tool_module_import_error_aborts_startup():
    with ServiceStack(use_servers=False, SAYSO_TOOLS="own_tools") as stack:
        (stack.directory / "own_tools.py").write_text("import not_installed\n")
        completed_process = stack.run_management_command("up", "--port", stack.port)
    assert completed_process.returncode == 1
    assert "own_tools: ModuleNotFoundError: No module named 'not_installed'" in completed_process.stderr


def test_deployment_checks_pass_with_https_url():
    with ServiceStack(use_servers=False, SAYSO_URL="https://sayso.example.com") as stack:
        completed_process = stack.run_management_command("check", "--deploy", "--fail-level", "WARNING")
        assert completed_process.returncode == 0, completed_process.stderr
        assert {key_path.stat().st_mode & 0o077 for key_path in (stack.directory / "data/keys").iterdir()} == {0}


def test_migrations_match_models():
    with ServiceStack(use_servers=False) as stack:
        assert stack.run_management_command("makemigrations", "--check", "--dry-run").returncode == 0
