"""API endpoints that read and set the pause switch."""

from django.http import HttpResponse
from ninja import Router

from approvals.actions.site.pause import set_pause_state
from approvals.api.auth import ApiRequest
from approvals.api.serializers import StrictSchema, build_json_response
from approvals.gate.policy import get_current_policy

router = Router(tags=["pause"])


class Pause(StrictSchema):
    paused: bool
    reason: str = ""


@router.get("/pause", response=Pause)
def get_pause(request: ApiRequest) -> HttpResponse:
    policy = get_current_policy()
    return build_json_response({"paused": policy.is_paused, "reason": policy.pause_reason})


@router.post("/pause", response=Pause)
def set_pause(request: ApiRequest, body: Pause) -> HttpResponse:
    """Pause or resume Sayso. While it is paused no gated call starts, but decisions and read-only calls continue."""
    set_pause_state(body.paused, body.reason, actor=request.auth)
    return get_pause(request)
