"""Tests of single sign-on against a mock OpenID Connect provider on the loopback interface."""

import runpy

import httpx2
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from oidc_provider_mock import run_server_in_thread

from approvals.actions.accounts import people, tokens
from approvals.models import Person
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    attempt_sign_in,
    create_account,
    is_signed_in,
    is_token_valid,
    list_site_events,
    run_adduser,
)
from tests.support.processes import find_free_port

pytestmark = [pytest.mark.django_db, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture(scope="module")
def provider_client():
    with run_server_in_thread() as server, httpx2.Client(trust_env=False) as http_client:
        http_client.base_url = f"http://localhost:{server.server_port}"
        yield http_client


@pytest.fixture
def oidc_configurator(provider_client, settings, monkeypatch):
    def configure_oidc(**overrides):
        default_settings = {
            "ISSUER": str(provider_client.base_url),
            "CLIENT_ID": "sayso",
            "CLIENT_SECRET": "client secret",
        }
        for name, value in (default_settings | {"REVIEWERS": "finance, support"} | overrides).items():
            monkeypatch.setenv(f"SAYSO_OIDC_{name}", value)
        for name, value in runpy.run_path("agentsite/settings/signin.py").items():
            if name.startswith(("SAYSO_OIDC", "SOCIALACCOUNT")):
                setattr(settings, name, value)

    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    configure_oidc()
    return configure_oidc


@pytest.fixture
def callback_url_factory(provider_client, oidc_configurator):
    """A function that authorizes `client` at the provider and returns the callback URL."""

    def get_callback_url(client, subject, form=None, **claims):
        provider_client.put(f"/users/{subject}", json=claims).raise_for_status()
        authorization_url = client.post("/accounts/sso/", form or {}).url
        assert "code_challenge=" in authorization_url
        return provider_client.post(authorization_url, data={"sub": subject}).headers["Location"]

    return get_callback_url


@pytest.fixture
def sso_authenticator(callback_url_factory):
    def sign_in_with_sso(subject, form=None, **claims):
        client = Client()
        return client, client.get(callback_url_factory(client, subject, form, **claims))

    return sign_in_with_sso


def test_mapped_group_grants_role_and_claims_are_synchronized_on_sign_in(sso_authenticator):
    claims = {"preferred_username": "reviewer 1", "email": "reviewer1@example.com"}
    client, response = sso_authenticator("id-1", {"next": "/account/"}, groups=["finance", "all"], **claims)
    assert response.url == "/account/"
    assert client.session.get_expiry_age() <= 12 * 3600
    person = Person.objects.get()
    assert (person.username, person.roles, person.groups) == ("reviewer-1", ["reviewer"], ["all", "finance"])
    assert (person.email, person.has_usable_password()) == (claims["email"], False)

    assert is_signed_in(sso_authenticator("id-1", groups="support", preferred_username="renamed")[0])
    assert list_site_events("person.changed")[-1].data["after"] == {"groups": ["support"]}

    token = tokens.create_token(person, "job", actor=COMMAND_ACTOR)
    assert sso_authenticator("id-1")[1].status_code == 403
    assert (Person.objects.get().roles, is_signed_in(client), is_token_valid(token)) == ([], False, False)


def test_identity_without_mapped_group_is_refused(sso_authenticator):
    client, response = sso_authenticator("id-1", groups=["all"], preferred_username="stranger")
    assert (response.status_code, is_signed_in(client), Person.objects.count()) == (403, False, 0)


def test_matching_username_or_email_does_not_link_existing_account(sso_authenticator):
    admin = create_account("admin1", "admin", email="admin1@example.com")
    client, response = sso_authenticator("id-1", groups=["finance"], preferred_username="Admin1")
    assert (response.status_code, is_signed_in(client)) == (403, False)
    client, _ = sso_authenticator("id-2", groups=["finance"], email=admin.email, email_verified=True)
    assert client.get("/people/").status_code == 403
    assert Person.objects.get(pk=admin.pk).sso_identity == ""


def test_same_subject_from_other_issuer_is_distinct_identity(sso_authenticator):
    Person.objects.filter(pk=create_account("admin1", "admin").pk).update(sso_identity="https://old.example.com id-1")
    assert sso_authenticator("id-1")[1].status_code == 403


def test_invitation_links_account_to_sso_and_disables_password(sso_authenticator):
    person = create_account("auditor1", "auditor")
    invitation_url = run_adduser("auditor1").split()[-1]
    assert "Use single sign-on" in Client().get(invitation_url).text
    invitation_form = {"invitation": invitation_url.split("/")[-2]}
    assert is_signed_in(sso_authenticator("id-1", invitation_form, groups=["all"])[0])
    assert (Person.objects.get().roles, Person.objects.get().groups) == (["auditor"], ["all"])
    assert attempt_sign_in("auditor1").status_code == 200
    assert sso_authenticator("id-2", invitation_form)[1].status_code == 403
    assert "/join/" not in run_adduser("auditor1")
    assert is_signed_in(sso_authenticator("id-1")[0])
    people.deactivate_person(person.pk, actor=COMMAND_ACTOR)
    assert not is_signed_in(sso_authenticator("id-1", groups=["finance"])[0])


def test_groups_claim_can_be_nested(sso_authenticator, oidc_configurator):
    oidc_configurator(GROUPS_CLAIM="realm_access.roles")
    assert is_signed_in(sso_authenticator("id-1", realm_access={"roles": ["finance", 7, "long" * 50]})[0])
    assert Person.objects.get().groups == ["finance"]


def test_callback_is_valid_only_in_initiating_session(callback_url_factory):
    callback_url = callback_url_factory(
        initiating_client := Client(), "id-1", {"next": "https://example.com/"}, groups=["finance"]
    )
    assert Client().get(callback_url).status_code == 401
    assert initiating_client.get(callback_url).url == "/"


def test_unreachable_provider_returns_502_and_http_issuer_is_refused(oidc_configurator, client):
    oidc_configurator(ISSUER=f"http://127.0.0.1:{find_free_port()}")
    assert client.post("/accounts/sso/").status_code == 502
    with pytest.raises(ImproperlyConfigured, match="https"):
        oidc_configurator(ISSUER="http://id.example.com")
