"""Tests of decisions on gated calls: approval, rejection, edits, batches and unknown outcomes."""

import pytest

from approvals.actions.runs import lifecycle, resolution
from approvals.actions.runs.decisions import Decision, apply_decision_batch
from approvals.audit.actor import Actor
from approvals.gate.errors import ConflictError, InvalidInputError, NotAllowedError
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns

PAYMENT_TURN = build_tool_turn("pay", tag="$tag", amount=40)


def build_payments_turn(*amounts):
    return merge_turns(*(build_tool_turn("pay", tag="$tag", amount=amount) for amount in amounts))


def list_paid_amounts(run):
    return [effect["amount"] for effect in run.list_side_effects()]


def set_balance(run, balance):
    run.row.workspace.mkdir(parents=True, exist_ok=True)
    (run.row.workspace / "balance").write_text(balance)


def test_gated_call_is_pending_with_default_arguments_and_executes_after_approval(app):
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    assert (run.status, run.row.worker_id, list_paid_amounts(run)) == ("waiting", None, [])
    assert run.get_pending_call().input == {"tag": run.tag, "amount": 40, "currency": "EUR", "hold": 0}
    app.submit_decision(run.get_pending_call())
    assert (run.status, list_paid_amounts(run)) == ("completed", [40])
    assert [(event.kind, event.actor) for event in run.list_events() if event.call_id] == [
        ("call.proposed", "(model)"),
        ("call.parked", "(sayso)"),
        ("call.approved", "reviewer1"),
        ("call.started", "(sayso)"),
        ("call.succeeded", "(sayso)"),
    ]


def test_rejection_is_sent_to_model_and_applies_to_duplicates_until_follow_up(app):
    run = app.submit_run(PAYMENT_TURN, build_tool_turn("pay", amount=40, currency="EUR", tag="$tag"), "Understood.")
    app.submit_decision(run.get_pending_call(), "reject", comment="Wrong customer")
    assert (run.status, run.list_call_statuses()) == ("completed", ["rejected", "rejected"])
    assert all(
        tool_result["is_error"] and "Wrong customer" in tool_result["text"] for tool_result in run.list_tool_results()
    )
    lifecycle.submit_follow_up(run.id, build_prompt(run.tag, PAYMENT_TURN), actor=Actor.from_person(app.submitter))
    app.drive_queued_runs()
    assert run.list_call_statuses()[-1] == "pending"


def test_calls_execute_in_proposed_order_regardless_of_decision_order(app):
    run = app.submit_run(merge_turns(build_payments_turn(1, 2, 3), build_tool_turn("lookup")), "Done.")
    first_call, second_call, third_call = run.list_calls("pending")
    app.submit_decision(second_call, "reject")
    app.submit_decision(third_call)
    assert run.list_call_statuses() == ["pending", "rejected", "approved", "approved"]
    app.submit_decision(first_call)
    assert (run.status, list_paid_amounts(run)) == ("completed", [1, 3])


@pytest.mark.parametrize(
    ("first_turn", "decision_fields", "expected_note"),
    [
        (PAYMENT_TURN, {"verdict": "reject"}, "was rejected"),
        (PAYMENT_TURN, {"edit": {"amount": 4}}, "was edited"),
        (build_tool_turn("pay_with_failure", tag="$tag", failure_mode="declined"), {}, "failed"),
        (build_tool_turn("pay_with_failure", tag="$tag", failure_mode="refused"), {}, "failed"),
    ],
)
def test_approved_call_returns_to_review_if_preceding_call_is_rejected_edited_or_fails(
    app, first_turn, decision_fields, expected_note
):
    run = app.submit_run(merge_turns(first_turn, build_payments_turn(2)), "Done.")
    first_call, second_call = run.list_calls("pending")
    app.submit_decision(second_call)
    app.submit_decision(first_call, **decision_fields)
    assert 2 not in list_paid_amounts(run)
    assert expected_note in run.get_pending_call().note
    app.submit_decision(run.get_pending_call())
    assert (run.status, list_paid_amounts(run)[-1]) == ("completed", 2)


def test_batch_decisions_do_not_invalidate_each_other_and_fail_independently(app):
    run = app.submit_run(build_payments_turn(1, 2, 3), "Done.")
    first_call, second_call, third_call = run.list_calls("pending")
    valid_decisions = [
        Decision(second_call.id, "approve", second_call.digest),
        Decision(first_call.id, "reject", first_call.digest),
    ]
    outcomes = apply_decision_batch(
        [*valid_decisions, Decision(third_call.id, "approve", "outdated")], actor=Actor.from_person(app.reviewer)
    )
    app.drive_queued_runs()
    assert isinstance(outcomes[third_call.id], ConflictError)
    assert (run.list_call_statuses(), list_paid_amounts(run)) == (["rejected", "succeeded", "pending"], [2])


