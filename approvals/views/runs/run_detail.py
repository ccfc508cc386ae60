"""The run page, which displays a run as a conversation, and its polling and download endpoints."""

from typing import Any
from uuid import UUID

from django.db.models import Subquery
from django.db.models.functions import Length
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actions.runs import lifecycle
from approvals.actions.runs.user_messages import MAX_ATTACHMENT_BYTES
from approvals.db.compiled_queries import CompiledQuery
from approvals.gate.auto_approval import list_suspending_requirements
from approvals.gate.errors import NotFoundError
from approvals.gate.policy import get_current_policy
from approvals.models import PartialResponse, Person, Run
from approvals.views.access import get_request_person
from approvals.views.review.call_presenter import CallPresenter, format_name_list
from approvals.views.runs import conversation
from approvals.views.shortcuts import (
    ID_PARAMETER,
    build_no_content_response,
    compute_state_version,
    get_visible_call,
    get_visible_run,
)
from tools import ToolError, files

MAX_LISTED_FILES = 200

_progress_query = CompiledQuery(
    lambda: Run.objects.filter(id=ID_PARAMETER).values_list(
        "submitter_id",
        "audience",
        "version",
        Subquery(PartialResponse.objects.filter(run_id=ID_PARAMETER).values_list(Length("text"))),
    )
)


def show_run(request: HttpRequest, run_id: UUID) -> HttpResponse:
    person = get_request_person(request)
    run = get_visible_run(person, run_id)
    start_seq, earlier_turn_count = conversation.compute_page_start(run, run.seq + 1)
    context = _build_run_context(run, person, start_seq if earlier_turn_count else 1)
    if earlier_turn_count:
        context |= {
            "task_entries": conversation.build_conversation_entries(run, person, 1, 1),
            "earlier_turn_count": earlier_turn_count,
            "start_seq": start_seq,
        }
    return render(request, "runs/run.html", context)


def poll_run(request: HttpRequest, run_id: UUID) -> HttpResponse:
    """Render the entries of run `run_id` from `poll_start_seq`, or respond with 204 if `poll_version` is current.

    `poll_start_seq` is the `seq` of the latest model response in the previous poll.
    """
    person = get_request_person(request)
    client_version, raw_start_seq = request.GET.get("poll_version", ""), request.GET.get("poll_start_seq", "")
    for submitter_id, audience, version, partial_length in _progress_query(id=run_id):
        if (
            Run(submitter_id=submitter_id, audience=audience).is_visible_to(person)
            and client_version == f"{version}.{partial_length or 0}"
        ):
            return build_no_content_response()
    start_seq = int(raw_start_seq) if raw_start_seq.isdecimal() and len(raw_start_seq) < 10 else 1
    return render(
        request, "runs/run_updates.html", _build_run_context(get_visible_run(person, run_id), person, start_seq)
    )


def show_earlier_turns(request: HttpRequest, run_id: UUID, seq: int) -> HttpResponse:
    person = get_request_person(request)
    run = get_visible_run(person, run_id)
    before_seq = min(seq, run.seq)
    start_seq, earlier_turn_count = conversation.compute_page_start(run, before_seq)
    entries = conversation.build_conversation_entries(run, person, start_seq, before_seq - 1)
    context = {"run": run, "entries": entries, "earlier_turn_count": earlier_turn_count, "start_seq": start_seq}
    return render(request, "runs/conversation_page.html", context)


def show_inline_call(request: HttpRequest, call_id: UUID) -> HttpResponse:
    call = get_visible_call(get_request_person(request), call_id)
    presenter = CallPresenter(call, get_request_person(request), get_current_policy())
    context = conversation.build_call_entry(presenter) | {"run": call.run, "call": call, "presenter": presenter}
    return render(request, "runs/call_body.html", context)


def download_workspace_file(request: HttpRequest, run_id: UUID, path: str) -> FileResponse:
    try:
        file = files.open_workspace_file(get_visible_run(get_request_person(request), run_id).workspace, path)
    except ToolError, OSError:
        raise NotFoundError(f"File {path[:200]!r} does not exist in the workspace of run {run_id}.") from None
    filename = path.rpartition("/")[2]
    return FileResponse(file, as_attachment=True, filename=filename, content_type="application/octet-stream")


def _build_run_context(run: Run, person: Person, start_seq: int) -> dict[str, Any]:
    entries = conversation.build_conversation_entries(run, person, start_seq, run.seq)
    partial_response = PartialResponse.objects.filter(run_id=run.id).first()
    # The partial response row still exists briefly after the complete response is stored.
    is_streaming = (
        partial_response and run.status == "running" and not run.turn_open and partial_response.turn >= run.turn + 1
    )
    presenters = [presenter for entry in entries for presenter in entry.get("presenters", [])]
    open_presenters = sorted(
        (presenter for presenter in presenters if not presenter.call.is_terminal),
        key=lambda presenter: presenter.call.position,
    )
    workspace_files = files.list_workspace_files(run.workspace)
    next_presenter, review_summary = next(iter(open_presenters), None), _summarize_pending_reviews(open_presenters)
    run_state = (run.status, run.flag, run.ended_at, run.memory.get("retrying"), bool(run.due_at), review_summary)
    suspending_requirements = list_suspending_requirements(run)
    return {
        "run": run,
        # A screen reader announces the state again whenever this changes.
        "state_version": compute_state_version(
            run_state, suspending_requirements, next_presenter and (next_presenter.call.id, next_presenter.call.status)
        ),
        "entries": entries,
        "poll_start_seq": max(
            (entry["event"].seq for entry in entries if entry["kind"] == "response"), default=start_seq
        ),
        "poll_version": f"{run.version}.{len(partial_response.text) if partial_response else 0}",
        "partial_text": partial_response.text if partial_response and is_streaming else "",
        "next_presenter": next_presenter,
        "review_summary": review_summary,
        "files": workspace_files[:MAX_LISTED_FILES],
        "omitted_file_count": len(workspace_files[MAX_LISTED_FILES:]),
        "max_attachment_bytes": MAX_ATTACHMENT_BYTES,
        "can_cancel": not run.has_ended and lifecycle.can_cancel_run(run, person),
        "can_continue": lifecycle.can_continue_run(run, person),
        "is_auto_approval_suspended": bool(suspending_requirements),
        "can_resume_auto_approval": lifecycle.can_resume_auto_approval(run, person),
    }


def _summarize_pending_reviews(open_presenters: list[CallPresenter]) -> dict[str, Any]:
    waiting_presenters = [
        presenter for presenter in open_presenters if presenter.is_waiting and not presenter.call.is_question
    ]
    distinct_presenters = {
        (presenter.call.demands_json, presenter.call.approvals_json): presenter for presenter in waiting_presenters
    }.values()
    reviewer_names = {
        name
        for presenter in distinct_presenters
        for requirement in presenter.requirements
        if requirement["missing_count"]
        for name in requirement["candidate_names"]
    }
    return {"call_count": len(waiting_presenters), "reviewer_names": format_name_list(sorted(reviewer_names))}
