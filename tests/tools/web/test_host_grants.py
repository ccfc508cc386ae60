"""Tests of host grant parsing and address filtering. They open no connections."""

from ipaddress import ip_address

import pytest

from tools.builtin.http import validate_host_grant
from tools.web.hosts import is_address_allowed, parse_grant, parse_url


@pytest.mark.parametrize(
    ("entry", "url", "is_match"),
    [
        ("API.example.com", "https://api.EXAMPLE.com.:443/a", True),
        ("https://bücher.example/", "https://xn--bcher-kva.example", True),
        ("api.example.com", "http://api.example.com", False),
        ("api.example.com", "https://api.example.com:8443", False),
        ("api.example.com", "https://api.example.com.example.org", False),
        ("*.example.com", "https://a.b.example.com", True),
        ("*.example.com", "https://example.com", False),
        ("*.example.com", "https://notexample.com", False),
        ("localhost:8000", "http://localhost:8000", True),
        ("[::1]:8000", "http://[0:0:0:0:0:0:0:1]:8000", True),
    ],
)
def test_grant_matches_url_by_scheme_host_and_port(entry, url, is_match):
    validate_host_grant(entry)
    assert parse_grant(entry).matches_url(parse_url(url)) is is_match


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("", "one host"),
        ("example.com example.org", "one host"),
        ("*", "such as"),
        ("ftp://example.com", "such as"),
        ("*.com", "subdomains"),
        ("example.com/v1", "omit the path"),
        ("169.254.0.1", "cannot be granted"),
        ("example.com Authorization: Bearer typed-by-hand", "Do not type the secret"),
        ("example.com X-Key: $ANTHROPIC_API_KEY", "Do not type the secret"),
        ("example.com X-Key: $SAYSO_SECRET_UNSET", "SAYSO_SECRET_UNSET must hold"),
        ("example.com Host: $SAYSO_SECRET_CRM", "cannot be attached"),
        ("http://example.com X-Key: $SAYSO_SECRET_CRM", "https"),
        ("*.example.com X-Key: $SAYSO_SECRET_CRM", "one exact host"),
    ],
)
def test_invalid_grant_raises_descriptive_error(entry, message):
    with pytest.raises(ValueError, match=message) as exception_info:
        validate_host_grant(entry)
    assert "typed-by-hand" not in str(exception_info.value)


def test_private_addresses_need_private_grant_and_reserved_addresses_are_blocked():
    def evaluate_addresses(*addresses):
        return {
            (is_address_allowed(ip_address(address), False), is_address_allowed(ip_address(address), True))
            for address in addresses
        }

    assert evaluate_addresses("11.0.0.1", "2a00::1") == {(True, True)}
    assert evaluate_addresses("127.0.0.1", "::1", "10.0.0.1", "100.64.0.1", "fd12::1", "::ffff:10.0.0.1") == {
        (False, True)
    }
    assert evaluate_addresses("169.254.0.1", "fe80::1", "0.0.0.0", "224.0.0.1", "64:ff9b::a00:1", "2002::1") == {
        (False, False)
    }
