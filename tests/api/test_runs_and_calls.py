"""Tests of the runs and calls API: validation, permissions, idempotency and concurrency."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from approvals.models import Run
from tests.support.in_process_app import InProcessRun
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns

PAYMENT_TURN = build_tool_turn("pay", tag="$tag")


def post_json(client, path, body=None, **options):
    return client.post(f"/api{path}", body or {}, content_type="application/json", **options)


def build_attachment(name, content):
    return {"name": name, "content_base64": base64.b64encode(content).decode()}


@pytest.mark.parametrize(
    ("body", "expected_field"),
    [
        ({"x": 1}, "prompt"),
        ({"prompt": " \n"}, "prompt"),
        ({"prompt": "x" * 200_001}, "prompt"),
        ({"prompt": "a\0b"}, "prompt"),
        ({"prompt": "a\udc80b"}, "prompt"),
        ({"prompt": "Hi", "max_turns": 0}, "max_turns"),
        ({"prompt": "Hi", "max_turns": 1001}, "max_turns"),
        ({"prompt": "Hi", "max_turn": 5}, "max_turn"),
        ({"prompt": "Hi", "agent": "nobody"}, "agent"),
        ({"prompt": "Hi", "model": "two words"}, "model"),
        ({"prompt": "Hi", "model": "scripted-demo"}, "model"),
        ({"prompt": "Hi", "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"prompt": "Hi", "tool_choice": {"type": "auto", "name": "pay"}}, "tool_choice"),
        ({"prompt": "Hi", "model": "claude-opus-4-8", "tool_choice": {"type": "tool", "name": "x"}}, "tool_choice"),
        ({"prompt": "Hi", "attachments": [build_attachment("a.pdf", b"%PDF-1.4 torn")]}, "attachments"),
    ],
)
def test_validation_error_names_invalid_task_field(app, body, expected_field):
    response = post_json(app.create_api_client(app.submitter), "/runs", body)
    assert (response.status_code, Run.objects.count()) == (422, 0)
    assert expected_field in response.json()["problems"]


@pytest.mark.parametrize(
    "body", [b"{", b"\xff", b"[]", b"", b"[" * 100_000, b'{"prompt": "Hi", "\\ud800": 1}', b"x" * 33 * 2**20], ids=len
)
def test_malformed_body_returns_json_error(app, body):
    response = app.create_api_client(app.submitter).post("/api/runs", body, content_type="application/json")
    assert response.status_code in (400, 413, 422)
    assert response.json()["detail"]


def test_idempotency_key_is_scoped_to_person(app):
    submitter_client, other_client = (
        app.create_api_client(app.submitter),
        app.create_api_client(app.create_person("other", "submitter")),
    )
    request_options = {"headers": {"Idempotency-Key": "order-17"}}
    run_ids = [
        post_json(client, "/runs", {"prompt": "Hi"}, **request_options).json()["id"]
        for client in (submitter_client, submitter_client, other_client)
    ]
    assert run_ids[0] == run_ids[1] != run_ids[2]
    assert post_json(submitter_client, "/runs", {"prompt": "Another"}, **request_options).status_code == 422


def test_attachments_are_stored_in_workspace_and_images_sent_to_model(app):
    Image.new("RGB", (8, 8)).save(image_buffer := io.BytesIO(), "PNG")
    client, attachments = (
        app.create_api_client(app.submitter),
        [build_attachment("../a.html", b"<b>x"), build_attachment("p.png", image_buffer.getvalue())],
    )
    run_id = post_json(
        client, "/runs", {"prompt": build_prompt("attached", "Seen."), "attachments": attachments}
    ).json()["id"]
    app.drive_queued_runs()
    content_blocks = InProcessRun(app.mock_api, "attached", run_id).get_request_log()["last"]["messages"][0]["content"]
    assert [block["type"] for block in content_blocks] == ["image", "text", "text"]
    assert [file_item["path"] for file_item in client.get(f"/api/runs/{run_id}/files").json()["items"]] == [
        "a.html",
        "p.png",
    ]
    download_response = client.get(f"/api/runs/{run_id}/files/a.html")
    assert (b"".join(download_response), download_response["Content-Type"]) == (b"<b>x", "application/octet-stream")
    assert client.get(f"/api/runs/{run_id}/files/../../keys/django.key").status_code == 404


@pytest.mark.parametrize(
    ("role", "can_view_gated", "can_view_ungated"), [("submitter", 0, 0), ("reviewer", 1, 0), ("auditor", 1, 1)]
)
def test_run_visibility_depends_on_role_and_review(app, role, can_view_gated, can_view_ungated):
    client = app.create_api_client(app.create_person("other", role))
    for run, can_view in (
        (app.submit_run(PAYMENT_TURN), can_view_gated),
        (app.submit_run(build_tool_turn("lookup"), "Done."), can_view_ungated),
    ):
        for path in (f"/runs/{run.id}", f"/runs/{run.id}/files", f"/calls/{run.list_calls()[0].id}"):
            assert client.get(f"/api{path}").status_code == (200 if can_view else 404)
        assert len(client.get(f"/api/calls?run={run.id}").json()["items"]) == can_view
        assert post_json(client, f"/runs/{run.id}/messages", {"prompt": "Mine now"}).status_code in (403, 404)


def test_api_refuses_session_cookie_and_token_of_inactive_person(app):
    assert app.create_page_client(app.submitter).get("/api/calls").status_code == 401
    client = app.create_api_client(app.submitter)
    app.update_policy_row(app.submitter, is_active=False)
    assert client.get("/api/calls").status_code == 401


def test_decision_batch_returns_status_code_per_decision(app):
    run = app.submit_run(merge_turns(PAYMENT_TURN, build_tool_turn("pay", tag="$tag", amount=2)), "Done.")
    valid_decision, other_decision = (
        {"id": str(call.id), "verdict": "approve", "digest": call.digest} for call in run.list_calls()
    )
    response = post_json(
        app.create_api_client(app.reviewer),
        "/decisions",
        {"decisions": [valid_decision, other_decision | {"digest": "0"}]},
    )
    assert [decision_result["code"] for decision_result in response.json()["items"]] == [200, 409]


def test_response_fields_match_openapi_schemas(app, client):
    run, api_client = app.submit_run(PAYMENT_TURN), app.create_api_client(app.submitter)
    schemas = client.get("/api/openapi.json").json()["components"]["schemas"]
    assert api_client.get(f"/api/runs/{run.id}").json().keys() == schemas["RunOut"]["properties"].keys()
    assert (
        api_client.get(f"/api/calls/{run.get_pending_call().id}").json().keys()
        == schemas["CallOut"]["properties"].keys()
    )
    assert "//cdn" not in client.get("/api/docs").text


def test_exactly_one_concurrent_decision_succeeds(live_site):
    run = live_site.submit_run(PAYMENT_TURN, "Done.")
    [call], verdicts = run.wait_for_calls(), ["approve", "reject"] * 4
    with ThreadPoolExecutor(8) as pool:
        status_codes = list(pool.map(lambda verdict: live_site.submit_decision(call, verdict), verdicts))
    run.wait_for_status("completed")
    assert sorted(status_codes) == [200] + [409] * 7
    assert len(run.list_side_effects()) == (verdicts[status_codes.index(200)] == "approve")


def test_concurrent_decisions_on_calls_of_one_run_resume_run(live_site):
    run = live_site.submit_run(
        merge_turns(*(build_tool_turn("pay", tag="$tag", amount=amount) for amount in range(8))), "Done."
    )
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(live_site.submit_decision, run.wait_for_calls(8))) == {200}
    run.wait_for_status("completed")
    assert [effect["amount"] for effect in run.list_side_effects()] == list(range(8))


def test_concurrent_submissions_with_same_idempotency_key_create_one_run(live_site):
    def post_task(_):
        return live_site.api.post("/runs", json={"prompt": "Hi"}, headers={"Idempotency-Key": "same"}).json()["id"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(post_task, range(8)))) == 1
