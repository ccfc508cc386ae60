"""Access control for views: the authenticated person and role checks."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from approvals.audit.actor import Actor
from approvals.gate.errors import NotAllowedError
from approvals.models import Person


def get_request_person(request: HttpRequest) -> Person:
    return cast(Person, request.user)


def get_request_actor(request: HttpRequest) -> Actor:
    return Actor.from_person(get_request_person(request))


def require_roles[View: Callable[..., HttpResponseBase]](*roles: str) -> Callable[[View], View]:
    """Return a view decorator that raises `NotAllowedError` unless the person has at least one of `roles`."""

    def decorate_view(view: View) -> View:
        @wraps(view)
        def call_view_if_authorized(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            if not get_request_person(request).has_role(*roles):
                raise NotAllowedError(f"This page requires the {' or '.join(roles)} role, which an admin can assign.")
            return view(request, *args, **kwargs)

        return cast(View, call_view_if_authorized)

    return decorate_view
