"""Tests of how model responses are parsed and included in later requests."""

import json

import httpx2
import pytest

from approvals.agent.providers import messages_api
from approvals.agent.providers.stream import ModelResponse
from approvals.agent.worker_state import InterruptibleWait
from tests.agent.test_loop import send_follow_up
from tests.support import mock_api_app

pytestmark = pytest.mark.once
TEXT_BLOCK = {"type": "text", "text": "Done."}
THINKING_BLOCK = {"type": "redacted_thinking", "data": "abc"}


@pytest.mark.parametrize(
    ("turn", "expected_contents"),
    [
        ({"thinking": True}, []),
        ({"thinking": True, "text": "\n\n"}, []),
        ({"blocks": [TEXT_BLOCK, THINKING_BLOCK]}, [[TEXT_BLOCK]]),
    ],
)
def test_transcript_omits_blank_responses_and_trailing_thinking_blocks(app, turn, expected_contents):
    run = app.submit_run(turn)
    send_follow_up(app, run, "Still here.")
    assert [
        message["content"] for message in run.get_request_log()["last"]["messages"] if message["role"] == "assistant"
    ] == expected_contents
    assert run.list_events("model.replied")[0].data["left_out"]


def test_stream_parser_ignores_gateway_ping_and_done_events():
    events = mock_api_app.build_stream_events(
        mock_api_app.build_message({"model": "m", "messages": []}, "tag", {"text": "Done."})
    )
    body = b"event: ping\ndata: \n\n" + mock_api_app.encode_events(events) + b"data: [DONE]\n\n"
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=body)
    response.request = httpx2.Request("POST", "http://127.0.0.1/")
    assert messages_api._read_stream(response, InterruptibleWait(1)).content == [TEXT_BLOCK]


def test_request_is_retried_without_container_that_is_not_found(app, monkeypatch):
    requested_containers = []

    def fake_request_model_response(body, wait):
        requested_containers.append(container_id := json.loads(body).get("container"))
        if container_id:
            raise messages_api.ModelRequestError(
                f"The API said (404): Container not found: {container_id}", is_retryable=False
            )
        return ModelResponse([TEXT_BLOCK], "end_turn", container="container_1")

    monkeypatch.setattr(messages_api, "request_model_response", fake_request_model_response)
    run = app.submit_run()
    send_follow_up(app, run)
    assert (run.status, requested_containers) == ("completed", [None, "container_1", None])
