"""The decorator for history views: checks the role, and responds with 503 while the search index is not ready."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import render

from approvals.models import Role
from approvals.search.indexer import IndexNotReadyError
from approvals.views.access import require_roles


def require_history_access[View: Callable[..., HttpResponseBase]](view: View) -> View:
    @require_roles(Role.SUBMITTER, Role.REVIEWER, Role.AUDITOR)
    @wraps(view)
    def call_view_with_index_check(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        try:
            return view(request, **kwargs)
        except IndexNotReadyError as error:
            return render(request, "error.html", {"status": 503, "message": str(error)}, status=503)

    return cast(View, call_view_with_index_check)
