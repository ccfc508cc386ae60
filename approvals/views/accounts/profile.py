"""Views for the signed-in person's notification settings, API tokens, password and TOTP."""

from base64 import b64encode

from allauth.mfa.adapter import get_adapter as get_totp_adapter
from allauth.mfa.totp.internal.auth import generate_totp_secret
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from agentsite.signin import MUST_ENROLL_SESSION_KEY
from approvals.actions.accounts import invitations, people, tokens, totp
from approvals.db.encryption import DecryptionError, decrypt_text, encrypt_text
from approvals.gate.policy import get_current_policy
from approvals.models import Person, Topic
from approvals.views.access import get_request_actor, get_request_person
from approvals.views.accounts import forms
from approvals.views.accounts.forms import capture_action_errors


def edit_notification_settings(request: HttpRequest) -> HttpResponse:
    person = get_request_person(request)
    initial_values = {"email": person.email, "topics": [topic for topic in Topic.values if topic not in person.muted]}
    form = forms.NotificationsForm(request.POST or None, initial=initial_values)
    if form.is_valid():
        with capture_action_errors(form):
            muted_topics = set(Topic.values) - set(form.cleaned_data["topics"])
            people.update_notification_preferences(
                form.cleaned_data["email"], muted_topics, actor=get_request_actor(request)
            )
            messages.success(request, "Saved.")
            return redirect("account")
    return render(request, "accounts/notification_settings.html", {"form": form, "has_email": bool(settings.EMAIL_URL)})


def list_or_create_tokens(request: HttpRequest) -> HttpResponse:
    person, form, token_secret = get_request_person(request), forms.TokenForm(request.POST or None), ""
    if form.is_valid():
        with capture_action_errors(form):
            token_secret = tokens.create_token(person, form.cleaned_data["name"], actor=get_request_actor(request))
            form = forms.TokenForm()
    context = {"form": form, "secret": token_secret} | build_token_list_context(person)
    return render(request, "accounts/tokens.html", context)


def build_token_list_context(owner: Person) -> dict[str, object]:
    return {
        "tokens": owner.tokens.order_by("-id"),
        "tokens_expire_at": owner.tokens_expire_at,
        "token_suspension_reason": get_current_policy().find_token_suspension_reason(owner),
    }


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    token = tokens.revoke_token(token_id, actor=get_request_actor(request))
    messages.success(request, f"The token “{token}” no longer works.")
    return redirect("tokens") if token.person_id == request.user.pk else redirect("person", token.person_id)


def change_password(request: HttpRequest) -> HttpResponse:
    form = forms.ChangePasswordForm(request, request.POST or None)
    if form.is_valid():
        with capture_action_errors(form):
            person = invitations.change_password(form.cleaned_data["password"], actor=get_request_actor(request))
            update_session_auth_hash(request, person)
            messages.success(request, "Your password is changed, and you are signed out everywhere else.")
            return redirect("password")
    return render(request, "accounts/password.html", {"form": form})


def edit_totp_settings(request: HttpRequest) -> HttpResponse:
    person = get_request_person(request)
    if request.session.get(MUST_ENROLL_SESSION_KEY) and not totp.is_enrollment_required(person):
        request.session[MUST_ENROLL_SESSION_KEY] = False
    if person.sso_identity:
        return redirect("password")
    if not totp.is_totp_enrolled(person):
        return _handle_totp_enrollment(request)
    form = forms.ReauthenticationForm(request, request.POST or None)
    if form.is_valid():
        with capture_action_errors(form):
            totp.disable_totp(actor=get_request_actor(request))
            messages.success(request, "Two-step sign-in is off.")
            return redirect("totp")
    return render(request, "accounts/totp_enabled.html", {"form": form, "is_totp_required": totp.is_totp_required()})


def _handle_totp_enrollment(request: HttpRequest) -> HttpResponse:
    # The secret is kept encrypted in a form field, because the session would store it in the database as plaintext.
    try:
        owner_id, _, totp_secret = decrypt_text(request.POST.get("encrypted_secret", "")).partition(" totp ")
    except DecryptionError:
        owner_id = totp_secret = ""
    if not (has_valid_secret := owner_id == str(request.user.pk)):
        totp_secret = generate_totp_secret()
    initial_values = {"encrypted_secret": encrypt_text(f"{request.user.pk} totp {totp_secret}")}
    form = forms.TotpEnrollmentForm(request, request.POST if has_valid_secret else None, initial=initial_values)
    if is_enrollment_required := request.session.get(MUST_ENROLL_SESSION_KEY):
        # The person has just entered the password to sign in.
        del form.fields["current_password"]
    if form.is_valid():
        with capture_action_errors(form):
            person, recovery_codes = totp.enable_totp(
                totp_secret, form.cleaned_data["code"], actor=get_request_actor(request)
            )
            update_session_auth_hash(request, person)
            request.session[MUST_ENROLL_SESSION_KEY] = False
            return render(request, "accounts/totp_enabled.html", {"recovery_codes": recovery_codes})
    adapter = get_totp_adapter()
    qr_code_base64 = b64encode(
        adapter.build_totp_svg(adapter.build_totp_url(request.user, totp_secret)).encode()
    ).decode()
    context = {
        "form": form,
        "secret": totp_secret,
        "qr_code_base64": qr_code_base64,
        "is_enrollment_required": is_enrollment_required,
    }
    return render(request, "accounts/totp_enrollment.html", context)
