"""Host grants: the hosts and IP addresses that an agent may connect to.

A grant is one line: `[http://]HOST[:PORT] [private] [Header: text $SAYSO_SECRET_NAME]`.
"""

import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

lazy from urllib3.util import parse_url as parse_url_parts

from tools.errors import ToolError
from tools.secrets import MIN_SECRET_LENGTH

# Only settings with this prefix can be sent, so that an admin cannot exfiltrate the installation's other keys.
SECRET_SETTING_PREFIX = "SAYSO_SECRET_"
DEFAULT_PORTS = {"http": 80, "https": 443}
GRANT_PATTERN = re.compile(r"(?P<site>\S+)(?P<private>\s+private)?(?:\s+(?P<header>[^\s:]+):\s*(?P<value>.*))?")
SECRET_VALUE_PATTERN = re.compile(rf"((?:[A-Za-z]{{1,16}}[ =]){{0,2}})\$({SECRET_SETTING_PREFIX}[A-Z0-9_]+)")
HOST_NAME_PATTERN = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,100}")
HEADER_VALUE_PATTERN = re.compile(r"[ -~]*")
# These headers control message framing, or override the method or URL that the reviewer approved.
RESERVED_HEADER_PATTERN = re.compile(
    r"host|connection|content[-_]length|transfer[-_]encoding|te|trailer|upgrade|expect|forwarded|proxy[-_].*"
    r"|x[-_](forwarded[-_].*|original[-_]url|rewrite[-_]url|(http[-_])?method([-_]override)?)",
    re.IGNORECASE,
)
# Ranges that embed an IPv4 address, and cloud metadata services that are not link-local.
BLOCKED_NETWORKS = [
    *map(ip_network, ["::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16", "0.0.0.0/8"]),
    *map(ip_network, ["192.0.0.0/24", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32", "fec0::/10"]),
]


@dataclass(frozen=True, slots=True)
class ParsedUrl:
    scheme: str
    host: str
    port: int
    # Includes the query string.
    path: str

    def __str__(self) -> str:
        return self.origin + self.path

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


def parse_url(url: str) -> ParsedUrl:
    """Parse and normalize `url`, or raise ValueError. Rules, previews, grant checks and requests share this parser."""
    try:
        url_parts = parse_url_parts(url.strip())
    except ValueError:
        raise ValueError("url is not a valid URL") from None
    if url_parts.scheme not in DEFAULT_PORTS or not url_parts.host or url_parts.port == 0:
        raise ValueError("url must be an absolute URL that starts with https:// or http://")
    if url_parts.auth is not None:
        raise ValueError("url must not contain a user name or password")
    host = url_parts.host.strip("[]").removesuffix(".")
    if ip_literal := _parse_ip_address(host):
        host = str(ip_literal)
    elif not HOST_NAME_PATTERN.fullmatch(host):
        raise ValueError(f"{host!r} is not a host name or an IP address")
    return ParsedUrl(url_parts.scheme, host, url_parts.port or DEFAULT_PORTS[url_parts.scheme], url_parts.request_uri)


@dataclass(frozen=True, slots=True)
class HostGrant:
    origins: tuple[ParsedUrl, ...]
    is_wildcard: bool
    is_private: bool
    header_name: str = ""
    header_value_prefix: str = ""
    secret_setting: str = ""

    def matches_url(self, target: ParsedUrl) -> bool:
        return any(
            (target.scheme, target.port) == (origin.scheme, origin.port)
            and (target.host.endswith(f".{origin.host}") if self.is_wildcard else target.host == origin.host)
            for origin in self.origins
        )

    def build_secret_header(self) -> dict[str, str]:
        if not self.secret_setting:
            return {}
        secret = os.environ.get(self.secret_setting, "").strip()
        if len(secret) < MIN_SECRET_LENGTH or not HEADER_VALUE_PATTERN.fullmatch(secret):
            raise ToolError(
                f"The setting {self.secret_setting} must hold {MIN_SECRET_LENGTH} or more ASCII characters."
            )
        return {self.header_name: self.header_value_prefix + secret}


def parse_grant(grant_text: str) -> HostGrant:
    """Parse `grant_text`, or raise ValueError. The message never quotes the text, which may contain a secret."""
    if not (match := GRANT_PATTERN.fullmatch(grant_text.strip())):
        raise ValueError("Each line must contain one host, such as api.example.com.")
    scheme, _, authority = match["site"].rpartition("://")
    is_wildcard, authority = authority.startswith("*."), authority.removeprefix("*.")
    try:
        origin = parse_url(f"{scheme or 'https'}://{authority}")
    except ValueError:
        raise ValueError("Expected a host such as api.example.com, *.example.com or http://10.0.0.5:8080.") from None
    ip_literal = _parse_ip_address(origin.host)
    if origin.path != "/":
        raise ValueError("A host grant covers all URL paths, so omit the path. Use a rule to restrict paths.")
    if is_wildcard and (ip_literal or "." not in origin.host):
        raise ValueError("A * wildcard matches the subdomains of one domain, as in *.example.com.")
    if ip_literal and not is_address_allowed(ip_literal, allow_private=True):
        raise ValueError("A link-local, reserved or cloud metadata IP address cannot be granted.")
    is_loopback = origin.host == "localhost" or bool(ip_literal and ip_literal.is_loopback)
    origins = (origin, parse_url(f"http://{authority}")) if is_loopback and not scheme else (origin,)
    is_private = is_loopback or bool(match["private"] or (ip_literal and not ip_literal.is_global))
    if not match["header"]:
        return HostGrant(origins, is_wildcard, is_private)
    if not HEADER_NAME_PATTERN.fullmatch(match["header"]) or RESERVED_HEADER_PATTERN.fullmatch(match["header"]):
        raise ValueError(
            "An invalid or reserved header name cannot be attached. Use a name such as Authorization or X-Api-Key."
        )
    if not (secret_match := SECRET_VALUE_PATTERN.fullmatch(match["value"])):
        raise ValueError(
            "Do not type the secret. The header value must reference a setting, "
            f"as in Authorization: Bearer ${SECRET_SETTING_PREFIX}CRM."
        )
    if is_wildcard or (origin.scheme == "http" and not is_private):
        raise ValueError("A secret header requires one exact host, and https unless that host is private.")
    return HostGrant(origins, is_wildcard, is_private, match["header"], secret_match[1], secret_match[2])


def get_host_grant(target: ParsedUrl, grant_texts: tuple[str, ...]) -> HostGrant:
    grants = []
    for grant_text in grant_texts:
        with suppress(ValueError):  # an invalid grant is ignored
            grants.append(parse_grant(grant_text))
    if matching_grants := [grant for grant in grants if grant.matches_url(target)]:
        return min(matching_grants, key=lambda grant: (grant.is_wildcard, not grant.secret_setting))
    granted_origins = ", ".join(
        f"{origin.scheme}://{'*.' * grant.is_wildcard}{origin.authority}"
        for grant in grants
        for origin in grant.origins
    )
    raise ToolError(
        f"{target.origin} has not been granted to this agent. It may reach: {granted_origins or 'no host'}."
    )


def resolve_addresses(target: ParsedUrl, grant: HostGrant) -> list[str]:
    """Return the IP addresses of `target`, validated against `grant`. Connecting by name allows DNS rebinding."""
    try:
        addresses = [
            str(address_info[4][0])
            for address_info in socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        ]
    except OSError:
        raise ToolError(f"The host name {target.host} could not be resolved.") from None
    if not all(is_address_allowed(ip_address(address), grant.is_private) for address in addresses):
        grant_hint = (
            "" if grant.is_private else " To allow a private address, an admin must add 'private' to the grant."
        )
        raise ToolError(f"{target.host} resolves to an IP address that is not public.{grant_hint}")
    return list(dict.fromkeys(addresses))


def is_address_allowed(address: IPv4Address | IPv6Address, allow_private: bool) -> bool:
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback:
        return allow_private
    if (
        address.is_link_local
        or address.is_multicast
        or address.is_reserved
        or any(address in network for network in BLOCKED_NETWORKS)
    ):
        return False
    return allow_private or address.is_global


def _parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
