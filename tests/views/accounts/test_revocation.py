"""Tests that address corrections, account recovery and single sign-on inactivity end links and tokens."""

from datetime import timedelta

import pytest
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.test import Client
from django.utils import timezone

from approvals.actions.accounts import invitations, people, sso, tokens, totp
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction
from approvals.gate.errors import NotAllowedError
from approvals.models import Message, Person, Token
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    PASSWORD,
    create_account,
    create_signed_in_client,
    is_token_valid,
    list_site_events,
    run_adduser,
)

pytestmark = pytest.mark.django_db
PASSWORD_FORM = {"password": "a new long password", "password_confirmation": "a new long password"}
CLAIMS = {"iss": "https://id.example.com", "sub": "id-1"}


def submit_person_form(admin, person, **fields):
    form_data = {"name": person.username, "email": person.email, "roles": person.roles}
    form_data["expected_version"] = people.compute_person_version(person)
    return create_signed_in_client(admin).post(f"/people/{person.pk}/", form_data | fields, follow=True)


def link_to_sso(person):
    secret = invitations.invite_person(person.pk, actor=COMMAND_ACTOR).split("/")[-2]
    sso.sync_person_from_claims(CLAIMS, Token.compute_digest(secret))


@pytest.mark.parametrize("interface", ["person_page", "person_page_cleared", "account_page", "adduser"])
def test_address_change_revokes_invitation_and_its_unsent_email(admin_with_password, client, interface):
    person = create_account("reviewer1", "reviewer", email="wrong@example.com")
    invitation_url = invitations.invite_person(person.pk, by_email=True, actor=COMMAND_ACTOR)
    if interface == "account_page":
        create_signed_in_client(person).post("/account/", {"email": "right@example.com"})
    elif interface == "adduser":
        run_adduser("reviewer1", "--email", "right@example.com", "--token")
    else:
        email = "right@example.com" if interface == "person_page" else ""
        assert "link no longer works" in submit_person_form(admin_with_password, person, email=email).text
    assert client.post(invitation_url, PASSWORD_FORM).status_code == 404
    assert (Message.objects.count(), len(list_site_events("person.uninvited"))) == (0, 1)


def test_first_address_and_other_edits_keep_invitation(admin_with_password, client):
    person = create_account("reviewer1", "reviewer")
    invitation_url = invitations.invite_person(person.pk, actor=COMMAND_ACTOR)
    response = submit_person_form(admin_with_password, person, email="first@example.com", roles=["auditor"])
    assert "Saved reviewer1" in response.text and "no longer works" not in response.text
    assert client.get(invitation_url).status_code == 200


def test_person_form_requires_expected_version(admin_with_password):
    person = create_account("reviewer1", "reviewer")
    response = create_signed_in_client(admin_with_password).post(
        f"/people/{person.pk}/", {"name": "reviewer1", "roles": ["admin"]}
    )
    assert "expected_version is missing" in response.text
    assert people.get_person(person.pk).roles == ["reviewer"]


@pytest.mark.parametrize("reset_method", ["password_link", "sso_link", "totp_page", "totp_command"])
def test_account_recovery_revokes_tokens(admin_with_password, reset_method):
    person = create_account("reviewer1", "reviewer")
    TOTP.activate(person, generate_totp_secret())
    token, other_token = (
        tokens.create_token(owner, "job", actor=COMMAND_ACTOR) for owner in (person, admin_with_password)
    )
    match reset_method:
        case "password_link":
            invitation_url = run_adduser("reviewer1").split()[-1]
            assert is_token_valid(token)
            Client().post(invitation_url, PASSWORD_FORM)
        case "sso_link":
            link_to_sso(person)
        case "totp_page":
            create_signed_in_client(admin_with_password).post(f"/people/{person.pk}/reset-totp/")
        case "totp_command":
            assert is_token_valid(run_adduser("reviewer1", "--reset-totp", "--token").split()[-1])
    assert [is_token_valid(token), is_token_valid(other_token)] == [False, True]
    assert len(list_site_events("token.revoked")) == 1


def test_first_password_and_password_change_keep_tokens(client):
    token = run_adduser("reviewer1", "--role", "reviewer", "--token").split()[-1]
    client.post(run_adduser("reviewer1").split()[-1], {"password": PASSWORD, "password_confirmation": PASSWORD})
    assert client.post("/account/password/", PASSWORD_FORM | {"current_password": PASSWORD}).status_code == 302
    assert is_token_valid(token)


def test_request_authenticated_before_reset_cannot_create_token():
    person = create_account("reviewer1", "reviewer")
    totp.reset_totp(person.pk, actor=COMMAND_ACTOR)
    with pytest.raises(NotAllowedError, match="session"):
        tokens.create_token(person, "late", actor=Actor.from_person(person))


def test_sso_tokens_stop_30_days_after_last_sign_in_until_next_sign_in(admin_with_password, monkeypatch):
    link_to_sso(person := create_account("reviewer1", "reviewer"))
    token, password_token = (
        tokens.create_token(owner, "job", actor=COMMAND_ACTOR) for owner in (person, admin_with_password)
    )
    admin_client, signed_in_at = create_signed_in_client(admin_with_password), timezone.now()
    assert "unless its owner signs in" in admin_client.get(f"/people/{person.pk}/").text

    # The policy stays cached while the time passes.
    with monkeypatch.context() as patch:
        patch.setattr(timezone, "now", lambda: signed_in_at + timedelta(days=29, hours=23))
        assert is_token_valid(token)
        patch.setattr(timezone, "now", lambda: signed_in_at + timedelta(days=30))
        assert [is_token_valid(token), is_token_valid(password_token)] == [False, True]

    with policy_transaction():
        Person.objects.filter(pk=person.pk).update(last_login=signed_in_at - timedelta(days=30))
    response = Client().get("/api/calls", headers={"Authorization": f"Bearer {token}"})
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    assert "30 days" in response.json()["detail"]
    assert response.json()["detail"] in admin_client.get(f"/people/{person.pk}/").text
    sso.sync_person_from_claims(CLAIMS)
    assert is_token_valid(token)
