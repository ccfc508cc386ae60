"""Tests of the overview and of the run and call list pages."""

import html
import re

import pytest

from approvals.audit import checkpoints
from tests.support.search_helpers import build_refund_turn

pytestmark = pytest.mark.usefixtures("no_checkpoint_file")


def extract_poll_url(response):
    return html.unescape(re.search(r'hx-get="(/runs/changes[^"]+)"', response.content.decode())[1])


def test_poll_returns_rows_only_after_change(app):
    run, page_client = app.submit_run(build_refund_turn(), "Done."), app.create_page_client(app.reviewer)
    poll_url = extract_poll_url(page_client.get("/runs"))
    assert page_client.get(poll_url).status_code == 204
    checkpoints.sign_pending_changes()
    assert b"run-rows" not in (response := page_client.get(poll_url)).content
    app.submit_decision(run.get_pending_call())
    checkpoints.sign_pending_changes()
    assert b"completed" in page_client.get(extract_poll_url(response)).content


def test_unknown_cost_is_not_reported_as_zero(app, auditor_api):
    app.submit_run("Hello.", model="example-model")
    page_client = app.create_page_client(app.submitter)
    assert b"unknown" in page_client.get("/runs").content
    assert re.search(r'Spend</span> <span class="stat">unknown', page_client.get("/overview").content.decode())
    assert auditor_api.get("/api/overview").json()["runs"]["agent"] == {
        "default": {"count": 1, "cost": None, "unpriced": 1}
    }
    app.submit_run("Hello.")
    assert b"+ unknown" in page_client.get("/overview").content


def test_invalid_filters_show_errors_and_markup_is_escaped(app):
    app.submit_run(build_refund_turn("<b>bold</b>"))
    page_client = app.create_page_client(app.reviewer)
    for url in ("/runs", "/calls"):
        assert b"<b>" not in page_client.get(url, {"q": "<b>"}).content
        response = page_client.get(url, {"since": "yesterday", "<b>": "x", "q": "kept"})
        assert response.status_code == 400
        assert all(
            expected_text in response.content
            for expected_text in (b"year, month and day", b"no such filter", b'value="kept"')
        )
        assert b"<b>" not in response.content
        assert page_client.get(url, {"before": "x"}).status_code == 422
