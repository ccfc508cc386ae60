"""Fixtures that provide the deployment for fault injection."""

import pytest

from tests.faults.fault_injection import FAULT_SETTINGS, FaultInjectionSite
from tests.support.service_stack import ServiceStack


@pytest.fixture(scope="package")
def fault_deployment():
    with ServiceStack(use_servers=True, **FAULT_SETTINGS) as stack:
        stack.start_sayso("web")
        stack.start_sayso("worker")
        yield FaultInjectionSite(
            stack, stack.connect_as_new_person("operator", "submitter", "reviewer", "auditor", "admin").api
        )


@pytest.fixture
def fault_site(fault_deployment):
    """A deployment of PostgreSQL, Redis, a web server and one worker. Teardown resumes or restarts each process."""
    site = fault_deployment
    site.wait_for_workers(1)
    yield site
    if second_worker := site.stack.processes.pop("second", None):
        second_worker.kill_process_tree()
    for process in site.stack.processes.values():
        process.resume_process_tree() if process.root_process.poll() is None else process.start_process()
    assert site.stack.mock_api.get_request_totals()["violations"] == []
