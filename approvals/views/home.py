"""The redirect to a person's landing page, and the site status polling endpoint."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from approvals.models import Role
from approvals.views.access import get_request_person
from approvals.views.shortcuts import build_no_content_response
from approvals.views.site_status import SiteStatus

LANDING_PAGE_BY_ROLE = {Role.REVIEWER: "queue", Role.SUBMITTER: "new_task", Role.AUDITOR: "runs", Role.ADMIN: "agents"}


def redirect_to_landing_page(request: HttpRequest) -> HttpResponse:
    person = get_request_person(request)
    return redirect(
        next((url_name for role, url_name in LANDING_PAGE_BY_ROLE.items() if person.has_role(role)), "account")
    )


def poll_site_status(request: HttpRequest) -> HttpResponse:
    site_status = SiteStatus.load_status(get_request_person(request))
    if request.GET.get("version") == site_status.version:
        return build_no_content_response()
    return render(request, "partials/site_status.html", {"site_status": site_status})
