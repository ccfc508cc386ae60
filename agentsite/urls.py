"""The root URL configuration and the error handlers."""

import sys

from django.http import HttpRequest, HttpResponse
from django.urls import include, path

from agentsite.middleware import OUTAGE_ERRORS, build_error_response, handle_outage
from approvals.api import api

urlpatterns = [
    path("api/", api.urls),
    path("", include("approvals.views.urls")),
]


def handler429(request: HttpRequest) -> HttpResponse:
    return build_error_response(
        request, 429, "The sign-in rate limit for your IP address is exceeded. Try again in a minute."
    )


def handler500(request: HttpRequest) -> HttpResponse:
    # Middleware reads the database too, and its errors reach no `process_exception`.
    if isinstance(error := sys.exception(), OUTAGE_ERRORS):
        return handle_outage(request, error)
    return build_error_response(request, 500, "Internal server error. See the server log for the traceback.")
