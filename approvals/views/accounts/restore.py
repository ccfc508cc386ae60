"""Views for the confirmation of a database restore."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from approvals.actions.site import suspension
from approvals.audit.timeline import build_timeline_entries
from approvals.gate.policy import get_current_policy
from approvals.models import Role, Rule
from approvals.views.access import get_request_actor, require_roles
from approvals.views.accounts.onboarding import render_sign_in_error

# A cookie, because single sign-on and invitation links flush the session before they sign a person in.
CONFIRMATION_COOKIE_NAME = "restore_confirmation"
MAX_DISPLAYED_CHANGES = 500


@login_not_required
def open_confirmation_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Store `secret` in a cookie, with which an admin can sign in during the suspension."""
    if not suspension.is_confirmation_secret(secret):
        reason = "The restore has been confirmed, or `sayso restored` has printed a newer link."
        return render_sign_in_error(request, "This link does not work", reason, 404)
    response = redirect("confirm_restore")
    response.set_cookie(
        CONFIRMATION_COOKIE_NAME, secret, secure=settings.SESSION_COOKIE_SECURE, httponly=True, samesite="Lax"
    )
    return response


@require_roles(Role.ADMIN)
def confirm_restore(request: HttpRequest) -> HttpResponse:
    if not (policy := get_current_policy()).is_suspended:
        return redirect("pause")
    if request.method == "POST":
        suspension.confirm_restore(actor=get_request_actor(request))
        messages.success(request, "Confirmed. People can sign in, and their tokens work again.")
        return redirect("pause")
    lost_events = suspension.list_unconfirmed_changes()
    active_people = {person.pk: person for person in policy.people.values() if person.is_active}
    context = {
        "entries": build_timeline_entries(lost_events[-MAX_DISPLAYED_CHANGES:]),
        "change_count": len(lost_events),
        "person_count": len(active_people),
        "tokens": [
            (token, active_people[token.person_id])
            for token in policy.tokens.values()
            if token.person_id in active_people
        ],
        "allow_rule_count": sum(rule.action == Rule.Action.ALLOW for rule in policy.rules),
    }
    return render(request, "accounts/confirm_restore.html", context)
