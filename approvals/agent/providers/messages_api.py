"""Sends one streaming request to the Messages API and classifies its errors."""

import json
import socket
import ssl
from contextlib import suppress
from functools import cache, partial

import anthropic
import httpx2

from approvals.agent.providers.stream import Json, ModelResponse, StreamAccumulator
from approvals.agent.worker_state import InterruptibleWait
from tools.secrets import describe_exception, redact_secrets

# Matches the SDK's streaming timeouts. The API sends pings while the model is thinking.
REQUEST_TIMEOUT = httpx2.Timeout(600, connect=5, read=300)
MAX_EVENT_BYTES = 32 * 2**20
MAX_RETRY_AFTER_SECONDS = 24 * 3600
RETRYABLE_ERROR_TYPES = ("overloaded_error", "api_error", "timeout_error", "rate_limit_error")
MESSAGES_BY_STATUS = {
    401: "The API refused the key. Check ANTHROPIC_API_KEY.",
    402: "The API reports a problem with billing.",
    403: "The key in ANTHROPIC_API_KEY has no permission for this.",
    404: "The API does not know this model.",
    413: "The conversation is too large for the API.",
}

# A client's pool scans all its connections on every request, so each request uses a client with one connection.
_idle_clients: list[anthropic.Anthropic] = []


class ModelRequestError(Exception):
    def __init__(
        self,
        message: str,
        *,
        is_retryable: bool,
        is_rate_limited: bool = False,
        retry_after_seconds: float = 0,
        request_id: str | None = None,
    ) -> None:
        super().__init__(redact_secrets(message))
        # `is_rate_limited` delays every run of the model, not only the one that made the request.
        self.is_retryable, self.is_rate_limited, self.retry_after_seconds, self.request_id = (
            is_retryable,
            is_rate_limited,
            retry_after_seconds,
            request_id,
        )


def request_model_response(body: bytes, wait: InterruptibleWait) -> ModelResponse:
    """Send `body` and return the response, or raise `ModelRequestError`. Streamed text goes to `wait.text_chunks`.

    Never retries: the caller requeues the run instead, so that the backoff occupies no thread.
    """
    try:
        client = _idle_clients.pop()
    except IndexError:
        client = _create_client()
    try:
        response = client.post("/v1/messages", content=body, cast_to=httpx2.Response, stream=True)
        try:
            return _read_stream(response, wait)
        finally:
            wait.on_interrupt = None
            response.close()
    except anthropic.APIStatusError as error:
        raise _convert_status_error(error) from error
    except (anthropic.APIConnectionError, httpx2.HTTPError, json.JSONDecodeError) as error:
        raise ModelRequestError(
            f"The connection to the API failed: {describe_exception(error.__cause__ or error)}", is_retryable=True
        ) from error
    finally:
        _idle_clients.append(client)


def _create_client() -> anthropic.Anthropic:
    http_client = anthropic.DefaultHttpxClient(verify=_get_ssl_context())
    client = anthropic.Anthropic(max_retries=0, timeout=REQUEST_TIMEOUT, http_client=http_client)
    if not (client.api_key or client.auth_token or client.credentials):
        raise ModelRequestError(
            "ANTHROPIC_API_KEY is not set. Set it and restart Sayso, or try the demo agent.", is_retryable=False
        )
    return client


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _read_stream(response: httpx2.Response, wait: InterruptibleWait) -> ModelResponse:
    wait.on_interrupt = partial(_shut_down_socket, response)
    accumulator, request_id = StreamAccumulator(wait.text_chunks), response.headers.get("request-id")
    for server_sent_event in () if wait.is_interrupted else httpx2.EventSource(response, MAX_EVENT_BYTES):
        # Gateways add keep-alives and a closing [DONE]. Draining the stream keeps the connection reusable.
        if accumulator.is_complete or not server_sent_event.data or server_sent_event.event == "ping":
            continue
        if (event := json.loads(server_sent_event.data))["type"] == "error":
            raise _convert_stream_error(event["error"], request_id)
        accumulator.add_event(event)
    if not accumulator.is_complete:
        raise ModelRequestError("The API's reply broke off.", is_retryable=True, request_id=request_id)
    return accumulator.build_response(request_id)


def _shut_down_socket(response: httpx2.Response) -> None:
    # close() would not unblock the reading thread.
    with suppress(OSError):
        response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def _convert_stream_error(error: Json, request_id: str | None) -> ModelRequestError:
    is_retryable, is_rate_limited = error.get("type") in RETRYABLE_ERROR_TYPES, error.get("type") == "rate_limit_error"
    message = f"The API broke its reply off: {error.get('message')}"
    return ModelRequestError(message, is_retryable=is_retryable, is_rate_limited=is_rate_limited, request_id=request_id)


def _convert_status_error(error: anthropic.APIStatusError) -> ModelRequestError:
    status_code, headers = error.status_code, error.response.headers
    api_message = f"The API said ({status_code}): {str(error.api_message or error.response.reason_phrase)[:1000]}"
    if "spend_limit" in (error.error_code or ""):
        return ModelRequestError(
            f"The account's spend limit is reached. {api_message}", is_retryable=False, request_id=error.request_id
        )
    is_retryable_status = status_code in (408, 409, 429) or status_code >= 500
    is_retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_retryable_status)
    retry_after_seconds = 0.0
    with suppress(ValueError):
        retry_after_seconds = min(MAX_RETRY_AFTER_SECONDS, float(headers.get("retry-after", 0)))
    message = f"{MESSAGES_BY_STATUS.get(status_code, '')} {api_message}".strip()
    return ModelRequestError(
        message,
        is_retryable=is_retryable,
        is_rate_limited=status_code == 429,
        retry_after_seconds=retry_after_seconds,
        request_id=error.request_id,
    )
