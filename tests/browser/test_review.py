"""Browser tests of the review and run pages, as a reviewer and as a submitter."""

import re

import pytest
from django.contrib.sessions.models import Session
from openpyxl import Workbook
from playwright.sync_api import expect

from approvals.models import Run, Site
from tests.support.browser import PASSWORD, assert_no_horizontal_overflow, assert_page_accessible, sign_in_with_password
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns

pytestmark = pytest.mark.once


def build_payment_turn(amount, **arguments):
    return build_tool_turn("pay", tag="$tag", amount=amount, **arguments)


def build_refund_batch_turn(refund_count):
    return merge_turns(
        *(
            build_tool_turn("refund", tag="$tag", order=1000 + index, amount=f"{index + 1}.10")
            for index in range(refund_count)
        )
    )


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def wait_for_call_pane(page, call):
    expect(page.locator("#open-call")).to_have_attribute("data-call-id", str(call.id))
    expect(get_button(page, "Approve")).to_be_enabled()


def test_calls_can_be_reviewed_with_keyboard_only(app, page_factory):
    runs = [app.submit_run(build_payment_turn(amount), "Done.") for amount in (1, 2, 3)]
    first_call, second_call, third_call = (run.get_pending_call() for run in runs)
    page = page_factory(app.reviewer, "/")
    expect(page).to_have_title("(3) Queue · Sayso")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("a")
    page.keyboard.press("Escape")
    for key, call in (("j", second_call), ("j", third_call), ("k", second_call)):
        page.keyboard.press(key)
        wait_for_call_pane(page, call)
    page.keyboard.press("c")
    page.keyboard.type("are you joking")
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    wait_for_call_pane(page, third_call)
    page.keyboard.down("a")
    wait_for_call_pane(page, first_call)
    page.keyboard.down("a")
    page.keyboard.up("a")
    expect(page).to_have_title("(1) Queue · Sayso")
    assert [run.list_call_statuses() for run in runs] == [["pending"], ["rejected"], ["approved"]]
    assert runs[1].list_calls()[0].comment == "are you joking"
    page.keyboard.press("a")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert_page_accessible(page)


def test_double_click_decides_only_one_call(app, page_factory):
    runs = [app.submit_run(build_payment_turn(amount)) for amount in (1, 2)]
    page = page_factory(app.reviewer, "/queue")
    button_box = get_button(page, "Approve").bounding_box()
    page.mouse.move(button_box["x"] + 9, button_box["y"] + 9)
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        wait_for_call_pane(page, runs[1].get_pending_call())
    assert get_button(page, "Approve").bounding_box() == button_box
    assert [run.list_call_statuses() for run in runs] == [["approved"], ["pending"]]


def test_edit_form_shows_validation_errors_then_argument_diff(app, page_factory):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag", amount=500), "Done.")
    page = page_factory(app.reviewer, "/queue")
    page.keyboard.press("e")
    page.get_by_label("amount").fill("1,5")
    get_button(page, "Save and preview").click()
    expect(page.get_by_label("amount")).to_have_accessible_description(re.compile("Give a number"))
    assert_page_accessible(page)
    page.get_by_label("amount").fill("50")
    get_button(page, "Save and preview").click()
    expect(page.locator("dd:has(del)")).to_have_text("500 → 50")
    assert run.list_call_statuses() == ["pending"]
    get_button(page, "Approve").click()
    expect(page.locator("#decision-confirmation")).to_contain_text("Approved")
    app.drive_queued_runs()
    assert [effect["amount"] for effect in run.list_side_effects()] == [50]


def test_batch_totals_exclude_dropped_calls_and_result_reports_conflicts(app, page_factory):
    runs = [
        app.submit_run(build_payment_turn(amount, currency=currency))
        for amount, currency in [(10, "EUR"), (2000, "EUR"), (5, "USD"), (7, "EUR"), (9, "EUR")]
    ]
    page = page_factory(app.reviewer, "/queue")
    page.keyboard.press("x")
    page.get_by_label("Select this pay call").nth(3).click(modifiers=["Shift"])
    page.keyboard.press("b")
    expect(page.locator("#totals")).to_contain_text("2,017 EUR")
    page.keyboard.type("jx")
    page.keyboard.press("Enter")
    expect(page.locator("#totals")).to_have_text("Total amount: 2,007 EUR and 5 USD")
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    app.submit_decision(runs[3].get_pending_call(), "reject", reviewer=app.create_person("reviewer2", "reviewer"))
    expect(get_button(page, "Approve 3, reject 1")).to_be_visible()
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", name="Approved 2 and rejected 1.")).to_be_visible()
    expect(page.get_by_text("rejected by reviewer2")).to_be_visible()
    assert [run.list_call_statuses()[0] for run in runs] == ["rejected", "approved", "approved", "rejected", "pending"]


