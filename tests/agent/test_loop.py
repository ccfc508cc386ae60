"""Tests of the agent loop against the mock API: calls, transcripts, retries and limits."""

import json

import pytest

from approvals.actions.runs import lifecycle, resolution
from approvals.audit.actor import Actor
from approvals.gate.errors import ConflictError, NotAllowedError
from approvals.models import Agent
from tests.support.mock_api import build_prompt, build_tool_turn, merge_turns

PAYMENT_TURN = build_tool_turn("pay", tag="$tag")
WEB_SEARCH_BLOCK = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "news"}}


def send_follow_up(app, run, *turns):
    lifecycle.submit_follow_up(run.id, build_prompt(run.tag, *turns), actor=Actor.from_person(app.submitter))
    app.drive_queued_runs()


def test_read_only_call_executes_without_review_and_run_completes(app):
    run = app.submit_run(build_tool_turn("get_current_time", timezone="Asia/Tokyo"), "שלום İstanbul 🌏")
    assert (run.status, run.row.answer) == ("completed", "שלום İstanbul 🌏")
    assert "+09:00" in run.list_tool_results()[0]["text"]


def test_read_only_calls_are_claimed_together_and_results_sent_in_one_message(app):
    run = app.submit_run(merge_turns(*(build_tool_turn("lookup", seed=seed) for seed in range(5))), "Done.")
    assert max(call.started_at for call in run.list_calls()) < min(call.finished_at for call in run.list_calls())
    assert [len(message["content"]) for message in run.get_request_log()["last"]["messages"]] == [1, 5, 5]


@pytest.mark.parametrize(
    ("turn", "expected_message"),
    [
        (build_tool_turn("pay", amount=5), "tag: Field required"),
        (build_tool_turn("pay", tag="$tag", currency="XXX"), "'EUR' or 'USD'"),
        (build_tool_turn("pay", tag="$tag", amount=float("nan")), "finite"),
        (build_tool_turn("pay", tag=json.loads("[" * 40 + "]" * 40)), "nested"),
        (build_tool_turn("no_such_tool"), "The tools are: ask_person"),
        (build_tool_turn("send_email", to=["a@example.com"], subject="", body=""), "no tool called send_email"),
    ],
)
def test_invalid_call_returns_error_to_model_without_review(app, turn, expected_message):
    run = app.submit_run(turn, "Sorry.")
    assert (run.status, run.row.reviewed, run.list_side_effects()) == ("completed", False, [])
    assert run.list_tool_results()[0]["is_error"]
    assert expected_message in run.list_tool_results()[0]["text"]


@pytest.mark.parametrize("failure_mode", ["raise", "exit", "hang", "none", "empty", "nul", "surrogate", "huge"])
def test_faulty_read_only_tool_yields_valid_tool_result(app, failure_mode):
    run = app.submit_run(build_tool_turn("simulate_failure", failure_mode=failure_mode), "Carried on.")
    [tool_result] = run.list_tool_results()
    assert run.status == "completed"
    assert bool(tool_result.get("is_error")) == (failure_mode in ("raise", "exit", "hang"))
    assert ("[Cut:" in tool_result["text"]) == (failure_mode == "huge")


def test_control_characters_and_surrogates_from_model_are_preserved_or_replaced(app):
    run = app.submit_run({**build_tool_turn("pay", tag="a\0b\udc80"), "text": "line\u2028end"}, "nul\0here")
    assert run.get_pending_call().input["tag"] == "a\0b\ufffd"
    app.submit_decision(run.get_pending_call())
    assert run.row.answer == "nul\ufffdhere"
    assert run.get_request_log()["last"]["messages"][1]["content"][0]["text"] == "line\u2028end"


@pytest.mark.parametrize(
    "stop_reason",
    ["max_tokens", "refusal", "schema_enforcement_failed", "model_context_window_exceeded", "end_turn", "new"],
)
def test_tool_use_with_other_stop_reason_creates_no_call(app, stop_reason):
    run = app.submit_run({**PAYMENT_TURN, "stop": stop_reason})
    assert (run.status, run.list_calls()) == ("stopped", [])
    assert run.row.reason
    send_follow_up(app, run, "Fine.")
    assert run.row.answer == "Fine."


def test_truncated_response_is_retried_with_doubled_max_tokens(app):
    run = app.submit_run({"text": "Long", "stop": "max_tokens"})
    assert [request["max_tokens"] for request in run.list_model_requests()] == [16_000, 32_000, 64_000, 128_000]
    assert "128,000" in run.row.reason
    assert run.row.tokens == 4 * 1100


def test_exceeding_calls_per_turn_limit_stops_run(app):
    run = app.submit_run(merge_turns(*[PAYMENT_TURN] * 501))
    assert (run.status, run.list_calls()) == ("stopped", [])
    assert "500" in run.row.reason


def test_pause_turn_response_is_resumed(app):
    search_result_block = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    run = app.submit_run(
        {"blocks": [WEB_SEARCH_BLOCK], "stop": "pause_turn"}, {"blocks": [search_result_block], "text": "No news."}
    )
    assert run.row.answer == "No news."
    assert run.get_request_log()["last"]["messages"][-1]["content"] == [WEB_SEARCH_BLOCK]


