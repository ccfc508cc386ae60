"""API endpoints that start, read, cancel and continue runs, and download their files."""

import base64
from typing import Annotated, Any
from uuid import UUID

from django.http import FileResponse, HttpResponse
from ninja import Router
from pydantic import AfterValidator, StrictInt

from approvals.actions.runs import lifecycle
from approvals.actions.runs.submission import Task, submit_task
from approvals.actions.runs.user_messages import Attachment
from approvals.api.auth import ApiRequest, get_request_person
from approvals.api.serializers import RunOut, StrictSchema, build_json_response, serialize_run
from approvals.gate.errors import NotFoundError
from approvals.models import Run
from approvals.models.agent import DEFAULT_AGENT
from tools import ToolError, files

router = Router(tags=["runs"])
IDEMPOTENCY_KEY_PARAMETER = {"in": "header", "name": "Idempotency-Key", "required": False, "schema": {"type": "string"}}


def _decode_base64(base64_text: bytes) -> bytes:
    # Without `validate=True`, the decoder discards invalid characters, which would corrupt the file.
    return base64.b64decode(b"".join(base64_text.split()).translate(bytes.maketrans(b"-_", b"+/")), validate=True)


class AttachmentIn(StrictSchema):
    name: str
    content_base64: Annotated[bytes, AfterValidator(_decode_base64)]


class MessageIn(StrictSchema):
    prompt: str
    attachments: list[AttachmentIn] = []

    def build_attachments(self) -> list[Attachment]:
        return [Attachment(attachment.name, attachment.content_base64) for attachment in self.attachments]


class TaskIn(MessageIn):
    agent: str | None = None
    model: str | None = None
    max_turns: StrictInt | None = None
    tool_choice: dict[str, Any] | None = None


def get_visible_run(request: ApiRequest, run_id: UUID) -> Run:
    if not ((run := Run.objects.filter(id=run_id).first()) and run.is_visible_to(get_request_person(request))):
        raise NotFoundError(f"Run {run_id} does not exist.")
    return run


@router.post("/runs", response={201: RunOut}, openapi_extra={"parameters": [IDEMPOTENCY_KEY_PARAMETER]})
def start_run(request: ApiRequest, body: TaskIn) -> HttpResponse:
    """Start a run. Repeating the same task with the same `Idempotency-Key` returns the original run."""
    agent_name = body.agent or DEFAULT_AGENT
    task = Task(body.prompt, agent_name, body.model or "", body.max_turns, body.tool_choice, body.build_attachments())
    run = submit_task(task, idempotency_key=request.META.get("HTTP_IDEMPOTENCY_KEY", ""), actor=request.auth)
    return build_json_response(serialize_run(run), 201)


@router.get("/runs/{uuid:run_id}", response=RunOut)
def get_run(request: ApiRequest, run_id: UUID) -> HttpResponse:
    return build_json_response(serialize_run(get_visible_run(request, run_id)))


@router.post("/runs/{uuid:run_id}/cancel", response=RunOut)
def cancel_run(request: ApiRequest, run_id: UUID) -> HttpResponse:
    """Cancel the run `run_id`. No further call starts; a call that is already running finishes and is recorded."""
    return build_json_response(serialize_run(lifecycle.cancel_run(run_id, actor=request.auth)))


@router.post("/runs/{uuid:run_id}/messages", response=RunOut, operation_id="approvals_api_runs_follow_up")
def submit_follow_up(request: ApiRequest, run_id: UUID, body: MessageIn) -> HttpResponse:
    """Send `prompt` and `attachments` as a follow-up message to the run `run_id`, which must have ended."""
    return build_json_response(
        serialize_run(lifecycle.submit_follow_up(run_id, body.prompt, body.build_attachments(), actor=request.auth))
    )


@router.post("/runs/{uuid:run_id}/continue", response=RunOut)
def continue_run(request: ApiRequest, run_id: UUID) -> HttpResponse:
    """Renew the budget of the run `run_id` by its original amount. The run must have stopped at its budget."""
    return build_json_response(serialize_run(lifecycle.renew_run_budget(run_id, actor=request.auth)))


@router.post("/runs/{uuid:run_id}/resume-auto-approval", response=RunOut)
def resume_auto_approval(request: ApiRequest, run_id: UUID) -> HttpResponse:
    """Let allow rules auto-approve new calls of the run `run_id`, in which a rejection suspended auto-approval."""
    return build_json_response(serialize_run(lifecycle.resume_auto_approval(run_id, actor=request.auth)))


@router.get("/runs/{uuid:run_id}/files")
def list_files(request: ApiRequest, run_id: UUID) -> HttpResponse:
    file_sizes = files.list_workspace_files(get_visible_run(request, run_id).workspace)
    return build_json_response({"items": [{"path": path, "bytes": size_bytes} for path, size_bytes in file_sizes]})


@router.get("/runs/{uuid:run_id}/files/{path:path}")
def download_file(request: ApiRequest, run_id: UUID, path: str) -> FileResponse:
    try:
        workspace_file = files.open_workspace_file(get_visible_run(request, run_id).workspace, path)
    except ToolError, OSError:
        raise NotFoundError(f"File {path[:200]!r} does not exist in the workspace of run {run_id}.") from None
    file_name = path.rpartition("/")[2]
    return FileResponse(workspace_file, as_attachment=True, filename=file_name, content_type="application/octet-stream")
