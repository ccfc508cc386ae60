"""Previewing and sending an HTTP request, following its redirects and formatting its result."""

import base64
import json
import os
import re
import time
from dataclasses import dataclass
from email.message import Message
from urllib.parse import quote, quote_plus, urljoin

from tools import previews
from tools.errors import ToolError
from tools.results import Unsuccessful, truncate_text
from tools.secrets import MIN_SECRET_LENGTH
from tools.web.hosts import SECRET_SETTING_PREFIX, ParsedUrl, get_host_grant, parse_url, resolve_addresses
lazy from tools.web.transport import Response, send_request

TOTAL_TIMEOUT_SECONDS = 60
MAX_REDIRECTS = 5
SAFE_METHODS = ("GET", "HEAD")
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
MAX_SERVER_ERROR_CHARACTERS = 2000
REPORTED_HEADER_PATTERN = re.compile(
    r"content-type|location|link|retry-after|etag|last-modified|allow|(x-)?rate-?limit.*"
)


@dataclass(frozen=True, slots=True)
class OutgoingRequest:
    method: str
    target: ParsedUrl
    headers: dict[str, str]
    body: str | None
    granted_hosts: tuple[str, ...]

    def build_preview(self) -> previews.Preview:
        grant = get_host_grant(self.target, self.granted_hosts)
        secret_header = dict.fromkeys(
            grant.build_secret_header(), f"{grant.header_value_prefix}[the secret in {grant.secret_setting}]"
        )
        if grant.header_name.lower() in map(str.lower, self.headers):
            raise ToolError(f"Leave out the {grant.header_name} header: it is added for you.")
        preview = previews.fields({"Method": self.method, "URL": str(self.target)}, "Request")
        if display_headers := self.headers | secret_header:
            # Sorted by name, because a stored copy of the arguments may not preserve key order.
            preview += previews.fields(dict(sorted(display_headers.items())), "Headers")
        if self.body:
            preview += previews.text(self.body)
        return preview + previews.facts(host=self.target.host, path=self.target.path.partition("?")[0])

    def send_with_redirects(self, idempotency_key: str) -> str:
        deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
        headers = self.headers | get_host_grant(self.target, self.granted_hosts).build_secret_header()
        is_key_required = self.method not in SAFE_METHODS and "idempotency-key" not in map(str.lower, headers)
        idempotency_header = {"Idempotency-Key": idempotency_key} if is_key_required else {}
        response = self._send_single_request(
            self.method, self.target, headers | idempotency_header, self.body, deadline
        )
        # A server can fail after it has committed the change.
        if self.method not in SAFE_METHODS and response.status >= 500:
            response_text = _redact_header_secrets(_format_response(response, []))
            raise ConnectionError(
                f"{self.target.origin} returned a server error, so the outcome is unknown.\n"
                + truncate_text(response_text, MAX_SERVER_ERROR_CHARACTERS)
            )
        # The request has had its side effect, so any later failure becomes a note in the result.
        is_error_status = response.status >= 400
        method, target, redirect_notes = self.method, self.target, list[str]()
        headers = {name: value for name, value in headers.items() if not name.lower().startswith("content-")}
        while response.status in REDIRECT_STATUSES and "location" in response.headers:
            try:
                if len(redirect_notes) == MAX_REDIRECTS:
                    raise ToolError(f"The limit is {MAX_REDIRECTS} redirects.")
                if method not in SAFE_METHODS and response.status != 303:
                    raise ToolError(f"A {method} goes only to the URL that was approved.")
                redirect_url = parse_url(urljoin(str(target), response.headers["location"]))
                headers = headers if redirect_url.origin == target.origin else {}
                method = "HEAD" if method == "HEAD" else "GET"
                redirect_status, response = (
                    response.status,
                    self._send_single_request(method, redirect_url, headers, None, deadline),
                )
            except (ToolError, ValueError, ConnectionError) as error:
                redirect_notes.append(f"The request was sent, but this redirect was not followed to its end: {error}")
                break
            redirect_notes.append(f"Redirected ({redirect_status}) to {(target := redirect_url)}")
        result_text = _redact_header_secrets(_format_response(response, redirect_notes))
        return Unsuccessful(result_text) if is_error_status else result_text

    def _send_single_request(
        self, method: str, target: ParsedUrl, headers: dict[str, str], body: str | None, deadline: float
    ) -> Response:
        addresses = resolve_addresses(target, get_host_grant(target, self.granted_hosts))
        user_agent_header = {} if "user-agent" in map(str.lower, headers) else {"User-Agent": "Sayso"}
        return send_request(
            method, target, addresses, user_agent_header | headers, None if body is None else body.encode(), deadline
        )


def _format_response(response: Response, notes: list[str]) -> str:
    header_lines = [
        f"{name}: {value}" for name, value in response.headers.items() if REPORTED_HEADER_PATTERN.fullmatch(name)
    ]
    heading_lines = [
        f"HTTP {response.status} {response.reason}".strip(),
        *notes,
        response.truncation_reason,
        *header_lines,
    ]
    return "\n".join([*filter(None, heading_lines), "", _decode_body(response)])


def _decode_body(response: Response) -> str:
    header_parser = Message()
    header_parser["Content-Type"] = response.headers.get("content-type", "")
    try:
        text = response.body.decode(header_parser.get_content_charset("utf-8"), errors="replace")
    except LookupError, ValueError:
        text = response.body.decode(errors="replace")
    return f"[{len(response.body):,} bytes that are not text]" if "\0" in text else text


def _redact_header_secrets(text: str) -> str:
    """Redact the SAYSO_SECRET_* values from `text`. Some servers echo request headers, especially in errors."""
    secrets = {value.strip() for name, value in os.environ.items() if name.startswith(SECRET_SETTING_PREFIX)}
    for secret in sorted((value for value in secrets if len(value) >= MIN_SECRET_LENGTH), key=len, reverse=True):
        escaped_secret = json.dumps(secret)[1:-1]
        encoded_secrets = [
            secret,
            escaped_secret,
            escaped_secret.replace("/", "\\/"),
            quote(secret),
            quote_plus(secret),
        ]
        for encoded_secret in (*encoded_secrets, base64.b64encode(secret.encode()).decode().rstrip("=")):
            text = text.replace(encoded_secret, "[hidden]")
    return text
