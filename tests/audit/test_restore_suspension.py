"""Tests that a restore brings back nothing that was revoked, and suspends the rest until an admin confirms it."""

from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal

import pytest
from allauth.mfa.models import Authenticator
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import Client
from django.utils import timezone

from approvals.actions.accounts import invitations, people, tokens, totp
from approvals.actions.config import agents, channels, read_only_marks, rules
from approvals.actions.site.pause import set_pause_state
from approvals.actions.site.restores import recover_after_restore, sign_checkpoint
from approvals.actions.site.suspension import confirm_restore
from approvals.audit.actor import Actor
from approvals.audit.policy_journal import get_journal_path
from approvals.gate.errors import ConflictError, NotAllowedError
from approvals.models import Agent, Channel, Person, ReadOnlyMark, Rule, Token
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    PASSWORD,
    attempt_sign_in,
    create_account,
    create_channel,
    create_signed_in_client,
    deliver_notifications,
    is_signed_in,
    is_token_valid,
    list_site_events,
    run_adduser,
)
from tests.support.audit_helpers import NO_FINDINGS, PAYMENT_TURN, collect_findings
from tests.support.mock_api import build_tool_turn
from tests.views.accounts.test_totp import can_sign_in_with_code, enroll_totp

pytestmark = pytest.mark.usefixtures("isolated_data_directory", "admin_with_password")
CONFIRMATION_PATH = "/accounts/restored/"


@pytest.fixture
def lost_changes(django_capture_on_commit_callbacks):
    """A context manager whose changes reach the data directory, and are then rolled back in the database."""

    @contextmanager
    def lose_changes():
        with transaction.atomic():
            with django_capture_on_commit_callbacks(execute=True):
                yield
            sign_checkpoint()
            transaction.set_rollback(True)

    return lose_changes


def sign_in_through_link(name="admin1"):
    client = Client()
    client.get(recover_after_restore(actor=COMMAND_ACTOR).confirmation_link)
    attempt_sign_in(name, client=client)
    return client


def recover_and_resume():
    assert sign_in_through_link().post(CONFIRMATION_PATH).url == "/pause"
    set_pause_state(False, actor=COMMAND_ACTOR)


def test_detected_restore_suspends_all_credentials_without_journal(admin_with_password, lost_changes):
    old_client, invitation_url = create_signed_in_client(admin_with_password), run_adduser("admin1").split()[-1]
    token = tokens.create_token(admin_with_password, "job", actor=COMMAND_ACTOR)
    with lost_changes():
        create_account("admin2", "admin")
    get_journal_path().unlink()
    sign_checkpoint()

    response = Client().get("/api/pause", headers={"Authorization": f"Bearer {token}"})
    assert response.status_code == 401 and "restored from a backup" in response.json()["detail"]
    assert "Sign-in is suspended" in attempt_sign_in("admin1", follow=True).text
    assert (is_signed_in(old_client), Client().get(invitation_url).status_code) == (False, 404)

    recover_and_resume()
    assert is_token_valid(token) and is_signed_in(create_signed_in_client(admin_with_password))
    assert (is_signed_in(old_client), Client().get(invitation_url).status_code) == (False, 404)
    assert [event.actor for event in list_site_events("site.restore_confirmed")] == ["admin1"]


def test_only_admin_signed_in_through_newest_link_can_confirm(admin_with_password):
    create_account("reviewer1", "reviewer")
    restored_client = create_signed_in_client(admin_with_password)
    old_link = recover_after_restore(actor=COMMAND_ACTOR).confirmation_link
    (old_link_client := Client()).get(old_link)
    assert not is_signed_in(sign_in_through_link("reviewer1"))
    assert Client().get(old_link).status_code == 404
    attempt_sign_in("admin1", client=old_link_client)
    for client in (restored_client, old_link_client):
        assert client.post(CONFIRMATION_PATH).url.startswith("/accounts/login/")
    token_actor = Actor.from_person(people.get_person(admin_with_password.pk), "token job")
    for actor in (COMMAND_ACTOR, token_actor, Actor.from_person(admin_with_password)):
        with pytest.raises(NotAllowedError, match="link"):
            confirm_restore(actor=actor)
    with pytest.raises(ConflictError, match="confirm"):
        set_pause_state(False, actor=COMMAND_ACTOR)