def test_decision_by_other_reviewer_disables_form_and_preserves_comment(app, page_factory):
    call = app.submit_run(build_payment_turn(1)).get_pending_call()
    deciding_page = page_factory(app.create_person("reviewer2", "reviewer"), "/queue")
    stale_page = page_factory(app.reviewer, f"/queue/{call.id}")
    stale_page.get_by_label("Comment").fill("Checking with the bank")
    button_box = get_button(stale_page, "Reject").bounding_box()
    get_button(deciding_page, "Approve").click()
    expect(stale_page.get_by_text("Approved by reviewer2")).to_be_visible()
    expect(stale_page.get_by_text("No longer waiting")).to_be_visible()
    expect(get_button(stale_page, "Reject")).to_be_disabled()
    expect(stale_page.get_by_label("Comment")).to_have_value("Checking with the bank")
    assert get_button(stale_page, "Reject").bounding_box() == button_box


def test_comment_draft_persists_across_queue_update_disconnect_and_session_expiry(app, page_factory):
    app.reviewer.set_password(PASSWORD)
    app.update_policy_row(app.reviewer, password=app.reviewer.password)
    run = app.submit_run(build_payment_turn(1))
    page = page_factory(app.reviewer, f"/queue/{run.get_pending_call().id}")
    comment_field, first_row = page.get_by_label("Comment"), page.locator("#queue-rows li").first
    comment_field.press_sequentially("Half a")
    bounding_boxes = first_row.bounding_box(), get_button(page, "Approve").bounding_box()
    app.submit_run(build_payment_turn(2))
    app.submit_decision(
        app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")).get_pending_call()
    )
    expect(get_button(page, "Show 1 unknown")).to_be_visible()
    expect(page.locator("#queue-count")).to_have_text("3")
    page.keyboard.type(" thought")
    assert (first_row.bounding_box(), get_button(page, "Approve").bounding_box()) == bounding_boxes

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("connection to Sayso is lost")
    page.context.set_offline(False)
    Session.objects.all().delete()
    page.get_by_role("link", name="Sign in again").click()
    page.wait_for_url(re.compile("login"))
    sign_in_with_password(page, "reviewer1")
    expect(comment_field).to_have_value("Half a thought")
    get_button(page, "Reject").click()
    expect(page.locator("#decision-confirmation")).to_contain_text("Rejected")
    assert run.list_calls()[0].comment == "Half a thought"


def test_run_page_supports_answer_inline_decision_follow_up_and_cancellation(app, page_factory):
    person = app.create_person("operator1", "submitter", "reviewer")
    question_turn = build_tool_turn("ask_person", question="Which currency?", choices=["EUR", "USD"])
    run = app.submit_run(
        {**question_turn, "thinking": True},
        merge_turns(build_payment_turn(1), build_payment_turn(2)),
        "All **paid**.",
        submitter=person,
    )
    page = page_factory(person, f"/runs/{run.id}")
    expect(page.get_by_text("Waiting for your answer")).to_be_visible()
    get_button(page, "USD").click()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    app.drive_queued_runs()
    assert "USD" in run.list_tool_results()[0]["text"]

    page.get_by_label("Comment").last.fill("Fine by me")
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    second_card = page.locator(f"#call-{run.list_calls()[2].id}")
    top_offset = second_card.evaluate("card => card.offsetTop")
    app.submit_decision(run.list_calls()[1])
    expect(get_button(page, "Approve")).to_have_count(1)
    expect(page.get_by_label("Comment")).to_be_focused()
    assert second_card.evaluate("card => card.offsetTop") == top_offset
    get_button(page, "Approve").click()
    expect(get_button(page, "Approve")).to_have_count(0)
    app.drive_queued_runs()
    expect(page.locator(".model-response strong")).to_have_text("paid")
    assert run.list_calls()[2].comment == "Fine by me"

    page.get_by_label("Follow up").fill(build_prompt("again", build_payment_turn(3)))
    page.keyboard.press("Control+Enter")
    page.on("dialog", lambda dialog: dialog.accept())
    get_button(page, "Cancel the run").click()
    expect(page.locator("#run-state")).to_contain_text("operator1 cancelled the run.")
    expect(page.get_by_label("Follow up")).to_have_value("")


def test_phone_layout_shows_either_queue_or_call(app, page_factory):
    app.submit_decision(
        app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out")).get_pending_call()
    )
    run = app.submit_run(
        build_tool_turn("write_file", path="a-long-name-" * 9, content="word" * 200 + "\n\u202e"), "Done."
    )
    page = page_factory(app.reviewer, "/queue", is_phone=True)
    expect(get_button(page, "It happened")).to_be_hidden()
    assert_no_horizontal_overflow(page)
    assert_page_accessible(page)
    page.get_by_role("link", name="write_file").click()
    expect(page.locator(".diff").get_by_text("U+202E")).to_be_visible()
    assert page.locator(".pane-scroll").evaluate("pane => pane.scrollWidth") <= 375
    assert_page_accessible(page)
    get_button(page, "Approve").click()
    expect(get_button(page, "It happened")).to_be_in_viewport()
    assert run.list_call_statuses() == ["approved"]
    assert_page_accessible(page)


