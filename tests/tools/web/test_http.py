"""Tests of `http_request` against local HTTP servers."""

import gzip
import json
import socket
import time
from dataclasses import replace

import pytest

from tests.tools.call_helpers import build_preview, call_tool, list_preview_parts
from tools import Grants, ToolError, Unsuccessful
from tools.builtin.http import http_request
from tools.errors import InvalidArgumentsError
from tools.web import request, transport

OK_ROUTE = (200, {"Content-Type": "text/plain"}, b"Arrived")
SECRET = "s3cret/value+1"


@pytest.fixture
def context_factory(tool_context):
    return lambda *hosts: replace(tool_context, grants=Grants(hosts=hosts))


@pytest.fixture
def loopback_dns(monkeypatch):
    original_getaddrinfo = socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *arguments, **options: original_getaddrinfo("127.0.0.1", *arguments, **options),
    )


def build_redirect(status, location):
    return status, {"Location": location}, b""


def test_sent_request_matches_preview(context_factory, http_server_factory):
    server = http_server_factory(
        {"/orders": (201, {"Content-Type": "text/plain; charset=cp1254"}, "İade".encode("cp1254"))}
    )
    raw_arguments = {"method": "post", "url": f"{server.url}/a/../orders?q=é x#part", "json": {"name": "שלום"}}
    preview = build_preview(http_request, context_factory(server.host), **raw_arguments)
    assert not server.requests
    response = call_tool(http_request, context_factory(server.host), **raw_arguments)
    assert response.startswith("HTTP 201 Created\n")
    assert response.endswith("\n\nİade")
    [received_request] = server.requests
    assert list_preview_parts(preview, "fields")[0]["fields"] == [
        ["Method", received_request.command],
        ["URL", server.url + received_request.path],
    ]
    assert received_request.path == "/orders?q=%C3%A9%20x"
    assert list_preview_parts(preview, "text")[0]["text"] == received_request.body.decode()
    assert json.loads(received_request.body) == raw_arguments["json"]
    assert (received_request.headers["Content-Type"], received_request.headers["Idempotency-Key"]) == (
        "application/json",
        "key-1",
    )
    assert not http_request.read_only


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"url": "file:///notes.txt"},
        {"url": "example.com/path"},
        {"url": "https://example.com@example.org/"},
        {"url": "http://2130706433/"},
        {"method": "TRACE"},
        {"headers": {"Host": "example.org"}},
        {"headers": {"X-HTTP-Method-Override": "DELETE"}},
        {"headers": {"X-Note": "a\r\nX-More: b"}},
    ],
)
def test_misleading_url_method_or_header_fails_validation(invalid_arguments):
    with pytest.raises(InvalidArgumentsError):
        http_request.validate({"method": "GET", "url": "https://example.com/"} | invalid_arguments)


def test_host_grants_apply_to_requests_and_redirects(context_factory, http_server_factory):
    other_server = http_server_factory({"/": OK_ROUTE})
    server = http_server_factory({"/": build_redirect(302, other_server.url)})
    with pytest.raises(ToolError, match="has not been granted"):
        http_request(context_factory(server.host), "GET", other_server.url)
    assert "has not been granted" in call_tool(http_request, context_factory(server.host), method="GET", url=server.url)
    assert not other_server.requests
    assert call_tool(
        http_request, context_factory(server.host, other_server.host), method="GET", url=server.url
    ).endswith("Arrived")


def test_hostname_resolving_to_private_address_requires_private_grant(
    context_factory, http_server_factory, loopback_dns
):
    server = http_server_factory({"/": OK_ROUTE})
    url = f"http://api.example.com:{server.server_port}"
    server.routes["/hop"] = build_redirect(302, url)
    with pytest.raises(ToolError, match="not public"):
        call_tool(http_request, context_factory(url), method="GET", url=url)
    assert "not public" in call_tool(
        http_request, context_factory(url, server.host), method="GET", url=f"{server.url}/hop"
    )
    assert call_tool(http_request, context_factory(f"{url} private"), method="GET", url=url).endswith("Arrived")
    assert [received_request.path for received_request in server.requests] == ["/hop", "/"]
    assert server.requests[1].headers["Host"] == url.removeprefix("http://")