def test_edit_is_validated_executed_and_reported_without_changing_transcript(app):
    run = app.submit_run({**PAYMENT_TURN, "thinking": True}, "Paid.")
    with pytest.raises(InvalidInputError) as error_info:
        app.submit_decision(run.get_pending_call(), edit={"amount": "lots"})
    assert list(error_info.value.problems) == ["amount"]
    app.submit_decision(run.get_pending_call(), edit={"amount": 98765})
    assert list_paid_amounts(run) == [98765]
    assert "98765" in run.list_tool_results()[0]["text"]
    assert run.get_request_log()["last"]["messages"][1]["content"][-1]["input"]["amount"] == 40


def test_edit_of_previewed_call_requires_approval_of_new_digest(app):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag", amount=5), "Done.")
    original_call = run.get_pending_call()
    app.submit_decision(original_call, edit={"amount": 6})
    with pytest.raises(ConflictError, match="changed"):
        app.submit_decision(original_call)
    app.submit_decision(run.get_pending_call())
    assert list_paid_amounts(run) == [6]


def test_changed_preview_returns_call_to_review(app):
    run = app.submit_run(build_tool_turn("transfer_funds", tag="$tag", amount=5), "Done.")
    set_balance(run, "99")
    app.submit_decision(run.get_pending_call())
    assert (list_paid_amounts(run), "99" in run.get_pending_call().preview_json) == ([], True)
    app.submit_decision(run.get_pending_call())
    assert list_paid_amounts(run) == [5]


def test_preview_changed_error_from_tool_returns_call_to_review(app):
    run = app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="changed"))
    app.submit_decision(run.get_pending_call())
    assert (run.status, run.get_pending_call().attempts, run.get_pending_call().may_have_acted) == ("waiting", 1, False)


def test_preview_error_is_reevaluated_after_preceding_call(app):
    edit_turn = build_tool_turn("edit_file", path="notes.txt", old_text="draft", new_text="final")
    run = app.submit_run(
        merge_turns(build_tool_turn("write_file", path="notes.txt", content="draft\n"), edit_turn), "Done."
    )
    write_call, edit_call = run.list_calls("pending")
    assert edit_call.preview_error
    app.submit_decision(write_call)
    assert (run.get_pending_call().preview_error, "+final" in run.get_pending_call().preview_json) == ("", True)
    app.submit_decision(run.get_pending_call())
    assert (run.row.workspace / "notes.txt").read_text() == "final\n"

    run = app.submit_run(
        merge_turns(build_tool_turn("write_file", path="notes.txt", content="draft\n"), edit_turn), "Done."
    )
    app.submit_decision(run.list_calls()[0], "reject")
    assert (run.status, run.list_call_statuses()) == ("completed", ["rejected", "failed"])


def test_second_decision_raises_conflict_naming_first_reviewer(app):
    run = app.submit_run(PAYMENT_TURN, "Paid.")
    call = run.get_pending_call()
    app.submit_decision(call)
    with pytest.raises(ConflictError, match="approved by reviewer1"):
        app.submit_decision(call, "reject", reviewer=app.create_person("reviewer2", "reviewer"))


@pytest.mark.parametrize("role", ["submitter", "auditor", "admin"])
def test_decision_requires_reviewer_role(app, role):
    run = app.submit_run(PAYMENT_TURN)
    with pytest.raises(NotAllowedError):
        app.submit_decision(run.get_pending_call(), reviewer=app.create_person("other", role))


def test_calls_of_cancelled_run_cannot_be_approved(app):
    run = app.submit_run(build_payments_turn(1, 2))
    first_call, second_call = run.list_calls("pending")
    app.submit_decision(second_call)
    lifecycle.cancel_run(run.id, actor=Actor.from_person(app.submitter))
    with pytest.raises(ConflictError):
        app.submit_decision(first_call)
    assert (run.list_call_statuses(), list_paid_amounts(run)) == (["cancelled", "cancelled"], [])


@pytest.mark.parametrize(
    ("outcome", "expected_status", "expected_effect_count"),
    [("happened", "succeeded", 1), ("did_not_happen", "failed", 1), ("run_again", "unknown", 2)],
)
def test_call_with_lost_result_is_unknown_until_resolved(app, outcome, expected_status, expected_effect_count):
    run = app.submit_run(build_tool_turn("pay_with_failure", tag="$tag", failure_mode="time_out"), "Done.")
    call = app.submit_decision(run.get_pending_call())
    assert (run.list_call_statuses(), len(run.list_model_requests())) == (["unknown"], 1)
    with pytest.raises(ConflictError, match="past"):
        resolution.resolve_call(call.id, outcome, attempt=0, actor=Actor.from_person(app.reviewer))
    resolution.resolve_call(call.id, outcome, attempt=1, actor=Actor.from_person(app.reviewer))
    app.drive_queued_runs()
    assert (run.list_call_statuses(), len(run.list_side_effects())) == ([expected_status], expected_effect_count)


def test_idempotent_call_is_attempted_three_times_with_same_key(app):
    run = app.submit_run(build_tool_turn("pay_with_key", tag="$tag", time_out=True))
    call = app.submit_decision(run.get_pending_call())
    assert [effect["key"] for effect in run.list_side_effects()] == [str(call.id)] * 3
    assert run.list_call_statuses() == ["unknown"]
