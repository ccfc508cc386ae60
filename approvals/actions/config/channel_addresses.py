"""Parsing and validation of channel addresses. Errors never include the address, which is usually a credential."""

import logging
from contextlib import suppress
from ipaddress import ip_address

lazy from apprise import Apprise, AppriseAsset

from approvals.gate.errors import InvalidInputError
from tools.web.hosts import ParsedUrl, is_address_allowed, parse_url

# Apprise plugins that notify the local machine instead of a remote service.
LOCAL_SERVICES = {"dbus", "glib", "gnome", "macosx", "swiftdialog", "syslog", "windows"}

# Apprise's log messages contain addresses.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").addHandler(logging.NullHandler())


def parse_webhook_target(address: str) -> ParsedUrl:
    try:
        target = parse_url(address)
    except ValueError:
        raise InvalidInputError(
            {"address": "address must be an absolute https:// or http:// URL with no user name or password."}
        ) from None
    _require_allowed_host(target.host)
    return target


def build_chat_service(address: str) -> Apprise:
    # Options such as `template=` read a file, and the admin role grants no access to the server's files.
    asset = AppriseAsset(
        app_id="Sayso", app_desc="Sayso", image_url_mask="", image_url_logo="", allow_path="", http_redirects=False
    )
    service = None if len(address.split()) > 1 else Apprise.instantiate(address, asset=asset)
    if not service or type(service).__module__.rpartition(".")[2] in LOCAL_SERVICES:
        raise InvalidInputError({"address": "address must be the Apprise URL of one chat service, such as slack://…"})
    _require_allowed_host(service.host or "")
    return Apprise([service], asset=asset)


def _require_allowed_host(host: str) -> None:
    with suppress(ValueError):
        if not is_address_allowed(ip_address(host.strip("[]")), allow_private=True):
            raise InvalidInputError(
                {"address": "The host in address must not be a link-local, reserved or cloud metadata IP address."}
            )
