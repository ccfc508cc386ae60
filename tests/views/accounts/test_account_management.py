"""Tests of the pages that manage people, invitations, tokens and passwords."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.test import Client

from approvals.actions.accounts import people, tokens
from approvals.audit.actor import Actor
from approvals.gate.errors import ActionError, ConflictError, NotAllowedError
from approvals.models import Message, Person, Token
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    PASSWORD,
    attempt_sign_in,
    create_account,
    create_signed_in_client,
    deliver_notifications,
    is_signed_in,
    is_token_valid,
    list_site_events,
    run_adduser,
)

pytestmark = pytest.mark.django_db


def extract_secret(response):
    return re.search(r'<code id="secret">(.*?)</code>', response.text)[1]


def test_invitation_is_displayed_emailed_and_revocable(inbox, admin_with_password):
    page_client, form_data = (
        create_signed_in_client(admin_with_password),
        {"name": "reviewer1", "email": "reviewer1@example.com", "roles": ["reviewer"]},
    )
    invitation_url = extract_secret(
        page_client.post("/people/invite/", form_data | {"new_groups": " finance , ,Ödeme ekibi"})
    )
    assert invitation_url.split("/")[-2] not in str(list(Message.objects.values()))
    deliver_notifications()
    assert invitation_url in inbox.emails[0].get_content()
    person = Person.objects.get(username="reviewer1")
    assert person.groups == ["finance", "Ödeme ekibi"]
    assert "This name is taken" in page_client.post("/people/invite/", form_data | {"name": "REVIEWER1"}).text
    assert Client().get(invitation_url).status_code == 200
    page_client.post(f"/people/{person.pk}/withdraw/")
    assert Client().get(invitation_url).status_code == 404


def test_usernames_are_case_insensitive_beyond_ascii():
    create_account("élan", "reviewer")
    with pytest.raises(ActionError, match="taken"):
        create_account("ÉLAN", "reviewer")
    assert attempt_sign_in("Élan").status_code == 302


def test_person_update_records_event_and_stale_form_is_refused(admin_with_password):
    person, page_client = (
        create_account("reviewer1", "reviewer", groups=["legal"]),
        create_signed_in_client(admin_with_password),
    )
    create_account("reviewer2", "reviewer", groups=["finance"])
    form_data = {
        "name": "reviewer1",
        "roles": ["auditor"],
        "new_groups": "Finance",
        "expected_version": people.compute_person_version(person),
    }
    assert page_client.post(f"/people/{person.pk}/", form_data).status_code == 302
    [event] = list_site_events("person.changed")
    assert event.actor == "admin1"
    assert event.data["before"] == {"roles": ["reviewer"], "groups": ["legal"]}
    assert event.data["after"] == {"roles": ["auditor"], "groups": ["finance"]}
    assert "was changed after" in page_client.post(f"/people/{person.pk}/", form_data | {"roles": ["reviewer"]}).text
    assert list_site_events()[-1].seq == event.seq


def test_deactivation_revokes_credentials_and_reactivation_does_not_restore_them(admin_with_password):
    person, page_client = create_account("reviewer1", "reviewer"), create_signed_in_client(admin_with_password)
    active_client, idle_client, token = (
        create_signed_in_client(person),
        create_signed_in_client(person),
        tokens.create_token(person, "job", actor=COMMAND_ACTOR),
    )
    invitation_url = run_adduser("reviewer1").split()[-1]
    assert is_token_valid(token)
    page_client.post(f"/people/{person.pk}/deactivate/")
    assert not is_signed_in(active_client)
    assert not is_token_valid(token)
    assert "deactivated" in attempt_sign_in("reviewer1", follow=True).text
    page_client.post(f"/people/{person.pk}/reactivate/")
    assert not is_signed_in(idle_client)
    assert not is_token_valid(token)
    assert Client().get(invitation_url).status_code == 404
    assert is_signed_in(create_signed_in_client(person))


def test_last_admin_cannot_be_deactivated_or_demoted(admin_with_password):
    page_client = create_signed_in_client(admin_with_password)
    run_adduser("never-came", "--role", "admin")
    assert "last admin" in page_client.post(f"/people/{admin_with_password.pk}/deactivate/", follow=True).text
    expected_version = people.compute_person_version(admin_with_password)
    form_data = {"name": "admin1", "roles": ["auditor"], "expected_version": expected_version}
    assert "last admin" in page_client.post(f"/people/{admin_with_password.pk}/", form_data).text
    with pytest.raises(ConflictError):
        people.deactivate_person(admin_with_password.pk, actor=COMMAND_ACTOR)
    create_account("admin2", "admin")
    assert page_client.post(f"/people/{admin_with_password.pk}/", form_data).url == "/account/"


@pytest.mark.django_db(transaction=True)
def test_two_admins_cannot_deactivate_each_other_concurrently():
    admins = [create_account(name, "admin") for name in ("admin1", "admin2")]

    def deactivate_admin(actor, target_admin):
        try:
            return people.deactivate_person(target_admin.pk, actor=Actor.from_person(actor))
        except NotAllowedError:
            return None
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(deactivate_admin, admins, admins[::-1])).count(None) == 1
    assert Person.objects.filter(is_active=True).count() == 1


def test_managing_people_and_channels_requires_admin_role(admin_with_password):
    page_client = create_signed_in_client(create_account("other", "submitter", "reviewer", "auditor"))
    paths = ["/people/", "/people/invite/", "/people/two-step/", "/channels/", "/channels/chat/", "/channels/test/"]
    paths += [
        f"/people/{admin_with_password.pk}/{path_suffix}" for path_suffix in ("", "link/", "deactivate/", "reset-totp/")
    ]
    assert {page_client.post(path).status_code for path in paths} == {403}


def test_token_is_displayed_once_and_revocable_by_owner_or_admin(admin_with_password):
    page_client = create_signed_in_client(create_account("submitter1", "submitter"))
    token_secrets = [extract_secret(page_client.post("/account/tokens/", {"name": name})) for name in ("<b>one", "two")]
    first_token, second_token = Token.objects.order_by("id")
    token_list_html = page_client.get("/account/tokens/").text
    assert "<b>one" not in token_list_html
    assert token_secrets[0] not in token_list_html + str(list(Token.objects.values())) + str(
        [event.data for event in list_site_events()]
    )
    assert (
        create_signed_in_client(create_account("other", "auditor"))
        .post(f"/account/tokens/{first_token.pk}/revoke/")
        .status_code
        == 404
    )
    page_client.post(f"/account/tokens/{first_token.pk}/revoke/")
    assert [is_token_valid(token_secret) for token_secret in token_secrets] == [False, True]
    create_signed_in_client(admin_with_password).post(f"/account/tokens/{second_token.pk}/revoke/")
    assert not is_token_valid(token_secrets[1])
    assert [event.actor for event in list_site_events("token.revoked")] == ["submitter1", "admin1"]


def test_password_change_requires_current_password_and_ends_other_sessions(admin_with_password):
    current_client, other_client = (
        create_signed_in_client(admin_with_password),
        create_signed_in_client(admin_with_password),
    )
    password_form = {"password": "סיסמה ארוכה מאוד", "password_confirmation": "סיסמה ארוכה מאוד"}
    assert (
        "not your password"
        in current_client.post("/account/password/", password_form | {"current_password": "wrong"}).text
    )
    assert current_client.post("/account/password/", password_form | {"current_password": PASSWORD}).status_code == 302
    assert [is_signed_in(current_client), is_signed_in(other_client)] == [True, False]
    assert attempt_sign_in("admin1", password_form["password"]).status_code == 302