def test_task_form_preserves_text_and_attachments_after_validation_error(app, page_factory):
    page = page_factory(app.submitter, "/", timezone_id="Asia/Tokyo")
    page.get_by_role("radio", name="default").check()
    expect(page.locator("dt:text('Needs approval') + dd")).to_contain_text("write_file")
    page.get_by_label("Task").fill("שלום, İstanbul 🙂")
    page.get_by_label("Attachments").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"kept"})
    page.get_by_text("Options").click()
    page.get_by_label("Model").fill("two words")
    get_button(page, "Start run").click()
    expect(page.get_by_text("A model id is one word")).to_be_visible()
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)
    page.get_by_label("Model").fill("")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", name="שלום, İstanbul 🙂")).to_be_visible()
    expect(page.locator("time").first).to_have_attribute("datetime", re.compile(r"\+09:00$"))
    assert (Run.objects.get().workspace / "a.txt").read_bytes() == b"kept"
    page.get_by_role("link", name="New task").click()
    expect(page.get_by_label("Task")).to_have_value("")


def test_queue_count_and_banners_update_with_site_state(app, page_factory):
    page = page_factory(app.create_person("admin1", "admin", "reviewer", "submitter"), "/no-such-page")
    expect(page.get_by_text("No worker is running.")).to_be_visible()
    app.submit_run(build_payment_turn(1))
    app.update_policy_row(Site.objects.get(), paused=True, pause_reason="Month end")
    expect(page.get_by_text("Month end")).to_be_visible()
    expect(page).to_have_title("(1) Error 404 · Sayso")
    assert_page_accessible(page)
    assert_no_horizontal_overflow(page)


def test_task_is_submitted_approved_and_completed_with_real_workers(live_site, live_page_factory):
    page = live_page_factory("submitter", "reviewer")
    page.get_by_role("link", name="New task").click()
    answer_turn = {"text": "The payment has gone out.", "latency": 2}
    page.get_by_label("Task").fill(build_prompt("from-the-form", build_payment_turn(4242), answer_turn))
    get_button(page, "Start run").dblclick()
    expect(page.get_by_text("Waiting for a decision on 1 call")).to_be_visible()
    run_url = page.url
    page.goto(f"/queue?run={run_url.rpartition('/')[2]}")
    page.get_by_role("link", name=re.compile("pay.*4242")).click()
    page.get_by_label("Comment").fill("Looks right")
    get_button(page, "Approve").click()
    page.locator("#decision-confirmation a").click()
    expect(page.locator("#run-status")).to_contain_text("completed")
    expect(page.locator("#entries .model-response").last).to_contain_text("The payment has gone out.")
    assert len(live_site.stack.mock_api.http_client.get("/log", params={"tag": "from-the-form"}).json()["effects"]) == 1

    page.get_by_label("Follow up").fill(build_prompt("slowly", {"text": "Half of the answer " * 9, "fail": ["hang"]}))
    get_button(page, "Send").click()
    expect(page.locator("#partial-response")).to_contain_text("Half of the answer")
    page.on("dialog", lambda dialog: dialog.accept())
    get_button(page, "Cancel the run").click()
    expect(page.locator("#partial-response")).to_be_hidden()


def test_sixty_refunds_from_spreadsheet_are_reviewed_as_one_batch(live_site, live_page_factory, tmp_path):
    workbook = Workbook()
    for row in [("order", "amount"), *((1000 + index, f"{index + 1}.10") for index in range(60))]:
        workbook.active.append(row)
    workbook.save(tmp_path / "refunds.xlsx")
    approved_orders = [1000 + index for index in range(60) if index not in (6, 41)]
    report_turn = build_tool_turn(
        "write_file",
        path="report.csv",
        content="".join(f"{order_number},refunded\n" for order_number in approved_orders),
    )
    page = live_page_factory("submitter", "reviewer")
    page.goto("/new")
    page.get_by_label("Task").fill(
        build_prompt(
            "sixty",
            build_tool_turn("read_file", path="refunds.xlsx"),
            build_refund_batch_turn(60),
            report_turn,
            "Done.",
        )
    )
    page.get_by_label("Attachments").set_input_files(tmp_path / "refunds.xlsx")
    get_button(page, "Start run").click()
    page.get_by_role("link", name="Review as a batch").click()
    for row in (7, 42):
        page.get_by_label(f"Drop row {row}", exact=True).check()
    expect(page.locator("#totals")).to_have_text("Total amount: 1,786.80")
    get_button(page, "Approve 58, reject 2").click()
    expect(page.get_by_text("58 succeeded, 2 rejected")).to_be_visible()
    get_button(page, "Approve").click()
    with page.expect_download() as download_info:
        page.get_by_role("link", name="report.csv").click()

    mock_log = live_site.stack.mock_api.http_client.get("/log", params={"tag": "sixty"}).json()
    assert "1059" in str(mock_log["last"]["messages"][2])
    assert [effect["order"] for effect in mock_log["effects"]] == approved_orders
    assert download_info.value.path().read_text().splitlines() == [
        f"{order_number},refunded" for order_number in approved_orders
    ]
