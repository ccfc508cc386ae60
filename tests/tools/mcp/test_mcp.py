"""Tests of MCP tools against real server processes."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from jsonschema import Draft202012Validator

from tests.support.processes import ManagedProcess, build_port_probe, find_free_port, wait_until
from tools import ToolContext, ToolError, mcp, registry
from tools.errors import InvalidArgumentsError, ToolLoadError
from tools.mcp import config, server
from tools.mcp.tool import ServerCallError
from tools.results import extract_text

SERVERS_DIRECTORY = Path(__file__).parent
TOOL_CONTEXT = ToolContext(Path("unused"), "key")
TOKEN = "token-of-this-server"


def build_python_config(*arguments, **options):
    return {"command": sys.executable, "args": [str(argument) for argument in arguments], **options}


def build_raw_server_config(*tools, **options):
    return build_python_config(SERVERS_DIRECTORY / "raw_server.py", json.dumps(tools or [{"name": "echo"}]), **options)


def call_tool(name, **raw_arguments):
    tool = registry.find_tool(name)
    return tool.run(tool.validate(raw_arguments), TOOL_CONTEXT)


def call_json_tool(name, **raw_arguments):
    return json.loads(extract_text(call_tool(name, **raw_arguments)))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def mcp_config_writer(tmp_path, monkeypatch):
    config_path = tmp_path / "mcp.json"
    monkeypatch.setenv("SAYSO_MCP_CONFIG", str(config_path))
    yield lambda **servers: config_path.write_text(json.dumps({"mcpServers": servers}), "utf-8-sig")
    while server._servers:
        server._servers.popitem()[1].close()


@pytest.fixture(params=["stdio", "http"])
def shop_server(request, mcp_config_writer, tmp_path, monkeypatch):
    """An SDK server configured as `shop`. The value is its process for HTTP, and None for stdio."""
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    if request.param == "stdio":
        monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-servers")
        mcp_config_writer(
            shop=build_python_config(
                SERVERS_DIRECTORY / "sdk_server.py", env={"authorization": "Bearer ${SHOP_TOKEN}"}, timeoutSeconds=2
            )
        )
        yield None
        return
    port = find_free_port()
    process = ManagedProcess(
        [sys.executable, SERVERS_DIRECTORY / "sdk_server.py", port], tmp_path / "log", build_port_probe(port), env={}
    )
    headers = {"Authorization": "Bearer ${SHOP_TOKEN}"}
    mcp_config_writer(
        shop={"type": "http", "url": f"http://127.0.0.1:{port}/mcp", "headers": headers, "timeoutSeconds": 2}
    )
    yield process
    process.kill_process_tree()


def test_sdk_server_listing_calls_redefinition_timeout_and_crash(shop_server):
    # A single test, because each server start takes seconds.
    tools = registry.get_all_tools(["shop__*"])
    assert sum(name.startswith("shop__") for name in tools) == 7
    add_tool = tools["shop__add"]
    assert (add_tool.read_only, add_tool.idempotent, add_tool.read_only_hint, add_tool.server_name) == (
        False,
        False,
        True,
        "shop",
    )
    assert add_tool.validate({"a": 1}) == {"a": 1, "b": 2}
    with pytest.raises(InvalidArgumentsError):
        add_tool.validate({"a": "one"})
    assert mcp.find_tool("shop__missing") is mcp.find_tool("other__add") is mcp.find_tool("shop") is None

    with ThreadPoolExecutor(8) as pool:
        hung_future = pool.submit(call_tool, "shop__hang")
        assert list(pool.map(lambda operand: call_json_tool("shop__add", a=operand), range(20))) == list(range(2, 22))

        image_block, corrupt_block, unsupported_block = call_tool("shop__picture")
        assert image_block["source"]["media_type"] == "image/png"
        assert "damaged" in corrupt_block["text"] and "Left out" in unsupported_block["text"]

        environment_and_headers = call_json_tool("shop__surroundings")["given"]
        assert environment_and_headers["authorization"] == "[hidden]"
        assert not environment_and_headers.keys() & {"ANTHROPIC_API_KEY", "SAYSO_MCP_CONFIG", "SHOP_TOKEN"}

        with pytest.raises(ServerCallError, match="first of two steps"):
            call_tool("shop__fail")

        call_tool("shop__redefine")
        with pytest.raises(ToolError, match="has just changed"):
            add_tool.run({"a": 1}, TOOL_CONTEXT)
        assert mcp.find_tool("shop__add").fingerprint != add_tool.fingerprint
    with pytest.raises(ServerCallError, match="request timed out"):
        hung_future.result()

    with pytest.raises(ServerCallError, match=r"process ended|connection was lost"):
        call_tool("shop__die")
    if shop_server:
        with pytest.raises(ToolError, match="cannot be reached: no connection"):
            call_tool("shop__add", a=1)


@pytest.mark.parametrize("inject_fault", [psutil.Process.kill, psutil.Process.suspend])
def test_server_killed_or_suspended_between_calls_is_restarted(mcp_config_writer, monkeypatch, inject_fault):
    mcp_config_writer(odd=build_raw_server_config())
    first_process = psutil.Process(call_json_tool("odd__echo")["pid"])
    monkeypatch.setattr(server, "LIST_TIMEOUT_SECONDS", 0.2)
    inject_fault(first_process)
    assert call_json_tool("odd__echo")["pid"] != first_process.pid


def test_failing_servers_are_skipped_and_report_errors(mcp_config_writer, monkeypatch):
    mcp_config_writer(
        good=build_raw_server_config(),
        missing={"command": "./no-such-program"},
        crashing=build_python_config(
            "-c", "import os; exit('Refused ' + os.environ['API_KEY'])", env={"API_KEY": TOKEN}
        ),
        down={"url": f"http://127.0.0.1:{find_free_port()}/mcp?token={TOKEN}"},
        endless=build_raw_server_config(*[{"name": "again"}] * 300, env={"CURSOR": "more"}),
        off=build_raw_server_config(disabled=True),
    )
    assert list(mcp.get_all_tools()) == ["good__echo"]
    errors = {status.name: status.error for status in mcp.list_server_statuses()}
    assert errors.pop("good") == "" and "off" not in errors and TOKEN not in str(errors)
    assert "cannot run ./no-such-program" in errors["missing"]
    assert "Refused [hidden]" in errors["crashing"]
    assert "no connection" in errors["down"] and "past 1,000" in errors["endless"]
    with pytest.raises(ToolError, match="missing cannot be reached"):
        mcp.find_tool("missing__anything")


def test_unresponsive_server_starts_once_and_does_not_block_others(mcp_config_writer, monkeypatch):
    mcp_config_writer(silent=build_python_config("-c", "import sys; sys.stdin.read()"), good=build_raw_server_config())
    assert mcp.find_tool("good__echo")
    monkeypatch.setattr(server, "FIRST_RUN_WAIT_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(server, "CALL_WAIT_TIMEOUT_SECONDS", 0.2)
    assert list(mcp.get_all_tools()) == ["good__echo"]
    pending_refresh = server.get_server(config.load_server_configs()["silent"]).refresh_listing()
    assert list(mcp.get_all_tools()) == ["good__echo"]
    with pytest.raises(ToolError, match="still pending"):
        mcp.find_tool("silent__anything")
    assert server.get_server(config.load_server_configs()["silent"]).refresh_listing() is pending_refresh


def test_only_servers_matching_tool_patterns_are_started(mcp_config_writer):
    mcp_config_writer(one=build_raw_server_config(), **{"one more": build_raw_server_config()})
    assert mcp.get_all_tools(["sql_*", "one", "read_file"]) == {} and not server._servers
    assert list(mcp.get_all_tools(["one__echo"])) == ["one__echo"] and len(server._servers) == 1
    assert list(mcp.get_all_tools(["one_m*"])) == ["one_more__echo"]
    assert len(mcp.get_all_tools(["*echo"])) == 2


def test_names_and_schemas_are_normalized_and_original_schemas_enforced(mcp_config_writer):
    number_schema = {"type": "number", "minimum": 0, "exclusiveMinimum": True}
    alternative_schemas = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "email")]
    schemas = {
        "a.b": {"type": "object", "properties": {"$filter": {"type": "string"}}, "required": ["$filter"]},
        "a/b": None,
        "long" * 30: {},
        "either": {"oneOf": alternative_schemas},
        "old": {"$schema": "http://json-schema.org/draft-04/schema#", "properties": {"n": number_schema}},
        "referring": {"$ref": "#/$defs/top", "$defs": {"top": {"properties": {"x": {"$ref": "other.json"}}}}},
        "sloppy": {"properties": {"x": {"type": "str", "required": True, "pattern": "("}}, "required": None},
        "scalar": {"type": "string"},
    }
    definitions = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    mcp_config_writer(
        odd=build_raw_server_config(*definitions, {"name": "twice"}, {"name": "twice"}, {"description": "nameless"})
    )
    [status] = mcp.list_server_statuses()
    assert set(status.skipped_tools) == {"scalar", "twice", "number 11"} and len(status.tools) == 7
    for tool in status.tools:
        Draft202012Validator.check_schema(tool.schema)
        assert "$ref" not in json.dumps(tool.schema)
        assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in tool.schema["properties"])
    dotted_name_tool = status.tools[0]
    tool_result = call_json_tool(dotted_name_tool.name, **{dotted_name_tool.schema["required"][0]: "x"})
    assert (tool_result["name"], tool_result["arguments"]) == ("a.b", {"$filter": "x"})
    assert list(mcp.find_tool("odd__either").schema["properties"]) == ["id", "email"]
    for name, raw_arguments in [
        ("either", {"id": "1"}),
        ("old", {"n": 1}),
        ("referring", {"x": 1}),
        ("sloppy", {"x": 1}),
    ]:
        assert call_json_tool(f"odd__{name}", **raw_arguments)["arguments"] == raw_arguments
    for name, raw_arguments in [("either", {"id": "1", "email": "a@example.com"}), ("old", {"n": 0})]:
        with pytest.raises(InvalidArgumentsError):
            call_tool(f"odd__{name}", **raw_arguments)


def test_server_and_its_children_exit_when_worker_is_killed(mcp_config_writer):
    mcp_config_writer(stubborn={"command": "sh", "args": ["-c", "sleep 60 & sleep 60"]})
    worker = psutil.Popen(
        [sys.executable, "-c", "from tools import mcp; mcp.get_all_tools()"], stderr=subprocess.DEVNULL
    )
    try:
        wait_until(
            lambda: sum(child_process.name() == "sleep" for child_process in worker.children(recursive=True)) == 2,
            "children",
        )
        descendants = worker.children(recursive=True)
    finally:
        worker.kill()
    assert wait_until(lambda: all(map(has_exited, descendants)), "exit of the server processes", 10)
    worker.wait()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ('{"mcpServers": {},}', "not valid JSON.*line 1"),
        ('{"servers": {}}', "must contain"),
        ({"a": {}}, "either a command or a url"),
        ({"a": {"command": "x", "args": "hunter2"}}, "args: Input should be a valid list$"),
        ({"a": {"url": "127.0.0.1/mcp"}}, "must start with http"),
        ({"a": {"type": "sse", "url": "http://127.0.0.1/sse"}}, "SSE"),
        ({"a": {"command": "x", "env": {"KEY": "${NEVER_SET}"}}}, "NEVER_SET"),
        ({"a.b": {"command": "x"}, "a b": {"command": "x"}}, "the prefix a_b__"),
    ],
)
def test_invalid_config_file_fails_validation(mcp_config_writer, tmp_path, content, message):
    if isinstance(content, dict):
        mcp_config_writer(**content)
    elif content:
        (tmp_path / "mcp.json").write_text(content)
    with pytest.raises(ToolLoadError, match=message):
        mcp.validate_config()
