"""OpenID Connect sign-in. allauth implements the protocol, and `actions.accounts.sso` maps claims to a person."""

import logging
from typing import Any, NoReturn

from allauth.account.utils import get_next_redirect_url, perform_login
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from allauth.socialaccount.models import SocialLogin
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.http import require_POST

from approvals.actions.accounts import sso
from approvals.audit.events import record_site_event
from approvals.gate.errors import ActionError
from approvals.models import Token
from approvals.views.accounts.onboarding import render_sign_in_error

logger = logging.getLogger(__name__)
FAILURE_TITLE = "Single sign-on failed"
PROVIDER_UNAVAILABLE_MESSAGE = "The identity provider returned no valid response. See the server log for details."


@login_not_required
@require_POST
def start_sso_sign_in(request: HttpRequest) -> HttpResponse:
    if not settings.SAYSO_OIDC_ISSUER:
        raise Http404
    invitation_digest = (secret := request.POST.get("invitation", "")) and Token.compute_digest(secret)
    provider = get_adapter().get_provider(request, "sso")
    try:
        return provider.redirect(
            request, "login", get_next_redirect_url(request), data={"invitation": invitation_digest}
        )
    except KeyError as error:
        logger.warning("SAYSO_OIDC_ISSUER returned an invalid OpenID configuration: %r", error)
        return render_sign_in_error(request, FAILURE_TITLE, PROVIDER_UNAVAILABLE_MESSAGE, 502)


class SsoAdapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> NoReturn:
        """Sign in from `sociallogin` and raise `ImmediateHttpResponse`, so allauth creates or connects no account."""
        raise ImmediateHttpResponse(_complete_sign_in(request, sociallogin))

    def on_authentication_error(self, request: HttpRequest, provider: Any, **kwargs: Any) -> NoReturn:
        cause = kwargs.get("exception") or request.GET.get("error", "the session has no pending sign-in")[:100]
        logger.warning("%s: %r", FAILURE_TITLE, cause)
        if isinstance(cause, OSError):  # allauth forwards exceptions from `requests`, which subclass OSError.
            raise ImmediateHttpResponse(render_sign_in_error(request, FAILURE_TITLE, PROVIDER_UNAVAILABLE_MESSAGE, 502))
        reason = "The sign-in was cancelled, was refused or timed out. See the server log for details."
        raise ImmediateHttpResponse(render_sign_in_error(request, FAILURE_TITLE, reason, 401))


def _complete_sign_in(request: HttpRequest, social_login: SocialLogin) -> HttpResponse:
    id_token, userinfo = (social_login.account.extra_data.get(key) or {} for key in ("id_token", "userinfo"))
    # OpenID Connect Core 5.3.2: the `sub` of the UserInfo response must equal that of the ID token.
    if not id_token.get("sub") or userinfo.get("sub", id_token["sub"]) != id_token["sub"]:
        return render_sign_in_error(
            request,
            FAILURE_TITLE,
            "The ID token is missing, or its sub claim differs from that of the UserInfo response.",
            401,
        )
    try:
        person = sso.sync_person_from_claims(userinfo | id_token, social_login.state["data"]["invitation"])
    except ActionError as error:
        record_site_event("person.sign_in_failed", actor=sso.SSO_ACTOR, name=id_token["sub"], after={"why": str(error)})
        return render_sign_in_error(request, "You cannot sign in", error, 403)
    logout(request)
    return perform_login(request, person, redirect_url=social_login.get_redirect_url(request))
