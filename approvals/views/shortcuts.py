"""Shared view helpers: lookups that check visibility, state versions for polling, and common responses."""

import hashlib
from uuid import UUID

from django.db import models
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django_htmx.http import HttpResponseClientRedirect

from approvals.db.compiled_queries import CompiledQuery, QueryParameter, build_instance_from_row, list_column_names
from approvals.gate.errors import NotFoundError
from approvals.models import Call, Person, Run
from approvals.views.middleware import is_htmx_request

# Identical for a missing and a hidden row, so that a 404 does not reveal which ids exist.
NOT_FOUND_MESSAGE = "The run or call id in the URL does not exist, or you lack permission to view it."
ID_PARAMETER = QueryParameter("id", models.UUIDField())
_run_query = CompiledQuery(lambda: Run.objects.filter(id=ID_PARAMETER).values_list(*list_column_names(Run)))
_call_query = CompiledQuery(lambda: Call.objects.filter(id=ID_PARAMETER).values_list(*list_column_names(Call)))


def get_visible_run(person: Person, run_id: UUID) -> Run:
    if not ((rows := _run_query(id=run_id)) and (run := build_instance_from_row(Run, rows[0])).is_visible_to(person)):
        raise NotFoundError(NOT_FOUND_MESSAGE)
    return run


def get_visible_call(person: Person, call_id: UUID) -> Call:
    """Return the call `call_id` with `call.run` loaded. Raise `NotFoundError` unless it is visible to `person`."""
    if not (rows := _call_query(id=call_id)):
        raise NotFoundError(NOT_FOUND_MESSAGE)
    call = build_instance_from_row(Call, rows[0])
    call.run = get_visible_run(person, call.run_id)
    return call


def compute_state_version(*state: object) -> str:
    return hashlib.blake2s(ascii(state).encode(), digest_size=8).hexdigest()


def build_no_content_response() -> HttpResponse:
    return HttpResponse(status=204)


def build_redirect_response(request: HttpRequest, url: str) -> HttpResponse:
    return HttpResponseClientRedirect(url) if is_htmx_request(request) else HttpResponseRedirect(url)
