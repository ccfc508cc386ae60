"""Tests of message delivery: retries, concurrency, credential redaction and address validation."""

import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import StringIO
from threading import Barrier

import pytest
from django.db import connection
from django.utils import timezone
from standardwebhooks import Webhook

from approvals.actions.config import channels
from approvals.gate.errors import InvalidInputError
from approvals.models import Channel, Message
from approvals.notifications import delivery
from approvals.notifications.batching import batch_notices
from tests.support.account_fixtures import (
    COMMAND_ACTOR,
    SIGNING_SECRET,
    create_account,
    create_channel,
    create_signed_in_client,
    deliver_notifications,
    list_site_events,
)
from tests.support.mock_api import build_tool_turn
from tests.support.processes import find_free_port, wait_until

pytestmark = pytest.mark.django_db
PAYMENT_TURN = build_tool_turn("pay", tag="$tag")


def test_webhook_retries_reuse_message_id(app, http_receiver):
    channel = create_channel(f"http://{http_receiver.host}/")
    http_receiver.responses = [(302, {"Location": "/elsewhere"}), (429, {"Retry-After": "900"})]
    app.submit_run(PAYMENT_TURN)
    deliver_notifications()
    delivery.send_due_messages(channel.pk)
    assert len(http_receiver.requests) == 1
    deliver_notifications()
    assert Message.objects.get().due_at > timezone.now() + timedelta(seconds=800)
    deliver_notifications()
    assert len({(request.path, request.headers["webhook-id"], request.body) for request in http_receiver.requests}) == 1
    assert (
        Webhook(SIGNING_SECRET).verify(http_receiver.requests[2].body, http_receiver.requests[2].headers)["type"]
        == "sayso.events"
    )
    assert Message.objects.values_list("status", "error", "locked_body").get() == ("sent", "", "")


def test_failed_message_shows_error_to_admin_and_can_be_retried(app, http_receiver, admin_with_password):
    create_channel(f"http://{http_receiver.host}/")
    http_receiver.responses = [(500, {})] * 8
    app.submit_run(PAYMENT_TURN)
    for _ in range(10):
        deliver_notifications()
    assert (len(http_receiver.requests), Message.objects.get().status) == (8, "failed")
    page_client = create_signed_in_client(admin_with_password)
    assert "The receiver returned HTTP 500." in page_client.get("/channels/?failures").text
    page_client.post(f"/channels/messages/{Message.objects.get().id}/")
    deliver_notifications()
    assert Message.objects.get().status == "sent"


def test_temporary_smtp_error_is_retried_and_refused_address_fails_independently(inbox, app):
    for name in "absent", "present":
        create_account(name, "reviewer", email=f"{name}@example.com")
    inbox.smtp_response = "451 Try later"
    app.submit_run(PAYMENT_TURN)
    deliver_notifications()
    assert dict(Message.objects.values_list("person__username", "status")) == {"absent": "failed", "present": "waiting"}
    inbox.smtp_response = "250 OK"
    deliver_notifications()
    assert inbox.pop_subjects() == [("present", "pay waits for a decision")]


def test_message_is_resent_after_sender_crash(app, http_receiver, monkeypatch):
    channel = create_channel(f"http://{http_receiver.host}/")
    app.submit_run(PAYMENT_TURN)
    with monkeypatch.context() as scoped_monkeypatch, pytest.raises(SystemExit):
        scoped_monkeypatch.setattr(delivery, "send_message", sys.exit)
        deliver_notifications()
    delivery.send_due_messages(channel.pk)
    assert http_receiver.requests == []
    deliver_notifications()
    assert len(http_receiver.requests) == 1


@pytest.mark.django_db(transaction=True)
def test_concurrent_senders_deliver_each_message_once(app, http_receiver):
    webhook_channels = [create_channel(f"http://{http_receiver.host}/{index}", name=str(index)) for index in range(3)]
    app.submit_run(PAYMENT_TURN)
    app.submit_run(PAYMENT_TURN)
    barrier = Barrier(4, timeout=30)

    def batch_and_send_messages(_):
        barrier.wait()
        batch_notices()
        for channel in webhook_channels:
            barrier.wait()
            delivery.send_due_messages(channel.pk)
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(batch_and_send_messages, range(4)))
    deliveries = [(request.path, len(json.loads(request.body)["data"]["events"])) for request in http_receiver.requests]
    assert sorted(deliveries) == [("/0", 2), ("/1", 2), ("/2", 2)]


