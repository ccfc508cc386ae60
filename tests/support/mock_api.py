"""Helpers that start the mock API, build its scripts and read its request log."""

import json
import sys
from pathlib import Path

import httpx2

from tests.support.processes import ManagedProcess, build_port_probe

PROJECT_DIRECTORY = Path(__file__).parents[2]


def build_prompt(tag, *turns):
    """Return a prompt that makes the mock API respond with `turns`, with each `$tag` replaced by `tag`."""
    return "SCRIPT:" + json.dumps({"tag": tag, "turns": turns}).replace("$tag", tag)


def build_tool_turn(name, /, **arguments):
    """Return a turn with one call of the tool `name` with `arguments`."""
    return {"calls": [[name, arguments]]}


def merge_turns(*turns):
    """Return one turn with the calls of all `turns`."""
    return {"calls": [call for turn in turns for call in turn["calls"]]}


class MockApiServer:
    def __init__(self, directory, port):
        command = [sys.executable, "-m", "tests.support.mock_api_app", port]
        self.process = ManagedProcess(
            command, directory / "mock_api.log", build_port_probe(port), cwd=PROJECT_DIRECTORY
        )
        self.url = f"http://127.0.0.1:{port}"
        self.http_client = httpx2.Client(base_url=self.url, trust_env=False, timeout=30)

    def get_request_totals(self):
        return self.http_client.get("/totals").json()


class MockApiLogMixin:
    """Accessors for the mock API's log of one run. Requires the attributes `mock_api` and `tag`."""

    def get_request_log(self):
        return self.mock_api.http_client.get("/log", params={"tag": self.tag}).json()

    def list_model_requests(self):
        return self.get_request_log()["requests"]

    def list_side_effects(self):
        return self.get_request_log()["effects"]

    def list_tool_results(self):
        """Return the tool results of the latest request, each with its JSON-encoded content under `text`."""
        messages = self.get_request_log()["last"]["messages"]
        block_lists = [message["content"] for message in messages if isinstance(message["content"], list)]
        result_blocks = [block for blocks in block_lists for block in blocks if block["type"] == "tool_result"]
        return [{**block, "text": json.dumps(block.get("content"), ensure_ascii=False)} for block in result_blocks]
