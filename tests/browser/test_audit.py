"""Browser test of the timeline, the evidence export and the site log."""

import zipfile

import pytest
from playwright.sync_api import expect

from approvals.actions.site.restores import sign_checkpoint
from approvals.management import evidence_cli
from tests.support.browser import assert_no_horizontal_overflow, assert_page_accessible
from tests.support.mock_api import build_tool_turn

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("isolated_data_directory")]


def download_file(page, role, name, path):
    with page.expect_download() as download_info:
        page.get_by_role(role, name=name).click()
    download_info.value.save_as(path)
    return str(path)


def test_search_by_order_number_leads_to_timeline_and_valid_evidence(page_factory, app, tmp_path, capsys):
    for order_number, approver_name in (("ORD-1041", "reviewer2"), ("ORD-1042", "reviewer3")):
        run = app.submit_run(
            build_tool_turn("write_file", path="refund.txt", content=f"Refund {order_number} in full\n"), "Noted."
        )
        app.submit_decision(
            run.get_pending_call(),
            reviewer=app.create_person(approver_name, "reviewer"),
            comment="Checked with finance",
        )
    sign_checkpoint()

    page = page_factory(app.create_person("auditor1", "auditor"), "/calls?q=ORD-1042")
    page.get_by_role("link", name="write_file", exact=True).click()
    page.get_by_role("link", name="Timeline", exact=True).click()
    approval_entry = page.get_by_role("listitem").filter(has_text="reviewer3 approved write_file.")
    expect(approval_entry.locator("blockquote")).to_have_text("Checked with finance")
    expect(approval_entry.locator(".preview")).to_contain_text("+Refund ORD-1042 in full")
    expect(page.locator(".verification-result")).to_contain_text("under a signed checkpoint")
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)

    page.get_by_role("link", name="Evidence").click()
    evidence_path = download_file(page, "button", "Download evidence", tmp_path / "evidence.zip")
    evidence_cli.main(
        [evidence_path, "--key", download_file(page, "link", "Download the public key", tmp_path / "key.pem")]
    )
    assert f"events of run {run.id}, exported by auditor1" in capsys.readouterr().out

    page.get_by_text("Site", exact=True).click()
    page.get_by_role("link", name="Site log", exact=True).click()
    expect(page.get_by_text("auditor1 exported a run as evidence.")).to_be_visible()
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)

    with zipfile.ZipFile(evidence_path) as archive:
        archive.extractall(tmp_path / "unpacked")
    page.goto((tmp_path / "unpacked" / "index.html").as_uri())
    expect(approval_entry.locator(".preview")).to_contain_text("+Refund ORD-1042 in full")
