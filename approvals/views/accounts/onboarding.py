"""Views for one-time links. GET requests have no side effects, because email scanners also open links."""

from allauth.account.adapter import get_adapter
from allauth.account.utils import perform_login
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from approvals.actions.accounts import invitations
from approvals.gate.errors import NotFoundError
from approvals.models import Person, Token
from approvals.views.accounts.forms import FirstPersonForm, PasswordForm, capture_action_errors


@login_not_required
@never_cache
def create_first_person(request: HttpRequest, secret: str) -> HttpResponse:
    form = FirstPersonForm(request.POST or None)
    try:
        invitations.require_first_person_link(secret)
        if form.is_valid():
            with capture_action_errors(form):
                username, password = form.cleaned_data["name"], form.cleaned_data["password"]
                return _sign_in_person(request, invitations.create_first_person(secret, username, password))
    except NotFoundError as error:
        return render_sign_in_error(request, "This link does not work", error, 404)
    return render(request, "accounts/first_person.html", {"form": form})


@login_not_required
@never_cache
def accept_invitation(request: HttpRequest, secret: str) -> HttpResponse:
    form, invitation_digest = PasswordForm(request.POST or None), Token.compute_digest(secret)
    try:
        person = invitations.get_invited_person(invitation_digest)
        if form.is_valid():
            with capture_action_errors(form):
                return _sign_in_person(
                    request, invitations.accept_invitation(invitation_digest, form.cleaned_data["password"])
                )
    except NotFoundError as error:
        return render_sign_in_error(request, "This link does not work", error, 404)
    context = {"form": form, "person": person, "secret": secret, "has_sso": bool(settings.SAYSO_OIDC_ISSUER)}
    return render(request, "accounts/accept_invitation.html", context)


def render_sign_in_error(request: HttpRequest, title: str, reason: object, status: int) -> HttpResponse:
    return render(request, "accounts/sign_in_error.html", {"title": title, "reason": reason}, status=status)


def _sign_in_person(request: HttpRequest, person: Person) -> HttpResponse:
    """Sign in `person` through allauth, which still requires a TOTP code if `person` is enrolled."""
    logout(request)
    get_adapter(request).reset_login_attempts(request, person)
    return perform_login(request, person)
