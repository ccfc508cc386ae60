"""Tests of two-step sign-in with TOTP and recovery codes."""

import re
import time
from base64 import b32decode

import pytest
from allauth.mfa.models import Authenticator
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.contrib.sessions.models import Session
from django.test import Client

from approvals.actions.accounts import people
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    PASSWORD,
    attempt_sign_in,
    create_account,
    create_signed_in_client,
    is_signed_in,
    list_site_events,
    run_adduser,
)
from tests.views.accounts.test_account_management import extract_secret

pytestmark = pytest.mark.django_db
TOTP_URL = "/account/two-step/"


def compute_totp_code(secret, period_offset=0):
    return TOTP(b32decode(secret), 6, SHA1(), 30).generate(time.time() + 30 * period_offset).decode()


def enroll_totp(client):
    response = client.get(TOTP_URL)
    totp_secret = extract_secret(response)
    assert totp_secret not in str([session.get_decoded() for session in Session.objects.all()])
    form_data = {
        "encrypted_secret": re.search(r'name="encrypted_secret" value="(.*?)"', response.text)[1],
        "current_password": PASSWORD,
    }
    assert extract_secret(client.post(TOTP_URL, form_data | {"code": "12"})) == totp_secret
    code = compute_totp_code(totp_secret)
    return totp_secret, code, extract_secret(client.post(TOTP_URL, form_data | {"code": code})).split()


def can_sign_in_with_code(username, code):
    client = Client()
    assert attempt_sign_in(username, client=client).url == "/accounts/code/"
    assert not is_signed_in(client)
    client.post("/accounts/code/", {"code": code})
    return is_signed_in(client)


def test_codes_are_single_use_and_secrets_are_not_stored_in_plaintext(admin_with_password):
    current_client, other_client = (
        create_signed_in_client(admin_with_password),
        create_signed_in_client(admin_with_password),
    )
    totp_secret, used_code, recovery_codes = enroll_totp(current_client)
    assert [is_signed_in(current_client), is_signed_in(other_client)] == [True, False]
    stored_text = str(list(Authenticator.objects.values())) + str([event.data for event in list_site_events()])
    assert not any(plaintext in stored_text for plaintext in [totp_secret, *recovery_codes])
    next_code = compute_totp_code(totp_secret, 1)
    attempted_codes = [used_code, next_code, next_code, recovery_codes[0], recovery_codes[0]]
    assert [can_sign_in_with_code("admin1", code) for code in attempted_codes] == [False, True, False, True, False]
    assert list_site_events("person.sign_in_failed")[0].data["after"]["why"] == "wrong code"
    assert list_site_events("person.signed_in")[-1].data["after"]["method"] == "password and code"


def test_person_deactivated_between_sign_in_steps_gets_no_session(admin_with_password, client):
    totp_secret, *_ = enroll_totp(create_signed_in_client(person := create_account("reviewer1", "reviewer")))
    attempt_sign_in("reviewer1", client=client)
    assert client.post("/accounts/code/", {"no code": ""}).status_code == 200
    people.deactivate_person(person.pk, actor=COMMAND_ACTOR)
    client.post("/accounts/code/", {"code": compute_totp_code(totp_secret, 1)})
    people.reactivate_person(person.pk, actor=COMMAND_ACTOR)
    assert not is_signed_in(client)


def test_failed_code_attempts_are_throttled(admin_with_password):
    totp_secret, *_ = enroll_totp(create_signed_in_client(admin_with_password))
    assert not any(can_sign_in_with_code("admin1", code) for code in [*"12345", compute_totp_code(totp_secret, 1)])


def test_password_link_requires_code_unless_adduser_resets_totp(admin_with_password, client):
    enroll_totp(create_signed_in_client(admin_with_password))
    password_form = {"password": PASSWORD, "password_confirmation": PASSWORD}
    assert client.post(run_adduser("admin1").split()[-1], password_form).url == "/accounts/code/"
    assert not is_signed_in(client)
    client.post(run_adduser("admin1", "--reset-totp").split()[-1], password_form)
    assert is_signed_in(client)


def test_admin_can_require_totp_for_everyone(admin_with_password):
    admin_client, person = create_signed_in_client(admin_with_password), create_account("reviewer1", "reviewer")
    old_client = create_signed_in_client(person)
    assert "your own account first" in admin_client.post("/people/two-step/", {"required": "yes"}, follow=True).text
    enroll_totp(admin_client)
    admin_client.post("/people/two-step/", {"required": "yes"})
    assert [is_signed_in(admin_client), is_signed_in(old_client)] == [True, False]

    client = create_signed_in_client(person)
    assert client.get("/").url == client.post("/account/tokens/", {"name": "way around"}).url == TOTP_URL
    enroll_totp(client)
    assert client.get("/account/").status_code == 200
    assert "An admin requires" in client.post(TOTP_URL, {"current_password": PASSWORD}).text
    assert Authenticator.objects.filter(user=person).exists()

    admin_client.post(f"/people/{person.pk}/reset-totp/")
    assert not is_signed_in(client)
    assert create_signed_in_client(person).get("/account/").url == TOTP_URL


def test_disabling_totp_requires_password(admin_with_password):
    enroll_totp(client := create_signed_in_client(admin_with_password))
    assert "not your password" in client.post(TOTP_URL, {"current_password": "wrong"}).text
    client.post(TOTP_URL, {"current_password": PASSWORD})
    assert is_signed_in(create_signed_in_client(admin_with_password))
    assert len(list_site_events("totp.disabled")) == 1
