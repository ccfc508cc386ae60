"""Browser test of the confirmation of a restore."""

from urllib.parse import urlsplit

import pytest
from django.db import transaction
from playwright.sync_api import expect

from approvals.actions.accounts import people, tokens
from approvals.actions.site.restores import recover_after_restore
from tests.support.account_fixtures import COMMAND_ACTOR, PASSWORD, create_account
from tests.support.browser import assert_no_horizontal_overflow, assert_page_accessible, sign_in_with_password

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("isolated_data_directory")]


def test_admin_confirms_restore_through_link_and_resumes(page_factory, app, django_capture_on_commit_callbacks):
    tokens.create_token(create_account("admin1", "admin"), "nightly", actor=COMMAND_ACTOR)
    with transaction.atomic():
        with django_capture_on_commit_callbacks(execute=True):
            people.deactivate_person(app.reviewer.pk, actor=COMMAND_ACTOR)
        transaction.set_rollback(True)
    page = page_factory(None, urlsplit(recover_after_restore(actor=COMMAND_ACTOR).confirmation_link).path)
    sign_in_with_password(page, "admin1", PASSWORD)
    expect(page.locator(".event-summary")).to_contain_text("deactivated reviewer1")
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    page.get_by_role("link", name="The token “nightly” of admin1").click()
    expect(page.get_by_text("The token is suspended")).to_be_visible()
    page.get_by_role("link", name="End the pause").click()
    page.get_by_role("link", name="Confirm the restore first").click()
    page.get_by_role("button", name="Confirm").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Sayso is running")).to_be_visible()
