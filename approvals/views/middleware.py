"""Page middleware: activates the browser's time zone, renders `ActionError`, and returns 401 to anonymous htmx
requests.
"""

from collections.abc import Callable
from functools import cache
from zoneinfo import available_timezones

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render, resolve_url
from django.utils import timezone
from django.utils.cache import add_never_cache_headers

from approvals.gate.errors import ActionError

_get_time_zone_names = cache(available_timezones)


class PageMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        time_zone = request.COOKIES.get("zone")
        with timezone.override(time_zone if time_zone and time_zone in _get_time_zone_names() else None):
            response = self.get_response(request)
        if is_htmx_request(request) and response.get("Location", "").startswith(resolve_url(settings.LOGIN_URL)):
            # A redirect to the sign-in page would discard unsaved form input.
            response = HttpResponse("Your session has ended.", status=401)
        if not response.has_header("Cache-Control"):
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, ActionError):
            return None
        return render(request, "error.html", {"status": error.status, "message": str(error)}, status=error.status)


def is_htmx_request(request: HttpRequest) -> bool:
    return bool(request.htmx)  # type: ignore[attr-defined]