def test_lost_revocations_of_people_and_tokens_hold_after_confirmation(admin_with_password, lost_changes):
    leaver, demoted_person, reset_person = (
        create_account(name, "admin", "reviewer", groups=["finance", "legal"], email="old@example.com")
        for name in ("leaver", "demoted", "reset")
    )
    token_secrets = [
        tokens.create_token(owner, name, actor=COMMAND_ACTOR)
        for owner, name in [(admin_with_password, "kept"), (admin_with_password, "leaked"), (reset_person, "job")]
    ]
    with lost_changes():
        tokens.revoke_token(Token.objects.get(name="leaked").pk, actor=COMMAND_ACTOR)
        people.update_person(leaver.pk, name="renamed", email="", roles=["admin"], groups=[], actor=COMMAND_ACTOR)
        people.deactivate_person(leaver.pk, actor=COMMAND_ACTOR)
        new_fields = {"email": "new@example.com", "roles": ["auditor", "reviewer"], "groups": ["legal"]}
        people.update_person(demoted_person.pk, name="demoted", **new_fields, actor=COMMAND_ACTOR)
        invitation_secret = run_adduser("reset").split("/")[-2]
        invitations.accept_invitation(Token.compute_digest(invitation_secret), "a new long password")
        people.deactivate_person(create_account("newcomer", "reviewer").pk, actor=COMMAND_ACTOR)
    assert "through a one-time link" in sign_in_through_link().get(CONFIRMATION_PATH).text
    recover_and_resume()

    assert [is_token_valid(token_secret) for token_secret in token_secrets] == [True, False, False]
    assert not people.get_person(leaver.pk).is_active
    assert Person.objects.values_list("roles", "groups", "email").get(username="demoted") == (
        ["reviewer"],
        ["legal"],
        "",
    )
    assert [attempt_sign_in(name).status_code for name in ("demoted", "reset")] == [302, 200]
    assert collect_findings() == NO_FINDINGS


def test_lost_two_step_changes_do_not_weaken_sign_in(lost_changes):
    code_user, reset_person, late_person = (create_account(name, "reviewer") for name in ("coded", "reset", "late"))
    *_, recovery_codes = enroll_totp(create_signed_in_client(code_user))
    enroll_totp(create_signed_in_client(reset_person))
    with lost_changes():
        assert can_sign_in_with_code("coded", recovery_codes[0])
        totp.reset_totp(reset_person.pk, actor=COMMAND_ACTOR)
        enroll_totp(create_signed_in_client(late_person))
        totp.set_totp_required(True, actor=COMMAND_ACTOR)
    sign_checkpoint()
    assert list(Authenticator.objects.values_list("user__username", "type")) == [("coded", "totp")]
    assert totp.is_totp_required() and not people.get_person(late_person.pk).has_usable_password()


