"""Tests of read-only marks, with a real MCP server's tool behind the real gate."""

import json
import sys
from pathlib import Path

import pytest

from tests.api.test_rules import list_admin_events
from tests.support.mock_api import build_tool_turn
from tests.support.policy_fixtures import JsonApiClient
from tools.mcp import server

pytestmark = pytest.mark.once
ADD_TURN = build_tool_turn("calc__add", a=1)


@pytest.fixture
def calculator_server(tmp_path, monkeypatch):
    script_path = Path(__file__).parents[1] / "tools" / "mcp" / "sdk_server.py"
    server_configs = {
        "calc": {"command": sys.executable, "args": [str(script_path)]},
        "gone": {"command": str(tmp_path / "no")},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": server_configs}))
    monkeypatch.setenv("SAYSO_MCP_CONFIG", str(tmp_path / "mcp.json"))
    monkeypatch.setattr(server, "CALL_MAX_AGE_SECONDS", 0)
    yield
    while server._servers:
        server._servers.popitem()[1].close()


def test_read_only_mark_requires_admin_and_skips_review_until_fingerprint_changes(
    app, admin, admin_api, calculator_server
):
    def get_add_tool():
        return next(tool for tool in admin_api("get", "tools")["items"] if tool["name"] == "calc__add")

    def submit_run(*turns):
        return app.submit_run(*turns, "Done.", agent="a")

    page_client, mark_path = app.create_page_client(admin), "tools/calc__add/read-only"
    page_html = page_client.get("/tools/servers").text
    assert "claims to only read" in page_html
    assert "does not work" in page_html
    admin_api.create_agent("a", "calc__*")
    add_tool = get_add_tool()
    assert (add_tool["read_only_hint"], add_tool["gated"]) == (True, True)
    assert list(
        admin_api.get_validation_problems("rules", name="r", tool="calc__add", action="deny", when="input.c > 1")
    ) == ["when"]
    run = submit_run(ADD_TURN)
    app.submit_decision(run.get_pending_call())
    assert "3" in run.list_tool_results()[0]["text"]

    mark_body = {"fingerprint": add_tool["fingerprint"]}
    JsonApiClient(app.create_api_client(app.reviewer))("put", mark_path, mark_body, expected_status=403)
    admin_api("put", "tools/pay/read-only", mark_body, expected_status=409)
    admin_api("put", mark_path, mark_body, expected_status=204)
    assert submit_run(ADD_TURN).list_call_statuses() == ["succeeded"]
    page_client.post("/tools/calc__add/unmark")
    assert submit_run(ADD_TURN).list_call_statuses() == ["pending"]
    page_client.post("/tools/calc__add/mark", mark_body)
    assert not get_add_tool()["gated"]
    assert [event.kind for event in list_admin_events("tool.")] == ["tool.marked", "tool.unmarked", "tool.marked"]

    run = submit_run(build_tool_turn("calc__redefine"), ADD_TURN)
    app.submit_decision(run.get_pending_call())
    assert run.list_call_statuses() == ["succeeded", "pending"]
    assert "mark withdrawn" in page_client.get("/tools/servers").text
    admin_api("put", mark_path, mark_body, expected_status=409)
    admin_api("delete", mark_path, expected_status=204)
