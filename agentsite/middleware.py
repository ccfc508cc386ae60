"""Middleware that short-circuits oversized requests, storage outages and API requests."""

import logging
from collections.abc import Callable

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import Resolver404, resolve

from approvals.actions.site.data_directory import MISMATCH_MESSAGE, find_file_system_problem
from approvals.audit.keys import KeyMismatchError

logger = logging.getLogger(__name__)
OUTAGE_ERRORS = (OperationalError, InterfaceError, KeyMismatchError)


class ErrorResponseMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        content_length, max_bytes = request.META.get("CONTENT_LENGTH") or "", settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        if content_length.isdecimal() and int(content_length) > max_bytes:
            return build_error_response(request, 413, f"The request body exceeds the limit of {max_bytes // 2**20} MB.")
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return handle_outage(request, error) if isinstance(error, OUTAGE_ERRORS) else None


class ApiMiddleware:
    """Dispatches API requests directly to their view, skipping the later middleware for sessions and pages."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # A load balancer requests /healthz with a Host header that is not in ALLOWED_HOSTS.
        if not request.path_info.startswith(("/api/", "/healthz")) or request.path_info == "/api/docs":
            return self.get_response(request)
        try:
            resolver_match = request.resolver_match = resolve(request.path_info)
            return resolver_match.func(request, *resolver_match.args, **resolver_match.kwargs)
        except Resolver404:
            return build_error_response(request, 404, "No API endpoint matches the request path. See /api/docs.")
        except OUTAGE_ERRORS as error:
            return handle_outage(request, error)


def handle_outage(request: HttpRequest, error: BaseException) -> HttpResponse:
    """Return 503 for `error`, one of `OUTAGE_ERRORS`."""
    if isinstance(error, KeyMismatchError):
        message = find_file_system_problem() or MISMATCH_MESSAGE
    else:
        # SQLite fails when its directory is full or deleted.
        message = f"The database is unavailable. {find_file_system_problem() or 'Try again in a few seconds.'}"
    logger.warning("%s Cause: %s", message, error)
    response = build_error_response(request, 503, message)
    response["Retry-After"] = "2"
    return response


def build_error_response(request: HttpRequest, status: int, message: str) -> HttpResponse:
    if request.path.startswith("/api/") or request.path == "/healthz":
        return JsonResponse({"detail": message}, status=status)
    # Rendered without `request`, so that no context processor queries the database.
    return HttpResponse(render_to_string("error.html", {"status": status, "message": message}), status=status)