def test_lost_revocations_of_configuration_are_replayed_and_listed(app, lost_changes):
    deleted_rule, lowered_rule, _ = (app.create_rule("pay", "allow", name=name) for name in ("a", "b", "kept"))
    deny_rule, channel = app.create_rule("pay", "deny"), create_channel("http://127.0.0.1:9/hook")
    for name in ("narrowed", "deleted"):
        agents.create_agent({"name": name, "tools": ["pay", "lookup"], "web_search": True}, actor=COMMAND_ACTOR)
    ReadOnlyMark.objects.create(tool="crm__update", fingerprint="0")
    with lost_changes():
        for rule in (deleted_rule, deny_rule):
            rules.delete_rule(rule.pk, actor=COMMAND_ACTOR)
        rules.update_rule(lowered_rule.pk, {"max_per_run": 1}, actor=COMMAND_ACTOR)
        rules.create_rule({"name": "<b>Never", "tool": "pay", "action": "deny"}, actor=COMMAND_ACTOR)
        new_fields = {"tools": ["lookup", "read_file"], "web_search": False, "groups": ["finance"]}
        agents.update_agent("narrowed", new_fields, actor=COMMAND_ACTOR)
        agents.delete_agent("deleted", actor=COMMAND_ACTOR)
        read_only_marks.unmark_read_only("crm__update", actor=COMMAND_ACTOR)
        channels.delete_channel(channel.pk, actor=COMMAND_ACTOR)
    assert "created the rule “&lt;b&gt;Never”" in sign_in_through_link().get(CONFIRMATION_PATH).text
    assert [rule.name for rule in Rule.objects.filter(tool="pay")] == ["kept", "deny"]
    [agent] = Agent.objects.filter(name__in=["narrowed", "deleted"])
    assert (agent.tools, agent.web_search, agent.groups) == (["lookup"], False, ["finance"])
    assert not Channel.objects.exists() and not ReadOnlyMark.objects.exists()
    assert collect_findings() == NO_FINDINGS


def test_revocation_is_replayed_once_and_truncated_journal_entry_is_skipped(
    lost_changes, django_capture_on_commit_callbacks
):
    person = create_account("reviewer1", "reviewer")
    get_journal_path().write_bytes(b'\n[]\n\xff\n{"seq": 1, "kind": "tok')
    with lost_changes():
        people.deactivate_person(person.pk, actor=COMMAND_ACTOR)
    with django_capture_on_commit_callbacks(execute=True):
        recover_and_resume()
    assert not people.get_person(person.pk).is_active
    people.reactivate_person(person.pk, actor=COMMAND_ACTOR)
    assert "Sayso knows of none" in sign_in_through_link().get(CONFIRMATION_PATH).text
    assert people.get_person(person.pk).is_active


def test_sole_admin_recovers_replaced_password_with_adduser(admin_with_password, lost_changes):
    with lost_changes():
        invitations.change_password("a new long password", actor=Actor.from_person(admin_with_password))
    with pytest.raises(CommandError, match="sayso restored"):
        call_command("resume")
    client = sign_in_through_link()
    assert not is_signed_in(client)
    form_data = {"password": PASSWORD, "password_confirmation": PASSWORD}
    assert client.post(run_adduser("admin1").split()[-1], form_data).url == CONFIRMATION_PATH
    assert client.post(CONFIRMATION_PATH).url == "/pause"


def test_daily_limit_is_not_spent_twice_on_day_of_restore(app, lost_changes, monkeypatch):
    noon = timezone.now().replace(hour=12)
    monkeypatch.setattr(timezone, "now", lambda: noon)
    app.create_rule("pay", "allow", daily_sum_of="amount", daily_limit=Decimal(50))
    with lost_changes():
        assert app.submit_run(PAYMENT_TURN, "Paid.").status == "completed"
    recover_and_resume()
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    assert "not known how much" in run.get_pending_call().note and run.list_side_effects() == []
    monkeypatch.setattr(timezone, "now", lambda: noon + timedelta(hours=12))
    assert app.submit_run(PAYMENT_TURN, "Paid.").status == "completed"


def test_runs_and_notifications_wait_for_confirmation(http_receiver, app):
    channels.send_test_message(create_channel(f"http://{http_receiver.host}/").pk, actor=COMMAND_ACTOR)
    run = app.submit_run(build_tool_turn("lookup"), "Done.", drive=False)
    recover_after_restore(actor=COMMAND_ACTOR)
    app.drive_queued_runs()
    deliver_notifications()
    assert (run.status, run.list_calls(), http_receiver.requests) == ("queued", [], [])
    recover_and_resume()
    deliver_notifications()
    app.drive_queued_runs()
    assert (run.status, len(http_receiver.requests)) == ("completed", 1)
