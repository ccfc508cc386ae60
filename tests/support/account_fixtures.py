"""Fixtures and helpers for accounts, sign-in and notifications."""

from io import StringIO

import pytest
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from agentsite.settings.mail import parse_mailer_url
from approvals.actions.accounts import people
from approvals.actions.config import channels
from approvals.audit.actor import Actor
from approvals.models import SITE_CHAIN, Channel, Event, Message
from approvals.notifications.batching import batch_notices
from approvals.notifications.delivery import send_due_messages
from tests.support.receivers import run_http_receiver, run_mail_server

PASSWORD = "correct horse battery"
COMMAND_ACTOR = Actor.from_command_line()
SIGNING_SECRET = channels.generate_signing_secret()


def create_account(name, *roles, groups=(), email=""):
    person = people.create_person(name, roles, groups, email=email, actor=COMMAND_ACTOR)
    person.set_password(PASSWORD)
    person.save()
    return person


def attempt_sign_in(name, password=PASSWORD, client=None, **request_options):
    return (client or Client()).post("/accounts/login/", {"login": name, "password": password}, **request_options)


def create_signed_in_client(person):
    client = Client()
    assert attempt_sign_in(person.username, client=client).status_code == 302
    return client


def is_signed_in(client):
    """Return True if the session of `client` can open a page that requires sign-in."""
    return client.get("/accounts/logout/").status_code == 200


def is_token_valid(token_secret):
    return Client().get("/api/calls", headers={"Authorization": f"Bearer {token_secret}"}).status_code == 200


def list_site_events(kind=None):
    events = Event.objects.filter(run_id=SITE_CHAIN).order_by("seq")
    return list(events.filter(kind=kind) if kind else events)


def run_adduser(*arguments):
    call_command("adduser", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def create_channel(address, **options):
    kind = "webhook" if address.startswith("http") else "chat"
    channel_settings = channels.ChannelSettings(options.pop("name", kind), kind, address, SIGNING_SECRET, **options)
    return channels.save_channel(channel_settings, actor=COMMAND_ACTOR)


def deliver_notifications():
    """Batch notices and send due messages synchronously, without retry delays."""
    batch_notices()
    Message.objects.filter(status="waiting").update(due_at=timezone.now())
    for channel_id in [None, *Channel.objects.values_list("id", flat=True)]:
        send_due_messages(channel_id)


@pytest.fixture
def http_receiver(settings):
    settings.SAYSO_NOTIFY_QUIET_SECONDS = 0
    with run_http_receiver() as server:
        yield server


@pytest.fixture
def inbox(settings):
    """The inbox of a local mail server. Request it before `app`, so that the cached policy has email enabled."""
    settings.SAYSO_NOTIFY_QUIET_SECONDS = 0
    with run_mail_server() as server:
        settings.EMAIL_URL = f"smtp://127.0.0.1:{server.port}"
        settings.MAILERS = {"default": parse_mailer_url(settings.EMAIL_URL)}
        yield server


@pytest.fixture
def admin_with_password(db):
    return create_account("admin1", "admin")
