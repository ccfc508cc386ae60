"""Adapters and forms that customize allauth's password and TOTP sign-in."""

from datetime import timedelta
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.forms import LoginForm
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.base.forms import AuthenticateForm
from allauth.mfa.models import Authenticator
from allauth.mfa.signals import authentication_failed, authenticator_used
from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
lazy import qrcode
lazy from qrcode.image.svg import SvgPathFillImage

from agentsite.signin import MUST_ENROLL_SESSION_KEY, get_client_address
from approvals.actions.accounts import totp
from approvals.actions.accounts.people import find_person_by_name
from approvals.actions.site.suspension import is_sign_in_suspended
from approvals.audit.actor import SYSTEM_ACTOR, Actor
from approvals.audit.events import record_site_event
from approvals.db.encryption import DecryptionError, decrypt_text, encrypt_text
from approvals.gate.policy import get_current_policy
from approvals.models import Person
from approvals.views.accounts.restore import CONFIRMATION_COOKIE_NAME

# Groups and roles are read from the provider only at sign-in, so this bounds how stale they can be.
SSO_SESSION_LIFETIME = timedelta(hours=12)
SUSPENDED_MESSAGE = (
    "Sign-in is suspended because the database was restored from a backup. "
    "An admin must first confirm the restore, through the link that `sayso restored` prints."
)


class AccountAdapter(DefaultAccountAdapter):
    error_messages = DefaultAccountAdapter.error_messages | {
        "username_password_mismatch": "The user name or password is wrong.",
        "too_many_login_attempts": "Too many failed sign-in attempts. Try again in five minutes.",
    }

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_login_redirect_url(self, request: HttpRequest) -> str:
        # During a suspension only an admin can sign in, and an invitation link has no `next` parameter.
        if get_current_policy().is_suspended:
            return reverse("confirm_restore")
        return super().get_login_redirect_url(request)

    def get_client_ip(self, request: HttpRequest) -> str:
        return get_client_address(request)

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """Suppress allauth's flash messages, because the page already shows the sign-in state."""

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: Any) -> str:
        # All spellings of a username that match the same account share one rate limit.
        return f"login:{Person.normalize_username(credentials.get('username', '')).upper().casefold()}"

    def reset_login_attempts(self, request: HttpRequest, person: Person) -> None:
        self._delete_login_attempts_cached_email(request, username=person.username)

    def authenticate(self, request: HttpRequest, **credentials: Any) -> Person | None:
        if person := find_person_by_name(credentials.get("username", "")):
            credentials["username"] = person.username
        return super().authenticate(request, **credentials)

    def authentication_failed(self, request: HttpRequest, **credentials: Any) -> None:
        # An unknown username is not recorded, because it may be a password typed in the wrong field.
        if person := find_person_by_name(credentials.get("username", "")):
            record_sign_in_failure(request, person, "wrong password")

    def respond_user_inactive(self, request: HttpRequest, user: Person) -> HttpResponse:
        record_sign_in_failure(request, user, "deactivated")
        messages.error(request, "This account is deactivated.")
        return redirect("account_login")

    def login(self, request: HttpRequest, user: Person) -> None:
        # The account may have been deactivated between the password check and the TOTP check.
        if not user.is_active:
            raise ImmediateHttpResponse(self.respond_user_inactive(request, user))
        if is_sign_in_suspended(user, request.COOKIES.get(CONFIRMATION_COOKIE_NAME, "")):
            record_sign_in_failure(request, user, "suspended after a restore")
            messages.error(request, SUSPENDED_MESSAGE)
            raise ImmediateHttpResponse(redirect("account_login"))
        super().login(request, user)
        request.session[MUST_ENROLL_SESSION_KEY] = totp.is_enrollment_required(user)
        if user.sso_identity:
            request.session.set_expiry(timezone.now() + SSO_SESSION_LIFETIME)
        sign_in_method = ("single sign-on" if user.sso_identity else "password") + (
            " and code" * totp.is_totp_enrolled(user)
        )
        event_details = {"method": sign_in_method, "address": get_client_address(request)}
        record_site_event("person.signed_in", actor=Actor.from_person(user), name=user.username, after=event_details)

    def logout(self, request: HttpRequest) -> None:
        if isinstance(person := request.user, Person):
            record_site_event("person.signed_out", actor=Actor.from_person(person), name=person.username)
        super().logout(request)


class SignInForm(LoginForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.has_sso = bool(settings.SAYSO_OIDC_ISSUER)
        self.fields["login"].label = "User name"
        self.fields["login"].widget.attrs |= {"autofocus": True, "autocapitalize": "none"}
        for field in self.fields.values():
            field.help_text = ""
            field.widget.attrs.pop("placeholder", None)


class TotpCodeForm(AuthenticateForm):
    code = forms.CharField(
        label="Code", max_length=100, widget=forms.TextInput({"autocomplete": "one-time-code", "autofocus": True})
    )


class TotpAdapter(DefaultMFAAdapter):
    error_messages = DefaultMFAAdapter.error_messages | {
        "incorrect_code": "The authentication code is incorrect or has already been used."
    }

    def build_totp_svg(self, url: str) -> str:
        # This image factory adds a white background, without which the QR code cannot be scanned on a dark page.
        return qrcode.make(url, image_factory=SvgPathFillImage).to_string(encoding="unicode")

    def encrypt(self, text: str) -> str:
        return encrypt_text(text)

    def decrypt(self, encrypted_text: str) -> str:
        try:
            return decrypt_text(encrypted_text)
        except DecryptionError as error:
            raise ValidationError(f"{error} An admin can reset your two-step sign-in.") from None


def record_sign_in_failure(request: HttpRequest, person: Person, reason: str) -> None:
    event_details = {"why": reason, "address": get_client_address(request)}
    record_site_event("person.sign_in_failed", actor=SYSTEM_ACTOR, name=person.username, after=event_details)


@receiver(authentication_failed)
def record_totp_failure(request: HttpRequest, user: Person, **kwargs: Any) -> None:
    record_sign_in_failure(request, user, "wrong code")


@receiver(authenticator_used)
def record_recovery_code_use(user: Person, authenticator: Authenticator, **kwargs: Any) -> None:
    if authenticator.type == Authenticator.Type.RECOVERY_CODES:
        record_site_event("totp.recovery_code_used", actor=Actor.from_person(user), name=user.username)
