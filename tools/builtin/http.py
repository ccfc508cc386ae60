"""The http_request tool, limited to the hosts granted to the agent."""

from json import dumps
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from tools import PreviewChanged, ToolContext, ToolError, tool
from tools.previews import Preview
from tools.web.hosts import HEADER_NAME_PATTERN, HEADER_VALUE_PATTERN, RESERVED_HEADER_PATTERN, parse_grant, parse_url
from tools.web.request import OutgoingRequest

MAX_BODY_BYTES = 1_000_000
MAX_HEADER_CHARACTERS = 8000


def validate_host_grant(grant_text: str) -> None:
    """Raise ValueError, with a message for the admin, unless `grant_text` is a usable host grant."""
    try:
        parse_grant(grant_text).build_secret_header()
    except ToolError as error:
        raise ValueError(str(error)) from None


def _validate_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not HEADER_NAME_PATTERN.fullmatch(name) or RESERVED_HEADER_PATTERN.fullmatch(name):
            raise ValueError(f"the header name {name[:100]!r} is invalid or reserved, and cannot be set")
        if not HEADER_VALUE_PATTERN.fullmatch(value) or len(value) > MAX_HEADER_CHARACTERS:
            raise ValueError(f"header {name} must be one line of at most {MAX_HEADER_CHARACTERS:,} ASCII characters")
    if len(set(map(str.lower, headers))) < len(headers):
        raise ValueError("headers contains a name more than once (names are case-insensitive)")
    return headers


Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda method: method.upper() if isinstance(method, str) else method),
]
Url = Annotated[str, Field(max_length=8000), AfterValidator(lambda url: str(parse_url(url)))]
Headers = Annotated[dict[str, str], Field(max_length=50), AfterValidator(_validate_headers)]


def _build_request(
    context: ToolContext, method: str, url: str, headers: dict[str, str], body: str | None, json: object
) -> OutgoingRequest:
    if json is not None and body is not None:
        raise ToolError("Give body or json, not both.")
    content_type = "text/plain; charset=utf-8" if json is None else "application/json"
    body = body if json is None else dumps(json, ensure_ascii=False, indent=2)
    if body and len(body.encode()) > MAX_BODY_BYTES:
        raise ToolError(f"A request's body may have {MAX_BODY_BYTES:,} bytes.")
    if body and "content-type" not in map(str.lower, headers):
        headers = headers | {"Content-Type": content_type}
    return OutgoingRequest(method, parse_url(url), headers, body, context.grants.hosts)


def _preview_request(
    context: ToolContext, method: str, url: str, headers: dict[str, str], body: str | None, json: object
) -> Preview:
    return _build_request(context, method, url, headers, body, json).build_preview()


@tool(preview=_preview_request, deadline=120)
def http_request(
    context: ToolContext,
    method: Method,
    url: Url,
    headers: Headers = {},  # noqa: B006
    body: str | None = None,
    json: dict[str, Any] | list[Any] | None = None,
) -> str:
    """Send one HTTP request to a host that you were granted, and get the status and the response's text.

    Use it for a web API or page that no other tool covers. Credentials are added for you: never ask for them or
    send any. After a status of 500 or above, check before repeating a request: the server may have acted.

    Args:
        method: The HTTP method.
        url: The whole URL, with its query.
        headers: Extra headers.
        body: Text to send, of up to 1 MB. Set Content-Type to match.
        json: A value to send as JSON, in place of body.
    """
    request = _build_request(context, method, url, headers, body, json)
    preview = request.build_preview()
    if context.approved_preview is not None and preview != context.approved_preview:
        raise PreviewChanged("The host's secret header has changed since this call was approved.")
    return request.send_with_redirects(context.idempotency_key)
