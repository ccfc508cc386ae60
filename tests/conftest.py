"""Pytest hooks, and the fixtures that all test packages share."""

import os
from contextlib import contextmanager

import pytest

from tests import environment
from tests.support.in_process_app import InProcessApp
from tests.support.mock_api import MockApiServer
from tests.support.processes import find_postgres_bin_directory
from tests.support.service_stack import ServiceStack

pytest_plugins = [
    "tests.support.account_fixtures",
    "tests.support.audit_fixtures",
    "tests.support.browser",
    "tests.support.policy_fixtures",
    "tests.support.search_fixtures",
]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Tests must not be skipped when CI is set: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    if environment.USE_SERVERS:
        items[:] = [item for item in items if not item.get_closest_marker("sqlite_only")]
    for item in items:
        if item.nodeid.startswith("tests/tools/"):
            item.add_marker("once")


@pytest.fixture(scope="session")
def postgres_url():
    """The superuser URL of a temporary PostgreSQL server."""
    if not find_postgres_bin_directory():
        pytest.skip("PostgreSQL is not installed")
    return environment.get_postgres_url()


@pytest.fixture(scope="session")
def mock_api():
    server = MockApiServer(environment.TEMP_DIRECTORY, environment.MOCK_API_PORT)
    yield server
    server.process.kill_process_tree()


@contextmanager
def assert_no_api_violations(mock_api):
    """Fail the test if `mock_api` receives a request that the Messages API would reject."""
    initial_count = len(mock_api.get_request_totals()["violations"])
    yield
    assert mock_api.get_request_totals()["violations"][initial_count:] == []


@pytest.fixture
def app(db, mock_api):
    """An `InProcessApp`. Also request `transactional_db` if other threads use the database."""
    with assert_no_api_violations(mock_api):
        yield InProcessApp(mock_api)


@pytest.fixture(scope="session")
def deployment():
    with ServiceStack(environment.USE_SERVERS) as stack:
        stack.start_sayso()
        yield stack.connect_as_new_person("operator", "submitter", "reviewer", "auditor", "admin")


@pytest.fixture
def live_site(deployment):
    """An API client with every role, connected to the deployment that all tests share."""
    with assert_no_api_violations(deployment.stack.mock_api):
        yield deployment
