"""Playwright fixtures that open pages served by this process (`page_factory`) or a deployment (`live_page_factory`)."""

import os
import shutil
import uuid

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1360, "height": 860}, {"width": 375, "height": 740}
PASSWORD = "a long test password"
TIMEOUT_MS = 30_000


class BrowserContexts:
    """A set of isolated browser contexts. A JavaScript error or a Content Security Policy violation fails the test."""

    def __init__(self, chromium):
        self.chromium, self.contexts, self.errors = chromium, [], []

    def open_page(self, url, is_phone=False, **options):
        viewport = PHONE_VIEWPORT if is_phone else DESKTOP_VIEWPORT
        context = self.chromium.new_context(base_url=url, viewport=viewport, **options)
        context.set_default_timeout(TIMEOUT_MS)
        self.contexts.append(context)
        page = context.new_page()
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on(
            "console", lambda message: "Content Security Policy" in message.text and self.errors.append(message.text)
        )
        return page

    def close(self):
        for context in self.contexts:
            context.close()
        assert not self.errors, self.errors


@pytest.fixture(scope="module")
def chromium():
    """A Chromium browser. Module-scoped, because Playwright's event loop in this thread would break other tests."""
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path)
        yield browser
        browser.close()


# Django detects Playwright's event loop as an async context, in which it rejects queries.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"


@pytest.fixture
def page_factory(live_server, transactional_db, app, chromium):
    """A function `(person, path)` that opens a page, signed in as `person` unless it is None."""
    contexts = BrowserContexts(chromium)

    def open_page(person, path="/", **options):
        page = contexts.open_page(live_server.url, **options)
        if person:
            session_id = app.create_page_client(person).cookies["sessionid"].value
            page.context.add_cookies([{"name": "sessionid", "value": session_id, "url": live_server.url}])
        page.goto(path)
        return page

    yield open_page
    contexts.close()


@pytest.fixture
def live_page_factory(live_site, chromium):
    """A function `(*roles)` that opens a page of the shared deployment, signed in as a new person with `roles`."""
    contexts = BrowserContexts(chromium)

    def open_page(*roles, **options):
        page = contexts.open_page(live_site.stack.url, **options)
        sign_in_with_password(
            page, create_person_with_password(live_site.stack, f"person-{uuid.uuid4().hex[:6]}", *roles)
        )
        return page

    yield open_page
    contexts.close()


def create_person_with_password(stack, name, *roles):
    source_code = (
        "from approvals.actions.accounts.people import create_person; from approvals.audit.actor import Actor;"
        f"person = create_person({name!r}, {roles!r}, actor=Actor.from_command_line());"
        f"person.set_password({PASSWORD!r}); person.save(update_fields=['password'])"
    )
    shell_process = stack.run_management_command("shell", "--no-imports", "-c", source_code)
    assert shell_process.returncode == 0, shell_process.stderr
    return name


def sign_in_with_password(page, name, password=PASSWORD):
    if "/login" not in page.url:
        page.goto("/accounts/login/")
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill(password)
    page.locator("[name=password]").press("Enter")
    page.wait_for_url(lambda url: "/login" not in url)


def assert_page_accessible(page):
    """Assert that axe reports no violations on `page` in the dark and the light color scheme."""
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        axe_results = Axe().run(page)
        assert not axe_results.violations_count, f"{page.url}, {scheme}:\n{axe_results.generate_report()}"


def assert_no_horizontal_overflow(page):
    """Assert that `page` does not scroll horizontally at a width of 375 px."""
    original_viewport = page.viewport_size
    page.set_viewport_size(PHONE_VIEWPORT)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"], page.url
    page.set_viewport_size(original_viewport)