@pytest.mark.django_db(transaction=True)
def test_blocked_channel_does_not_delay_other_channels(http_receiver):
    blocked_channel, healthy_channel = (
        create_channel(f"http://{http_receiver.host}/{name}", name=name) for name in ("hang", "live")
    )
    channels.send_test_message(blocked_channel.pk, actor=COMMAND_ACTOR)
    blocked_threads = delivery.start_delivery_threads()
    wait_until(lambda: http_receiver.requests, "first post")
    for channel in blocked_channel, healthy_channel:
        channels.send_test_message(channel.pk, actor=COMMAND_ACTOR)
    [healthy_thread] = delivery.start_delivery_threads()
    healthy_thread.join()
    assert [request.path for request in http_receiver.requests] == ["/hang", "/live"]
    http_receiver.unblock_event.set()
    blocked_threads[0].join()
    assert set(Message.objects.values_list("status", flat=True)) == {"sent"}


def test_admin_can_send_test_email(inbox):
    page_client = create_signed_in_client(create_account("admin1", "admin", email="admin1@example.com"))
    page_client.post("/channels/test/")
    deliver_notifications()
    assert inbox.pop_subjects() == [("admin1", "A test")]


@pytest.mark.parametrize(("kind", "address"), [("webhook", "http://{}/hush?k=hush"), ("chat", "json://u:hush@{}/hush")])
def test_channel_credentials_are_absent_from_pages_logs_rows_and_events(
    admin_with_password, http_receiver, monkeypatch, kind, address
):
    # `caplog` is unsuitable: it also captures loggers whose records never reach a log handler.
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log_stream := StringIO())])
    page_client = create_signed_in_client(admin_with_password)
    form_data = {
        "name": "room",
        "address": address.format(http_receiver.host),
        "secret": SIGNING_SECRET,
        "audience": "all",
    }
    outputs = [page_client.post(f"/channels/{kind}/", form_data).text]
    form_data["topics"] = ["waiting"]
    outputs += [page_client.post(f"/channels/{kind}/", form_data | {"address": "hush"}).text]
    assert page_client.post(f"/channels/{kind}/", form_data).status_code == 302
    channel_url, http_receiver.responses = f"/channels/{Channel.objects.get().pk}/", [(403, {})]
    for new_address in "", address.format(f"127.0.0.1:{find_free_port()}"):
        assert page_client.post(channel_url, form_data | {"address": new_address, "secret": ""}).status_code == 302
        page_client.post(f"{channel_url}test/")
        deliver_notifications()
    outputs += [page_client.get(channel_url).text, channel_list_html := page_client.get("/channels/").text]
    assert "returned HTTP 403." in channel_list_html
    assert "returned HTTP 403." in log_stream.getvalue()
    assert Message.objects.filter(status="failed").count() == 2
    assert list_site_events("channel.changed")[0].data["after"]["address"] == "(replaced)"
    outputs += [
        log_stream.getvalue(),
        str([*Channel.objects.values(), *Message.objects.values()]),
        str([event.data for event in list_site_events()]),
    ]
    assert not [output for output in outputs if "hush" in output or SIGNING_SECRET in output]


@pytest.mark.parametrize("address", ["syslog://", "nothing://x", "json://127.0.0.1 json://127.0.0.1", "http://u:p@x/"])
def test_invalid_channel_address_is_refused(address):
    with pytest.raises(InvalidInputError, match="address"):
        create_channel(address)


def test_channel_address_cannot_reference_local_file(tmp_path):
    (template_path := tmp_path / "private.json").write_text('{"private": "words"}')
    channel_address = "workflow://127.0.0.1/flow/signature"
    assert "Teams" in create_channel(channel_address).destination
    with pytest.raises(InvalidInputError, match="address"):
        create_channel(f"{channel_address}?template={template_path}", name="other")