def test_certificate_must_match_hostname(
    context_factory, http_server_factory, tls_certificate, loopback_dns, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", tls_certificate.path)
    monkeypatch.setattr(transport, "_get_ssl_context", transport._get_ssl_context.__wrapped__)
    port = http_server_factory({"/": OK_ROUTE}, tls_certificate.server_context).server_port
    context = context_factory(f"*.example.com:{port} private")
    assert call_tool(http_request, context, method="GET", url=f"https://api.example.com:{port}").endswith("Arrived")
    with pytest.raises(ToolError, match=r"Nothing was sent.*certificate"):
        call_tool(http_request, context, method="GET", url=f"https://other.example.com:{port}")


@pytest.mark.parametrize(("status", "expected_methods"), [(303, ["POST", "GET"]), (302, ["POST"]), (307, ["POST"])])
def test_redirect_never_repeats_post(context_factory, http_server_factory, status, expected_methods):
    server = http_server_factory({"/": build_redirect(status, "/next"), "/next": OK_ROUTE})
    call_tool(http_request, context_factory(server.host), method="POST", url=server.url, body="pay")
    assert [received_request.command for received_request in server.requests] == expected_methods


def test_redirect_loop_stops_at_limit(context_factory, http_server_factory):
    server = http_server_factory({"/": build_redirect(302, "/")})
    assert "limit is 5" in call_tool(http_request, context_factory(server.host), method="GET", url=server.url)
    assert len(server.requests) == 6


def test_secret_is_sent_only_to_its_host_and_redacted_elsewhere(context_factory, http_server_factory, monkeypatch):
    monkeypatch.setenv("SAYSO_SECRET_CRM", SECRET)
    other_server = http_server_factory({"/": OK_ROUTE})
    echo_routes = {"/echo": lambda received_request: (401, {}, received_request.headers["Authorization"].encode())}
    server = http_server_factory({"/": build_redirect(302, other_server.url), **echo_routes})
    context = context_factory(f"{server.host} Authorization: Bearer $SAYSO_SECRET_CRM", other_server.host)
    preview = str(build_preview(http_request, context, method="GET", url=server.url))
    assert "Bearer [the secret in SAYSO_SECRET_CRM]" in preview
    assert SECRET not in preview
    assert call_tool(http_request, context, method="GET", url=f"{server.url}/echo").endswith("Bearer [hidden]")
    call_tool(http_request, context, method="GET", url=server.url)
    assert server.requests[1].headers["Authorization"] == f"Bearer {SECRET}"
    assert "Authorization" not in other_server.requests[0].headers
    with pytest.raises(ToolError, match="added for you"):
        build_preview(http_request, context, method="GET", url=server.url, headers={"authorization": "mine"})


def send_slow_response(received_request):
    received_request.wfile.write(b"HTTP/1.1 2")
    for _ in range(500):
        received_request.wfile.write(b"0")
        time.sleep(0.02)


@pytest.mark.parametrize(
    "route", [lambda received_request: None, send_slow_response, (504, {}, b"")], ids=["hang-up", "drip", "gateway"]
)
def test_lost_response_raises_connection_error_without_retry(context_factory, http_server_factory, monkeypatch, route):
    monkeypatch.setattr(request, "TOTAL_TIMEOUT_SECONDS", 0.5)
    server = http_server_factory({"/": route})
    with pytest.raises(ConnectionError):
        call_tool(http_request, context_factory(server.host), method="PUT", url=server.url)
    assert len(server.requests) == 1


def test_refused_connection_raises_tool_error(context_factory):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(ToolError, match="Nothing was sent"):
            call_tool(http_request, context_factory(host), method="POST", url=f"http://{host}")


@pytest.mark.parametrize(
    ("route", "expected_text"),
    [
        ((409, {}, b"Failed"), "HTTP 409"),
        ((200, {"Content-Length": 100}, b"half"), "broke off"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 5_000_000)), "the rest was not read"),
        ((200, {}, b"\0\1"), "2 bytes that are not text"),
    ],
)
def test_error_truncated_and_binary_responses_are_described_in_result(
    context_factory, http_server_factory, route, expected_text
):
    server = http_server_factory({"/": route})
    response = call_tool(http_request, context_factory(server.host), method="POST", url=server.url)
    assert expected_text in response
    assert isinstance(response, Unsuccessful) == (route[0] >= 400)
    assert len(response) < 1_100_000
