"""Regenerate the screenshots from a fresh Sayso and its demo agent: `.venv/bin/python -m docs.images.make`."""

import shutil
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from tests.support.browser import BrowserContexts, create_person_with_password, sign_in_with_password
from tests.support.processes import wait_until
from tests.support.service_stack import LiveSite, ServiceStack

OUTPUT_DIRECTORY = Path(__file__).parent
PROMPTS = [
    "Refund 120 on order 1042",
    "Refund 600 on order 1077",
    "Write a report",
    "Refund 85 on order 1063",
    "Refund 12 orders as a batch",
]


def submit_demo_run(site: LiveSite, prompt: str) -> str:
    run_id = site.api.post("/runs", json={"prompt": prompt, "agent": "demo"}).json()["id"]
    wait_until(lambda: site.api.get(f"/runs/{run_id}").json()["status"] == "waiting", prompt, 60)
    return run_id


def save_screenshot(page: Page, file_stem: str, color_scheme: str = "light") -> None:
    page.emulate_media(color_scheme=color_scheme)  # type: ignore[arg-type]
    page.mouse.move(0, 0)
    page.screenshot(path=OUTPUT_DIRECTORY / f"{file_stem}.png", animations="disabled")


def capture_screenshots(page: Page, run_ids: list[str]) -> None:
    page.goto("/queue")
    save_screenshot(page, "queue")
    save_screenshot(page, "queue-dark", "dark")

    page.goto(f"/queue/batch?run={run_ids[-1]}&tool=demo_refund")
    page.get_by_label("Drop row 3", exact=True).check()
    page.get_by_label("Comment").fill("Already refunded by phone")
    page.get_by_label("Comment").blur()
    save_screenshot(page, "batch")

    page.goto(f"/runs/{run_ids[0]}")
    page.get_by_role("button", name="Approve").first.click()
    expect(page.locator(".call-card", has_text="demo_refund").locator("summary").first).to_contain_text("succeeded")
    expect(page.locator(".call-card.is-waiting", has_text="demo_email_customer")).to_be_visible()
    page.set_viewport_size({"width": 1360, "height": 1110})
    page.reload()
    expect(page.get_by_text("Record intact")).to_be_visible()
    page.evaluate("scrollTo(0, 0)")
    save_screenshot(page, "run")


def main() -> None:
    with ServiceStack(use_servers=False) as stack, sync_playwright() as playwright:
        stack.start_sayso()
        site = stack.connect_as_new_person("submitter1", "submitter")
        run_ids = [submit_demo_run(site, prompt) for prompt in PROMPTS]
        browser_contexts = BrowserContexts(playwright.chromium.launch(executable_path=shutil.which("chromium")))
        page = browser_contexts.open_page(stack.url, device_scale_factor=1.5)
        sign_in_with_password(page, create_person_with_password(stack, "reviewer1", "submitter", "reviewer", "admin"))
        capture_screenshots(page, run_ids)
        browser_contexts.close()


if __name__ == "__main__":
    main()
