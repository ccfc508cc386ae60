"""Browser tests of the controls that resume auto-approval and retry an unknown call."""

import pytest
from playwright.sync_api import expect

from approvals.models import Worker
from tests.gate.test_auto_approval import submit_rejected_run
from tests.gate.test_live_attempts import start_overdue_attempt
from tests.gate.test_rule_enforcement import build_payment_turn
from tests.support.browser import assert_no_horizontal_overflow

pytestmark = pytest.mark.once


def test_reviewer_resumes_auto_approval_on_run_page(app, page_factory):
    app.create_rule("pay", "allow", "input.amount <= 50")
    run = submit_rejected_run(app, build_payment_turn(50))
    page = page_factory(app.reviewer, f"/runs/{run.id}")
    assert_no_horizontal_overflow(page)
    page.get_by_role("button", name="Let rules approve new calls again").click()
    expect(page.get_by_text("no rule approves calls in this run")).to_be_hidden()
    assert len(run.list_events("run.auto_approval_resumed")) == 1


def test_retry_button_is_enabled_when_worker_exits(app, page_factory):
    run, _ = start_overdue_attempt(app, "pay")
    page = page_factory(app.reviewer, f"/queue/{run.list_calls()[0].id}")
    retry_button = page.get_by_role("button", name="Run it again")
    expect(retry_button).to_be_disabled()
    assert_no_horizontal_overflow(page)
    Worker.objects.all().delete()
    expect(retry_button).to_be_enabled()
    retry_button.click()
    expect(page.get_by_text("Approved to run again").first).to_be_visible()
    assert run.list_call_statuses() == ["approved"]
