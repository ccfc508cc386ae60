"""API endpoints for a run's events, verification result and evidence, and for the site's events."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.http import FileResponse, HttpResponse
from ninja import Field, Query, Router, Schema

from approvals.actions.runs.evidence import build_evidence_file_name, export_evidence
from approvals.api.auth import ApiRequest, get_request_person
from approvals.api.runs import get_visible_run
from approvals.api.serializers import build_json_response
from approvals.audit.keyring import export_public_keys
from approvals.audit.timeline import build_timeline_entries
from approvals.audit.verification import verify_run
from approvals.gate.errors import NotAllowedError
from approvals.models import SITE_CHAIN, Event, Role

# The tag and operation ids are in the released OpenAPI document, from which clients are generated.
router = Router(tags=["proof"])


class EventsQuery(Schema):
    cursor: int = Field(0, ge=0, lt=2**31)
    limit: int = Field(100, ge=1, le=500)


class EventOut(Schema):
    seq: int
    at: datetime
    kind: str
    actor: str
    call: UUID | None
    sentence: str
    damaged: bool
    data: dict[str, Any]
    message: dict[str, Any] | None


class EventsOut(Schema):
    items: list[EventOut]
    cursor: int | None


class VerdictOut(Schema):
    intact: bool
    problems: list[str]
    events: int
    checkpointed: bool


@router.get("/runs/{uuid:run_id}/events", response=EventsOut, operation_id="approvals_api_proof_run_events")
def list_run_events(request: ApiRequest, run_id: UUID, query: Query[EventsQuery]) -> HttpResponse:
    """List the events of run `run_id`, oldest first. `cursor` selects the next page, and is null on the last page."""
    return _build_event_page_response(get_visible_run(request, run_id).id, query)


@router.get("/events", response=EventsOut, operation_id="approvals_api_proof_site_events")
def list_site_events(request: ApiRequest, query: Query[EventsQuery]) -> HttpResponse:
    """List the site's events, oldest first: sign-ins, tokens, people, agents, rules, the pause switch and exports."""
    if not get_request_person(request).has_role(Role.AUDITOR, Role.ADMIN):
        raise NotAllowedError("GET /api/events requires the auditor or admin role.")
    return _build_event_page_response(SITE_CHAIN, query)


@router.get("/runs/{uuid:run_id}/verdict", response=VerdictOut, operation_id="approvals_api_proof_run_verdict")
def get_verification_result(request: ApiRequest, run_id: UUID) -> object:
    """Verify the rows of run `run_id` against its chain and return the verification result."""
    return verify_run(get_visible_run(request, run_id))


@router.get("/runs/{uuid:run_id}/evidence", operation_id="approvals_api_proof_run_evidence")
def download_evidence(request: ApiRequest, run_id: UUID) -> FileResponse:
    """Export run `run_id` as a signed ZIP file for `sayso audit check`. The export is recorded in the audit trail."""
    return FileResponse(
        export_evidence(run_id, actor=request.auth), as_attachment=True, filename=build_evidence_file_name(run_id)
    )


@router.get("/public-key", operation_id="approvals_api_proof_public_key")
def get_public_key(request: ApiRequest) -> HttpResponse:
    """Return the public keys that verify evidence, as PEM."""
    return HttpResponse(export_public_keys(), content_type="application/x-pem-file")


def _build_event_page_response(chain_id: UUID, query: EventsQuery) -> HttpResponse:
    events = list(Event.objects.filter(run_id=chain_id, seq__gt=query.cursor).order_by("seq")[: query.limit + 1])
    serialized_events = [
        {field_name: getattr(entry.event, field_name) for field_name in ("seq", "at", "kind", "actor")}
        | {"call": entry.event.call_id, "sentence": entry.sentence, "data": entry.data, "message": entry.message}
        | {"damaged": entry.is_damaged}
        for entry in build_timeline_entries(events[: query.limit])
    ]
    return build_json_response(
        {"items": serialized_events, "cursor": serialized_events[-1]["seq"] if len(events) > query.limit else None}
    )
