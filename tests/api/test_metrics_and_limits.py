"""Tests of the metrics and health endpoints, and of the limits on load and request size."""

import uuid
from datetime import timedelta

import pytest
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from approvals.actions.validation import MAX_TASK_CHARACTERS
from approvals.agent.driver import RunDriver
from approvals.api import auth
from approvals.models import Worker
from approvals.worker import sweep
from tests.support.mock_api import build_tool_turn


def test_metrics_report_queue_depth_run_statuses_and_error_counts(app):
    app.submit_run(build_tool_turn("pay", tag="$tag"), "Done.")
    app.submit_decision(
        app.submit_run(
            build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out"), "Done."
        ).get_pending_call()
    )
    app.submit_run({"text": "Done.", "fail": [529, 429, 529, 401]})
    RunDriver(app.submit_run("Done.", drive=False).id, app.worker).acquire_run()
    sweep.recover_orphaned_runs(set)

    metrics_text = app.create_api_client(app.create_person("auditor1", "auditor")).get("/api/metrics").content.decode()
    samples = [sample for family in text_string_to_metric_families(metrics_text) for sample in family.samples]
    metric_values = {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}
    assert metric_values.pop("sayso_queue_age_seconds") > metric_values.pop("sayso_run_wait_seconds") > 0
    assert metric_values == {
        "sayso_queue_depth": 1,
        "sayso_unknown_calls": 1,
        "sayso_runs queued": 1,
        "sayso_runs running": 0,
        "sayso_runs waiting": 2,
        "sayso_workers": 0,
        "sayso_paused": 0,
        "sayso_problem data_directory": 0,
        "sayso_problem stuck_runs": 0,
        "sayso_problem clock": 0,
        "sayso_takeovers_total": 1,
        "sayso_model_errors_total rate_limit": 1,
        "sayso_model_errors_total passing": 2,
        "sayso_model_errors_total lasting": 1,
    }


def test_metrics_require_authorized_token(app, client):
    clients = client, app.create_api_client(app.reviewer), app.create_api_client(app.create_person("admin1", "admin"))
    assert [api_client.get("/api/metrics").status_code for api_client in clients] == [401, 403, 200]


def test_healthz_counts_live_workers_for_any_host_header(db, client):
    for lease_seconds in (-60, 60):
        Worker.objects.create(
            id=uuid.uuid4(), host="h", pid=1, lease_until=timezone.now() + timedelta(seconds=lease_seconds)
        )
    assert client.get("/healthz", headers={"Host": "pod.example.com"}).json() == {"status": "ok", "workers": 1}


def test_unfinished_run_limit_returns_429_until_run_ends(app, settings):
    settings.SAYSO_MAX_UNFINISHED_RUNS, api_client = 2, app.create_api_client(app.submitter)

    def post_task():
        return api_client.post("/api/runs", {"prompt": "Hello."}, "application/json")

    first_response, _, refused_response = post_task(), post_task(), post_task()
    assert (refused_response.status_code, "2 unfinished runs" in refused_response.json()["detail"]) == (429, True)
    api_client.post(f"/api/runs/{first_response.json()['id']}/cancel")
    assert post_task().status_code == 201


def test_request_rate_limit_applies_per_token(app, settings, monkeypatch):
    settings.SAYSO_MAX_REQUESTS_PER_SECOND, throttled_client, other_client = (
        2,
        app.create_api_client(app.submitter),
        app.create_api_client(app.reviewer),
    )
    monkeypatch.setattr(auth, "time", type("Clock", (), {"monotonic": lambda: 0}))
    monkeypatch.setattr(auth, "_request_counts", {})
    responses = [
        api_client.get("/api/calls")
        for api_client in (throttled_client, throttled_client, throttled_client, other_client)
    ]
    assert [response.status_code for response in responses] == [200, 200, 429, 200]
    assert "2 requests a second" in responses[2].json()["detail"] and responses[2]["Retry-After"]


@pytest.mark.parametrize(
    ("prompt_length", "expected_status", "expected_limit"),
    [(MAX_TASK_CHARACTERS + 1, 422, "200,000"), (2**25, 413, "32 MB")],
)
def test_oversized_task_error_names_limit(app, prompt_length, expected_status, expected_limit):
    response = app.create_api_client(app.submitter).post(
        "/api/runs", {"prompt": "x" * prompt_length}, "application/json"
    )
    assert (response.status_code, expected_limit in response.json()["detail"]) == (expected_status, True)


def test_excessive_argument_depth_returns_limit_error_to_model(app):
    nested_list = []
    for _ in range(40):
        nested_list = [nested_list]
    run = app.submit_run(build_tool_turn("pay", tag=nested_list), "Done.")
    assert (run.status, run.list_call_statuses()) == ("completed", ["failed"])
    assert "32 levels" in run.list_tool_results()[0]["text"]
