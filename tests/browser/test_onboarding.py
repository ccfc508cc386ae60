"""End-to-end browser test from a new installation to notifications, with two `up` processes and real receivers."""

import re

import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from tests.support.account_fixtures import PASSWORD
from tests.support.browser import (
    BrowserContexts,
    assert_no_horizontal_overflow,
    assert_page_accessible,
    sign_in_with_password,
)
from tests.support.mock_api import build_prompt, build_tool_turn
from tests.support.processes import wait_until
from tests.support.receivers import run_http_receiver, run_mail_server
from tests.support.service_stack import ServiceStack
from tests.views.accounts.test_totp import compute_totp_code

pytestmark = pytest.mark.once


@pytest.fixture
def browser_contexts(chromium):
    yield (contexts := BrowserContexts(chromium))
    contexts.close()


def assert_page_accessible_and_responsive(page):
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def set_password(page, button_name):
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.get_by_label("Type it again").fill(PASSWORD)
    click_button(page, button_name)
    page.wait_for_url(lambda url: "/accounts/" not in url)


def invite_reviewer(page, username, groups=""):
    page.goto("/people/invite/")
    page.get_by_label("User name").fill(username)
    page.get_by_label("Email address").fill(f"{username}@example.com")
    page.get_by_label("Reviewer").check()
    page.get_by_label("New groups").fill(groups)
    click_button(page, "Invite")
    expect(page.get_by_text("It is on its way")).to_be_visible()


def test_onboarding_sets_up_accounts_notifications_and_totp(browser_contexts):
    with run_mail_server() as inbox, run_http_receiver() as http_receiver, ServiceStack(use_servers=False) as stack:
        stack.env |= {"EMAIL_URL": f"smtp://127.0.0.1:{inbox.port}", "SAYSO_NOTIFY_QUIET_SECONDS": "0.1"}
        stack.start_sayso("worker")
        log_path = stack.start_sayso("web").log_path
        page = browser_contexts.open_page(stack.url)
        page.goto(wait_until(lambda: re.search(r"http\S+/first/\S+", log_path.read_text()), "first link")[0])
        page.get_by_label("User name").fill("owner")
        set_password(page, "Create account")

        for name, groups in ("finance1", "finance"), ("finance2", "finance"), ("reviewer1", ""):
            invite_reviewer(page, name, groups)
        wait_until(lambda: len(inbox.emails) == 3, "invitations")
        inbox.pop_subjects()
        page.goto("/people/")
        expect(page.get_by_text("2 reviewers")).to_be_visible()
        assert_page_accessible_and_responsive(page)

        page.goto("/channels/webhook/")
        page.get_by_label("Name", exact=True).fill("ledger")
        page.get_by_label("Address").fill(f"http://{http_receiver.host}/")
        click_button(page, "Save")
        webhook = Webhook(page.locator("#secret").inner_text())
        page.get_by_role("link", name="Done").click()
        click_button(page, "Send a test to ledger")
        expect(page.get_by_role("listitem").filter(has_text="To ledger")).to_contain_text("sent")
        assert_page_accessible_and_responsive(page)

        page.goto("/account/tokens/")
        page.get_by_label("Name", exact=True).fill("setup")
        click_button(page, "Create token")
        headers = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
        rule = {"name": "Large", "tool": "refund", "when": "input.amount > 500", "action": "review"}
        assert page.request.post("/api/rules", data=rule | {"group": "finance", "approvals": 2}, headers=headers).ok
        task = {"prompt": build_prompt("large", build_tool_turn("refund", tag="large", order=1, amount=900))}
        assert page.request.post("/api/runs", data=task, headers=headers).ok

        wait_until(lambda: len(inbox.emails) >= 2 and len(http_receiver.requests) >= 2, "notifications")
        assert inbox.pop_subjects() == [(name, "refund waits for a decision") for name in ("finance1", "finance2")]
        [event] = webhook.verify(http_receiver.requests[1].body, http_receiver.requests[1].headers)["data"]["events"]
        assert event["url"].startswith(stack.url)
        page.goto(event["url"])
        expect(page.get_by_role("main")).to_contain_text("refund")
        assert page.request.get(f"/api/calls/{event['call']}", headers=headers).json()["status"] == "pending"

        page.goto("/account/two-step/")
        assert_page_accessible_and_responsive(page)
        signing_secret = page.locator("#secret").inner_text()
        page.get_by_label("Code from the app").fill(compute_totp_code(signing_secret))
        page.get_by_label("Current password").fill(PASSWORD)
        click_button(page, "Turn on")
        expect(page.get_by_text("Keep these recovery codes")).to_be_visible()
        page.context.clear_cookies()
        page.goto(event["url"])
        sign_in_with_password(page, "owner", PASSWORD)
        page.get_by_label("Code").fill(compute_totp_code(signing_secret, 1))
        click_button(page, "Sign in")
        expect(page).to_have_url(event["url"])
