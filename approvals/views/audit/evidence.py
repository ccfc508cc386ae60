"""Views that download a run's evidence and the public key that verifies it."""

from uuid import UUID

from django.http import FileResponse, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_http_methods, require_safe

from approvals.actions.runs.evidence import build_evidence_file_name, export_evidence
from approvals.audit.keyring import export_public_keys
from approvals.audit.verification import verify_run
from approvals.views.access import get_request_actor, get_request_person
from approvals.views.shortcuts import get_visible_run

PUBLIC_KEY_FILE_NAME = "sayso-public-key.pem"


@require_http_methods(["GET", "HEAD", "POST"])
def show_or_download_evidence(request: HttpRequest, run_id: UUID) -> HttpResponseBase:
    if request.method == "POST":
        evidence_file = export_evidence(run_id, actor=get_request_actor(request))
        return FileResponse(evidence_file, as_attachment=True, filename=build_evidence_file_name(run_id))
    run = get_visible_run(get_request_person(request), run_id)
    context = {
        "run": run,
        "verification_result": verify_run(run),
        "evidence_file_name": build_evidence_file_name(run_id),
        "key_file_name": PUBLIC_KEY_FILE_NAME,
    }
    return render(request, "audit/evidence.html", context)


@require_safe
def download_public_key(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, PUBLIC_KEY_FILE_NAME)}
    return HttpResponse(export_public_keys(), content_type="application/x-pem-file", headers=headers)
