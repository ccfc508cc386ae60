"""Integration tests of the built-in tools with grants, the agent loop and review."""

import base64
import io
import random

import pytest
from PIL import Image

from approvals.actions.runs import lifecycle
from approvals.actions.runs.user_messages import Attachment
from approvals.audit.actor import Actor
from approvals.gate.errors import InvalidInputError
from approvals.models import Agent
from tests.support.mock_api import build_tool_turn, merge_turns
from tests.tools.mail.test_email import EMAIL_ARGUMENTS, mail_server_factory  # noqa: F401
from tests.tools.sql.shop_database import sqlite_database  # noqa: F401

REFUND_TURN = build_tool_turn("sql_execute", database="shop", sql="UPDATE orders SET status = 'refunded' WHERE id = 1;")
REFUNDED_ORDERS_QUERY = "SELECT id FROM orders WHERE status = 'refunded'"


@pytest.fixture
def agent(app):
    agent = Agent.objects.get(name="default")
    app.update_policy_row(agent, tools=["*"], databases=["shop"])
    return agent


@pytest.fixture
def shop_database(request):
    return request.getfixturevalue("sqlite_database")


@pytest.fixture
def inbox(request):
    return request.getfixturevalue("mail_server_factory")()


def test_changed_row_returns_refund_to_review_and_blocks_next_call(app, agent, shop_database, inbox):
    run = app.submit_run(merge_turns(REFUND_TURN, build_tool_turn("send_email", **EMAIL_ARGUMENTS)), "Done.")
    refund_call, email_call = run.list_calls()
    app.submit_decision(email_call)
    shop_database.execute_script("UPDATE orders SET total = 99 WHERE id = 1")
    app.submit_decision(refund_call)
    assert (run.list_call_statuses(), shop_database.fetch_rows(REFUNDED_ORDERS_QUERY), inbox.envelopes) == (
        ["pending", "approved"],
        [],
        [],
    )
    assert "99" in run.get_pending_call().preview_json
    app.submit_decision(run.get_pending_call())
    assert (run.status, shop_database.fetch_rows(REFUNDED_ORDERS_QUERY), inbox.get_message()["Subject"]) == (
        "completed",
        [(1,)],
        "Your refund",
    )


def test_statement_preview_includes_rows_inserted_by_earlier_call(app, agent, shop_database):
    statements = ["INSERT INTO log VALUES ('a')", "UPDATE log SET note = 'b' WHERE note = 'a'"]
    run = app.submit_run(
        merge_turns(*(build_tool_turn("sql_execute", database="shop", sql=sql) for sql in statements)), "Done."
    )
    for call in reversed(run.list_calls()):
        app.submit_decision(call)
    assert (run.get_pending_call().preview["facts"]["rows"], shop_database.fetch_rows("SELECT * FROM log")) == (
        1,
        [("a",)],
    )
    app.submit_decision(run.get_pending_call())
    assert shop_database.fetch_rows("SELECT * FROM log") == [("b",)]


@pytest.mark.parametrize("grant", ["tools", "databases"])
def test_revoked_grant_fails_pending_call(app, agent, shop_database, grant):
    run = app.submit_run(REFUND_TURN, "Done.")
    app.update_policy_row(agent, **{grant: []})
    app.submit_decision(run.get_pending_call())
    assert (run.list_call_statuses(), shop_database.fetch_rows(REFUNDED_ORDERS_QUERY)) == (["failed"], [])


def test_host_secret_is_sent_to_host_but_not_stored_or_sent_to_model(app, agent, http_server_factory, monkeypatch):
    server = http_server_factory({"/": lambda request: (200, {}, request.headers["X-Key"].encode())})
    monkeypatch.setenv("SAYSO_SECRET_CRM", "the-secret-value")
    app.update_policy_row(agent, hosts=[f"{server.host} X-Key: $SAYSO_SECRET_CRM"])
    run = app.submit_run(build_tool_turn("http_request", method="GET", url=server.url), "Done.")
    assert server.requests == []
    app.submit_decision(run.get_pending_call())
    assert [request.headers["X-Key"] for request in server.requests] == ["the-secret-value"]
    assert "the-secret-value" not in repr(
        [run.get_request_log(), [vars(row) for row in (*run.list_events(), *run.list_calls())]]
    )


def test_attached_csv_is_read_as_normalized_rows(app):
    attachment = Attachment("refunds.csv", "\ufeffRefunds\r\norder;amount\r\n1;1.234,50\r\n2;7,25\r\n".encode())
    run = app.submit_run(build_tool_turn("read_file", path="refunds.csv"), "Done.", attachments=[attachment])
    assert run.list_calls()[0].result.endswith("order,amount\n1,1234.50\n2,7.25\n")


def test_attachment_accepts_base64_variants_and_rejects_invalid_base64(app):
    api_client, attachment_bytes = app.create_api_client(app.submitter), bytes(range(256))

    def submit_attachment(encoded_content):
        task = {"prompt": "Read it.", "attachments": [{"name": "a.bin", "content_base64": encoded_content.decode()}]}
        return api_client.post("/api/runs", task, content_type="application/json")

    for encode_base64 in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
        assert (
            api_client.get(
                f"/api/runs/{submit_attachment(encode_base64(attachment_bytes)).json()['id']}/files/a.bin"
            ).getvalue()
            == attachment_bytes
        )
    assert submit_attachment(b"a,b\n1,2\n").status_code == 422


def test_images_cannot_exceed_transcript_size_limit(app, monkeypatch):
    Image.frombytes("L", (150, 100), random.Random(1).randbytes(15_000)).save(png_buffer := io.BytesIO(), "PNG")
    image_attachment, read_turn = Attachment("a.png", png_buffer.getvalue()), build_tool_turn("read_file", path="a.png")
    for module in ("actions.runs.user_messages", "agent.model_request"):
        monkeypatch.setattr(f"approvals.{module}.MAX_TRANSCRIPT_CHARACTERS", 50_000)
    run = app.submit_run(merge_turns(read_turn, read_turn), "Done.", attachments=[image_attachment])
    assert ["no room" in tool_result["text"] for tool_result in run.list_tool_results()] == [False, True]
    with pytest.raises(InvalidInputError, match="transcript would exceed"):
        lifecycle.submit_follow_up(run.id, "And this?", [image_attachment], actor=Actor.from_person(app.submitter))
    assert run.status == "completed"
