"""Browser tests of the overview and of the run and call lists."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_no_horizontal_overflow, assert_page_accessible
from tests.support.search_helpers import build_refund_turn

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_checkpoint_file")]


def test_search_by_order_number_shows_approver_and_exports_csv(app, page_factory, auditor):
    app.submit_decision(app.submit_run(build_refund_turn("המוצר שבור", 10482), "Done.").get_pending_call())
    app.submit_decision(app.submit_run(build_refund_turn(order=7), "Done.").get_pending_call(), "reject")
    page = page_factory(auditor, "/overview")
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    page.get_by_role("link", name="Up to 1 min").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("searchbox").fill("10482")
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("by reviewer1")
    assert "q=10482" in page.url
    assert "waited=minute" in page.url
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    with page.expect_download() as download_info:
        page.get_by_role("button", name="Export CSV").click()
    assert len(download_info.value.path().read_text().splitlines()) == 2


def test_run_list_updates_rows_without_reload_and_links_to_newer_runs(app, page_factory):
    run = app.submit_run(build_refund_turn(), "Done.")
    page = page_factory(app.reviewer, "/runs")
    expect(page.locator("tbody")).to_contain_text("Needs you")
    page.locator("tbody a").focus()
    app.submit_decision(run.get_pending_call())
    app.submit_run(build_refund_turn())
    expect(page.get_by_role("link", name="Show newer runs")).to_be_visible()
    expect(page.locator("tbody tr")).to_contain_text(["completed"])
    expect(page.locator("tbody a")).to_be_focused()
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    page.get_by_role("link", name="Show newer runs").click()
    expect(page.locator("tbody tr")).to_have_count(2)
