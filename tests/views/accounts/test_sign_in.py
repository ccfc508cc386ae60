"""Tests of password sign-in, invitation links, the `adduser` command and throttling."""

from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.core.management import CommandError
from django.test import Client, RequestFactory
from django.utils import timezone

from agentsite.signin import get_client_address
from approvals.actions.accounts import people
from approvals.management.startup import build_welcome_message
from approvals.models import Invitation, Person, Role
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    PASSWORD,
    attempt_sign_in,
    create_account,
    create_signed_in_client,
    is_signed_in,
    is_token_valid,
    list_site_events,
    run_adduser,
)

pytestmark = pytest.mark.django_db
NEW_PASSWORD_FORM = {"password": " a new long password ", "password_confirmation": " a new long password "}


def test_first_account_link_creates_one_person_with_all_roles(client):
    invitation_url, other_process_url = build_welcome_message().split()[-1], build_welcome_message().split()[-1]
    assert client.get(invitation_url[:-3] + "/").status_code == 404
    assert client.post(invitation_url, {"name": "owner", **NEW_PASSWORD_FORM}).status_code == 302
    assert is_signed_in(client)
    assert Person.objects.get().roles == sorted(Role.values)
    for invalidated_url in invitation_url, other_process_url:
        assert Client().post(invalidated_url, {"name": "second", **NEW_PASSWORD_FORM}).status_code == 404
    assert "accounts" not in build_welcome_message()


def test_invitation_link_sets_password_once(client):
    invitation_url = run_adduser("reviewer1", "--role", "reviewer", "--group", "finance").split()[-1]
    assert invitation_url.split("/")[-2] not in str(list(Invitation.objects.values())) + str(
        [event.data for event in list_site_events()]
    )
    assert client.get(invitation_url).status_code == 200
    assert (
        "too common"
        in client.post(invitation_url, {"password": "password123", "password_confirmation": "password123"}).text
    )
    assert "differ" in client.post(invitation_url, NEW_PASSWORD_FORM | {"password_confirmation": "something else"}).text
    assert client.post(invitation_url, NEW_PASSWORD_FORM).status_code == 302
    assert is_signed_in(client)
    assert Client().post(invitation_url, NEW_PASSWORD_FORM).status_code == 404
    assert attempt_sign_in("Reviewer1 ", NEW_PASSWORD_FORM["password"]).status_code == 302


def test_invitation_link_is_invalid_when_replaced_or_expired(client):
    replaced_url, current_url = (run_adduser("reviewer1", "--role", "reviewer").split()[-1] for _ in range(2))
    assert [client.get(invitation_url).status_code for invitation_url in (replaced_url, current_url)] == [404, 200]
    Invitation.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert client.post(current_url, NEW_PASSWORD_FORM).status_code == 404


def test_adduser_restores_access_for_locked_out_admin(admin_with_password, client):
    old_client = create_signed_in_client(admin_with_password)
    for _ in range(5):
        attempt_sign_in("admin1", "wrong")
    command_output = run_adduser("ADMIN1", "--role", "auditor")
    assert command_output.startswith("admin1 exists. Roles: admin, auditor.")
    client.post(command_output.split()[-1], NEW_PASSWORD_FORM)
    assert is_signed_in(client)
    assert not is_signed_in(old_client)
    assert attempt_sign_in("admin1", NEW_PASSWORD_FORM["password"]).status_code == 302


def test_adduser_reactivates_only_with_reactivate_option():
    assert is_token_valid(token := run_adduser("bot", "--role", "submitter", "--token").split()[-1])
    people.deactivate_person(Person.objects.get().pk, actor=COMMAND_ACTOR)
    with pytest.raises(CommandError, match="--reactivate"):
        run_adduser("bot", "--role", "submitter", "--token")
    assert is_token_valid(run_adduser("bot", "--reactivate", "--token").split()[-1])
    assert not is_token_valid(token)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["nobody"], "--role"), (["two words", "--role=admin"], "valid username"), (["a\0", "--role=admin"], "U.0000")],
)
def test_adduser_refuses_invalid_arguments(arguments, expected_message):
    with pytest.raises(CommandError, match=expected_message):
        run_adduser(*arguments)
    assert not Person.objects.exists()


@pytest.mark.parametrize("path", ["signup/", "password/reset/", "3rdparty/signup/", "email/", "oidc/sso/login/"])
def test_unused_allauth_routes_return_404(client, path):
    assert client.post(f"/accounts/{path}").status_code == 404


def test_sign_in_throttle_covers_username_variants_and_all_ip_addresses(admin_with_password):
    for index, username in enumerate(["admin1", "ADMIN1", "admın1", "ａdmin1", "Admin1"]):
        assert "is wrong" in attempt_sign_in(username, "wrong", REMOTE_ADDR=f"192.0.2.{index}").text
    assert "Too many" in attempt_sign_in("admin1", REMOTE_ADDR="192.0.2.9").text


def test_sign_in_throttle_behind_proxy_applies_per_client_address(admin_with_password):
    for index in range(21):
        response = attempt_sign_in(f"name{index}", headers={"X-Forwarded-For": f"198.51.100.{index}, 192.0.2.1"})
    assert "Too many" in response.text
    assert attempt_sign_in("admin1", headers={"X-Forwarded-For": "192.0.2.2"}).status_code == 302


@pytest.mark.once
@pytest.mark.parametrize(
    ("scheme", "peer_address", "forwarded_for", "expected_address"),
    [
        ("http", "192.0.2.1", "198.51.100.1", "192.0.2.1"),
        ("http", "127.0.0.1", "", "127.0.0.1"),
        ("http", "::ffff:127.0.0.1", "[2001:db8::1]:443", "2001:db8::1"),
        ("https", "172.17.0.1", "made up, 192.0.2.1:5000", "192.0.2.1"),
        ("https", "172.17.0.1", "198.51.100.1, 192.0.2.1, 10.1.2.3", "192.0.2.1"),
        ("https", "172.17.0.1", "[nonsense", "172.17.0.1"),
    ],
)
def test_get_client_address_trusts_forwarded_header_only_from_proxies(
    settings, scheme, peer_address, forwarded_for, expected_address
):
    settings.SAYSO_URL, settings.SAYSO_PROXIES = f"{scheme}://sayso.example.com", [ip_network("10.0.0.0/8")]
    assert (
        get_client_address(RequestFactory().get("/", REMOTE_ADDR=peer_address, HTTP_X_FORWARDED_FOR=forwarded_for))
        == expected_address
    )


def test_sign_in_events_omit_password_entered_as_username():
    person = create_account("reviewer1", "reviewer")
    attempt_sign_in(PASSWORD, "reviewer1")
    attempt_sign_in("reviewer1", "wrong")
    create_signed_in_client(person).post("/accounts/logout/")
    assert [event.kind for event in list_site_events()[-3:]] == [
        "person.sign_in_failed",
        "person.signed_in",
        "person.signed_out",
    ]
    assert list_site_events("person.signed_in")[0].data["after"] == {"method": "password", "address": "127.0.0.1"}
    assert PASSWORD not in "".join(event.data_json for event in list_site_events())
