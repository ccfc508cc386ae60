"""Tests of the scripted demo agent, its shop tools and its task parser."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from approvals.actions.config.rules import build_rule
from approvals.actions.runs import lifecycle, resolution
from approvals.actions.runs.submission import Task, submit_task
from approvals.agent.providers import scripted
from approvals.agent.providers.scripted_parsing import parse_task
from approvals.audit.actor import Actor
from approvals.audit.serialization import serialize_row
from approvals.models import Agent, Rule
from approvals.models.json_text import dump_json
from tests.support.in_process_app import InProcessRun
from tests.support.mock_api import build_tool_turn
from tools import PreviewChanged, ToolContext
from tools.builtin.shop import demo_refund


class DemoDriver:
    """A driver of demo runs. It uses one person with every role, and the shop database in `data_directory`."""

    def __init__(self, app, data_directory):
        self.app, self.data_directory = app, data_directory
        app.reviewer = app.submitter = app.create_person("first1", "submitter", "reviewer", "auditor", "admin")
        self.actor = Actor.from_person(app.submitter)

    def start_run(self, prompt):
        run = submit_task(Task(prompt, "demo"), actor=self.actor)
        self.app.drive_queued_runs()
        return InProcessRun(self.app.mock_api, "", run.id)

    def send_follow_up(self, run, prompt):
        lifecycle.submit_follow_up(run.id, prompt, actor=self.actor)
        self.app.drive_queued_runs()

    def complete_run(self, run):
        while pending_calls := run.list_calls("pending"):
            self.app.submit_decision(pending_calls[0])
        assert run.status == "completed"
        return run.row.answer

    def query_shop_database(self, sql):
        with closing(sqlite3.connect(self.data_directory / "demo-shop.sqlite3")) as connection:
            return connection.execute(sql).fetchall()

    def list_refunded_cents(self):
        return [cents for [cents] in self.query_shop_database("SELECT cents FROM refunds ORDER BY rowid")]


@pytest.fixture
def demo_driver(app, settings, tmp_path):
    settings.SAYSO_DATA_DIR = tmp_path
    return DemoDriver(app, tmp_path)


def test_single_user_previews_and_approves_refund_and_email_without_model_requests(app, demo_driver):
    initial_totals = app.mock_api.get_request_totals()
    run = demo_driver.start_run("Refund 120 on order 1042")
    orders_part, refunds_part = run.get_pending_call().preview["parts"]
    assert (orders_part["rows"][0]["before"][3], orders_part["rows"][0]["after"][3]) == ("0.00", "120.00")
    assert refunds_part["rows"] == [{"before": None, "after": [1042, "120.00", "One was missing"]}]
    assert demo_driver.list_refunded_cents() == []

    app.submit_decision(run.get_pending_call())
    [email_part] = run.get_pending_call().preview["parts"]
    assert (email_part["kind"], email_part["to"]) == ("email", ["Customer 73 <customer73@example.com>"])
    assert (demo_driver.list_refunded_cents(), demo_driver.query_shop_database("SELECT * FROM outbox")) == ([12000], [])

    assert "Refund of 120.00 on order 1042: paid." in demo_driver.complete_run(run)
    assert demo_driver.query_shop_database("SELECT recipient, body FROM outbox") == [
        ("customer73@example.com", email_part["body"])
    ]
    assert all(
        scripted.RESPONSE_PREFIX in event.message["content"][0]["text"] for event in run.list_events("model.replied")
    )
    assert app.mock_api.get_request_totals() == initial_totals


def test_arbitrary_prompts_each_produce_refund_approvable_by_one_person(demo_driver):
    for prompt in ["What time is it in Tokyo?", "שלום 🙂", "order 7", "order 7"]:
        assert ": paid." in demo_driver.complete_run(demo_driver.start_run(prompt))
    assert len(demo_driver.list_refunded_cents()) == 4


def test_demo_agent_includes_three_example_rules(app, demo_driver):
    assert demo_driver.start_run("Refund 30").list_call_statuses() == ["succeeded", "succeeded", "pending"]
    assert "never made by an agent" in demo_driver.complete_run(demo_driver.start_run("Refund 9,500"))
    large_run = demo_driver.start_run("Refund 600")
    for name in ("finance1", "finance2"):
        assert demo_driver.list_refunded_cents() == [3000]
        app.submit_decision(
            large_run.get_pending_call(), reviewer=app.create_person(name, "reviewer", groups=["finance"])
        )
    assert demo_driver.list_refunded_cents() == [3000, 60000]
    assert {build_rule(serialize_row(rule)).agent.name for rule in Rule.objects.all()} == {"demo"}
    Agent.objects.get(name="demo").full_clean()


def test_customer_email_contains_edited_amount(app, demo_driver):
    run = demo_driver.start_run("Refund 120")
    app.submit_decision(run.get_pending_call(), edit={"amount": 70})
    assert "as a reviewer edited it" in demo_driver.complete_run(run)
    assert demo_driver.list_refunded_cents() == [7000]
    assert "refunded 70.00" in demo_driver.query_shop_database("SELECT body FROM outbox")[0][0]


def test_rejection_is_reported_and_refund_retried_only_if_comment_offers_amount(app, demo_driver):
    run = demo_driver.start_run("Refund 120")
    app.submit_decision(run.get_pending_call(), "reject", comment="Only 80, please")
    assert run.get_pending_call().input["amount"] == "80.00"
    app.submit_decision(run.get_pending_call(), "reject", comment="See ticket 42")
    assert "See ticket 42" in demo_driver.complete_run(run)
    assert (demo_driver.list_refunded_cents(), demo_driver.query_shop_database("SELECT * FROM outbox")) == ([], [])


@pytest.mark.parametrize(
    ("task", "answer", "expected_cents"), [("Ask me how much", "25", [2500]), ("Refund 70000", "no", [])]
)
def test_agent_asks_question_on_request_or_for_invalid_amount(app, demo_driver, task, answer, expected_cents):
    run = demo_driver.start_run(task)
    resolution.answer_question(run.get_pending_call().id, answer, actor=demo_driver.actor)
    app.drive_queued_runs()
    demo_driver.complete_run(run)
    assert demo_driver.list_refunded_cents() == expected_cents


def test_batch_report_lists_only_paid_refunds(app, demo_driver):
    run = demo_driver.start_run("Refund 5 orders as a batch")
    rejected_call, *approved_calls = run.list_calls("pending")
    app.submit_decision(rejected_call, "reject")
    demo_driver.complete_run(run)
    _, *lines = (run.row.workspace / "report.csv").read_text().splitlines()
    assert [int(line.split(",")[0]) for line in lines] == [call.input["order"] for call in approved_calls]
    assert len(demo_driver.list_refunded_cents()) == 4


def test_report_task_creates_no_refunds(demo_driver):
    run = demo_driver.start_run("Write a report")
    demo_driver.complete_run(run)
    assert (len((run.row.workspace / "report.csv").read_text().splitlines()), demo_driver.list_refunded_cents()) == (
        6,
        [],
    )


def test_follow_ups_refund_again_only_on_explicit_request(app, demo_driver):
    run = demo_driver.start_run("Refund 30 on order 5")
    lifecycle.cancel_run(run.id, actor=demo_driver.actor)
    demo_driver.send_follow_up(run, "Go on")
    assert run.get_pending_call().tool == "demo_email_customer"
    demo_driver.complete_run(run)
    demo_driver.send_follow_up(run, "Thanks!")
    assert "I did nothing" in demo_driver.complete_run(run)
    demo_driver.send_follow_up(run, "Try again")
    assert run.status == "completed"
    demo_driver.send_follow_up(run, "Refund 20 more")
    assert demo_driver.query_shop_database('SELECT "order", cents FROM refunds ORDER BY rowid') == [
        (5, 3000),
        (5, 2000),
    ]


def test_tool_error_is_reported_in_answer(admin_api, demo_driver):
    admin_api("patch", "agents/demo", {"tools": []})
    assert "There is no tool called demo_list_complaints" in demo_driver.complete_run(
        demo_driver.start_run("Refund 30")
    )


def test_shop_tools_are_unavailable_to_other_agents(app, admin_api):
    admin_api.create_agent("everything", "*", "demo_refund")
    run = app.submit_run(build_tool_turn("demo_refund", order=1, amount=1), "Done.", agent="everything")
    assert run.list_call_statuses() == ["failed"]


@pytest.mark.once
def test_refund_is_idempotent_per_key_and_requires_unchanged_preview(tmp_path):
    arguments, workspace = demo_refund.validate({"order": 1, "amount": 10}), tmp_path / "workspace" / "run"
    preview = demo_refund.preview(arguments, ToolContext(workspace, "a"))
    for _ in range(2):
        demo_refund.run(arguments, ToolContext(workspace, "a", approved_preview=preview))
    with pytest.raises(PreviewChanged):
        demo_refund.run(arguments, ToolContext(workspace, "b", approved_preview=preview))
    assert demo_refund.preview(arguments, ToolContext(workspace, "b")).data["facts"] == {"already_refunded": 10}


@pytest.mark.once
def test_parse_task_extracts_orders_and_amounts_from_free_text():
    for text, order_numbers, amount, order_count in [
        ("Refund $49.99 for order #17.", (17,), "49.99", 1),
        ("order 17, refund 12,50€", (17,), "12.50", 1),
        ("Order no. 3: 2 chairs broke, refund 9.500,00", (3,), "9500", 1),
        ("refund order 1042 120", (1042,), "120", 1),
        ("Refund 9 500 please", (), "9500", 1),
        ("Refund 30 euros on orders 4, 5 and 6", (4, 5, 6), "30", 1),
        ("Refund 60 damaged orders, 20 each", (), "20", 60),
        ("Refund 10% of order 8", (8,), None, 1),
    ]:
        parsed_task = parse_task(text)
        assert (parsed_task.order_numbers, parsed_task.amount, parsed_task.order_count) == (
            order_numbers,
            amount and Decimal(amount),
            order_count,
        ), text


@pytest.mark.once
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(["order", "orders", "refund", "#", "0", "9,500", "1" * 30, "٣"]) | st.text(max_size=8)))
def test_first_scripted_response_is_deterministic_with_text_and_lookup_call(tokens):
    transcript = [dump_json({"role": "user", "content": [{"type": "text", "text": " ".join(tokens)}]})]
    response = scripted.build_scripted_response(transcript)
    assert response == scripted.build_scripted_response(transcript)
    assert response.content[0]["text"].startswith(scripted.RESPONSE_PREFIX)
    assert response.tool_uses[0]["name"] in scripted.LOOKUP_TOOLS
