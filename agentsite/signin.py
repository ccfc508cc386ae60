"""Requires sign-in for pages, and determines the client's IP address behind proxies."""

from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect

# Set in the session of a person who must enroll in TOTP before using other pages.
MUST_ENROLL_SESSION_KEY = "must_enrol"
ENROLLMENT_EXEMPT_URL_NAMES = {"totp", "account_logout", "site_status"}


class SignInMiddleware(LoginRequiredMiddleware):
    """Requires a signed-in person for every view that is not marked `login_not_required`."""

    def process_view(
        self, request: HttpRequest, view_func: Callable[..., HttpResponseBase], *arguments: Any
    ) -> HttpResponseBase | None:
        if login_redirect := super().process_view(request, view_func, *arguments):
            return login_redirect
        if not (getattr(view_func, "login_required", True) and request.session.get(MUST_ENROLL_SESSION_KEY)):
            return None
        assert request.resolver_match
        return None if request.resolver_match.url_name in ENROLLMENT_EXEMPT_URL_NAMES else redirect("totp")


def get_client_address(request: HttpRequest) -> str:
    """Return the address of the nearest hop of `request` that is not a trusted proxy.

    Earlier X-Forwarded-For entries may be forged.
    """
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), request.META.get("REMOTE_ADDR", "")]
    # Sayso does not terminate TLS, so with an https URL its peer is a proxy.
    is_behind_tls_proxy = settings.SAYSO_URL.startswith("https://")
    client_address = "unknown"
    for hop_index, hop in enumerate(reversed(hops)):
        if not (address := _parse_hop_address(hop.strip())):
            break
        client_address = str(address)
        is_peer_proxy = hop_index == 0 and (is_behind_tls_proxy or address.is_loopback)
        if not (is_peer_proxy or any(address in network for network in settings.SAYSO_PROXIES)):
            break
    return client_address


def _parse_hop_address(hop: str) -> IPv4Address | IPv6Address | None:
    try:
        # Some proxies add the port.
        has_port = hop.startswith("[") or hop.count(":") == 1
        address = ip_address((urlsplit(f"//{hop}").hostname or "") if has_port else hop.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