def test_transcript_prefix_is_stable_across_review_and_agent_update(app):
    turn = {**build_tool_turn("pay", currency="USD", tag="$tag", amount=3), "thinking": True, "text": "Paying."}
    run = app.submit_run({**build_tool_turn("lookup"), "thinking": True}, turn, "Paid.")
    app.update_policy_row(Agent.objects.get(name="default"), instructions="Be brief.", tools=[])
    app.submit_decision(run.get_pending_call())
    last_request = run.get_request_log()["last"]
    assert [request["prefix_kept"] for request in run.list_model_requests()] == [True] * 3
    assert list(last_request["messages"][3]["content"][-1]["input"]) == ["currency", "tag", "amount"]
    assert last_request["cache_control"] == {"type": "ephemeral"}


def test_request_parameters_depend_on_model_and_agent(app):
    app.update_policy_row(Agent.objects.get(name="default"), effort="low", max_tokens=2000, web_search=True)
    last_request = app.submit_run("Hi.").get_request_log()["last"]
    assert (last_request["model"], last_request["max_tokens"], last_request["output_config"]) == (
        "claude-opus-5-6",
        2000,
        {"effort": "low"},
    )
    assert last_request["thinking"]["display"] == "summarized"
    assert last_request["tools"][-1]["name"] == "web_search"
    assert "thinking" not in app.submit_run("Hi.", model="claude-haiku-5-5").get_request_log()["last"]


def test_forced_tool_choice_applies_to_first_turn_only(app):
    forced_choice = {"type": "tool", "name": "lookup", "disable_parallel_tool_use": True}
    run = app.submit_run(build_tool_turn("lookup"), "Done.", model="claude-opus-4-8", tool_choice=forced_choice)
    auto_choice = {"type": "auto", "disable_parallel_tool_use": True}
    assert [request["tool_choice"] for request in run.list_model_requests()] == [forced_choice, auto_choice]


def test_follow_up_resets_turn_limit(app):
    run = app.submit_run({**build_tool_turn("lookup"), "repeat": 100}, max_turns=3)
    assert (run.status, len(run.list_model_requests())) == ("stopped", 3)
    send_follow_up(app, run, {**build_tool_turn("lookup"), "repeat": 2}, "Done.")
    assert (run.status, run.row.reason) == ("completed", "")


@pytest.mark.parametrize("errors", [[429, 529, 500], ["drop"], ["error"], [429] * 40])
def test_retryable_model_errors_are_retried(app, errors):
    run = app.submit_run({**PAYMENT_TURN, "fail": errors}, "Paid.")
    app.submit_decision(run.get_pending_call())
    assert (run.status, len(run.list_model_requests()), len(run.list_side_effects())) == (
        "completed",
        len(errors) + 2,
        1,
    )


@pytest.mark.parametrize(
    ("errors", "expected_reason"),
    [([401], "ANTHROPIC_API_KEY"), (["spend_cap"], "spend limit"), ([413], "too large"), ([500] * 30, "30 tries")],
)
def test_permanent_error_or_exhausted_retries_fail_run_with_reason(app, errors, expected_reason):
    run = app.submit_run({"text": "Never sent.", "fail": errors})
    assert (run.status, len(run.list_model_requests())) == ("failed", len(errors))
    assert expected_reason in run.row.reason


def test_missing_api_key_fails_run_and_names_setting(app, monkeypatch, tmp_path):
    monkeypatch.setattr("approvals.agent.providers.messages_api._idle_clients", [])
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    run = app.submit_run("Never sent.")
    assert (run.status, run.list_model_requests()) == ("failed", [])
    assert "ANTHROPIC_API_KEY is not set" in run.row.reason


@pytest.mark.parametrize("turn", [{"text": ""}, PAYMENT_TURN, {**PAYMENT_TURN, "blocks": [WEB_SEARCH_BLOCK]}])
def test_follow_up_has_valid_transcript_after_empty_response_or_cancellation(app, turn):
    run = app.submit_run(turn)
    if run.status == "waiting":
        with pytest.raises(ConflictError):
            send_follow_up(app, run, "Too early.")
        lifecycle.cancel_run(run.id, actor=Actor.from_person(app.submitter))
    send_follow_up(app, run, "Still here.")
    assert (run.row.answer, run.list_side_effects()) == ("Still here.", [])


@pytest.mark.parametrize(
    ("model", "expected_limit"), [("claude-opus-5-6", "$10"), ("claude-unheard-of", "2,000,000 tokens")]
)
def test_run_stops_at_budget_until_budget_is_renewed(app, model, expected_limit):
    expensive_turn = {**build_tool_turn("lookup"), "usage": {"input_tokens": 1_500_000}, "repeat": 3}
    run = app.submit_run(expensive_turn, "Done.", model=model)
    assert (run.status, len(run.list_model_requests())) == ("stopped", 2)
    assert expected_limit in run.row.reason
    assert (run.row.cost is None) == ("tokens" in expected_limit)
    lifecycle.renew_run_budget(run.id, actor=Actor.from_person(app.submitter))
    app.drive_queued_runs()
    assert run.row.answer == "Done."


def test_question_waits_for_submitter_and_returns_answer_as_tool_result(app):
    run = app.submit_run(build_tool_turn("ask_person", question="Which order?"), "Thanks.")
    call = run.get_pending_call()
    assert (run.status, call.is_question, run.row.reviewed) == ("waiting", True, False)
    with pytest.raises(NotAllowedError):
        resolution.answer_question(
            call.id, "17", actor=Actor.from_person(app.create_person("other", "submitter", "auditor"))
        )
    resolution.answer_question(call.id, "Order 17", actor=Actor.from_person(app.submitter))
    app.drive_queued_runs()
    assert (run.status, run.list_tool_results()[0]["content"]) == ("completed", "Order 17")
