"""Sending one HTTP request with a deadline and a response size limit, without retries or a proxy."""

import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from tools.errors import ToolError
from tools.web.hosts import ParsedUrl

CONNECT_TIMEOUT_SECONDS = 10
MAX_RESPONSE_BYTES = 1_000_000
TRANSPORT_ERRORS = (OSError, HTTPError, HTTPException)


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    reason: str
    # Keyed by lowercase name.
    headers: dict[str, str]
    body: bytes
    # Why `body` is incomplete, or "" if it is complete.
    truncation_reason: str


def send_request(
    method: str, target: ParsedUrl, addresses: list[str], headers: dict[str, str], body: bytes | None, deadline: float
) -> Response:
    """Send one request to `target`, using the first reachable IP address in `addresses`.

    Raise ToolError if no connection was established, or ConnectionError if the server may have received the request.
    """
    with closing(_open_connection(target, addresses, deadline)) as connection:
        # A socket timeout applies per read, so a server that sends bytes slowly would never trigger it.
        deadline_timer = threading.Timer(deadline - time.monotonic(), _shut_down_socket, [connection.sock])
        deadline_timer.daemon = True
        deadline_timer.start()
        connection.timeout = None
        try:
            connection.request(method, target.path, body, {"Host": target.authority} | headers, preload_content=False)
            with connection.getresponse() as response:
                return _read_response(response, deadline)
        except TRANSPORT_ERRORS as error:
            # Only the exception type, because its message may quote data that the server echoed.
            reason = "timeout" if time.monotonic() >= deadline else type(error).__name__
            raise ConnectionError(
                f"The request was sent to {target.origin}, but no response was received ({reason})."
            ) from None
        finally:
            deadline_timer.cancel()


def _open_connection(target: ParsedUrl, addresses: list[str], deadline: float) -> HTTPConnection:
    reason = "timeout"
    for address in addresses:
        if (timeout := min(CONNECT_TIMEOUT_SECONDS, deadline - time.monotonic())) <= 0:
            break
        connection = (
            HTTPSConnection(
                address, target.port, timeout=timeout, server_hostname=target.host, ssl_context=_get_ssl_context()
            )
            if target.scheme == "https"
            else HTTPConnection(address, target.port, timeout=timeout)
        )
        try:
            connection.connect()
        except (*TRANSPORT_ERRORS, ValueError) as error:
            connection.close()
            reason = str(error.__cause__ or error)
        else:
            return connection
    raise ToolError(f"Nothing was sent: could not connect to {target.origin} ({reason}).")


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _shut_down_socket(connected_socket: socket.socket) -> None:
    with suppress(OSError):
        # The base class's method, because SSLSocket.shutdown discards the TLS state that the reading thread uses.
        socket.socket.shutdown(connected_socket, socket.SHUT_RDWR)


def _read_response(response: BaseHTTPResponse, deadline: float) -> Response:
    body, truncation_reason = bytearray(), ""
    try:
        while len(body) <= MAX_RESPONSE_BYTES and (chunk := response.read1(65536, decode_content=True)):
            body += chunk
    except TRANSPORT_ERRORS:
        truncation_reason = "The body broke off, and is incomplete."
    if len(body) > MAX_RESPONSE_BYTES:
        truncation_reason = f"The body has over {MAX_RESPONSE_BYTES:,} bytes, and the rest was not read."
    elif time.monotonic() >= deadline:
        truncation_reason = "The time ran out, so the answer may be incomplete."
    headers = {name.lower(): value for name, value in response.headers.itermerged()}
    return Response(response.status, response.reason or "", headers, bytes(body), truncation_reason)
