"""Records a model response or a model request error, and applies its consequences to the run."""

import logging
import random
from datetime import timedelta
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any

from approvals.agent import model_request
from approvals.agent.providers.messages_api import ModelRequestError
from approvals.agent.providers.stream import Json, ModelResponse
from approvals.agent.worker_state import WorkerState
from approvals.audit.actor import MODEL_ACTOR
from approvals.gate.run_transaction import RunTransaction
from approvals.gate.run_transitions import end_run, enqueue_run
from approvals.gate.setups import load_setup
from approvals.models import MetricCounter
from approvals.models.model_specs import compute_cost_micros, count_total_tokens
from tools.results import sanitize_text

logger = logging.getLogger(__name__)
MAX_CALLS_PER_TURN = 500
# A truncated response is requested again with `max_tokens` doubled, up to this multiple of the agent's value.
MAX_TOKENS_GROWTH_FACTOR = 8
MAX_CONSECUTIVE_ERRORS = 30
MAX_BACKOFF_SECONDS = 60
STOP_REASON_MESSAGES = {
    "max_tokens": "The reply was cut off at {limit:,} tokens. Raise the agent's max_tokens, or ask for less at once.",
    "refusal": "The model declined to go on.",
    "model_context_window_exceeded": "The conversation no longer fits into the model's context window.",
    "schema_enforcement_failed": "The model's reply did not match the schema that it had to follow.",
    "tool_use": f"The model asked for more than {MAX_CALLS_PER_TURN} calls in one turn, which is the limit.",
}


def record_model_response(run_transaction: RunTransaction, response: ModelResponse) -> bool:
    """Record `response` in `run_transaction`. Return True if `response` is usable and contains tool uses."""
    run, tool_uses = run_transaction.run, response.tool_uses
    cost_micros = compute_cost_micros(run.model, response.usage)
    run.cost_micros = None if cost_micros is None or run.cost_micros is None else run.cost_micros + cost_micros
    run.tokens, run.takeovers = run.tokens + count_total_tokens(response.usage), 0
    run.update_memory(faults=None, retrying=None)
    event_data: dict[str, Any] = {"stop_reason": response.stop_reason, "request_id": response.request_id}
    event_data |= {"usage": response.usage, "cost_micros": cost_micros}
    if not _is_usable_response(response):
        run_transaction.log_event(
            "model.discarded",
            actor=MODEL_ACTOR,
            **event_data,
            content=response.content,
            stop_details=response.stop_details,
        )
        _handle_discarded_response(run_transaction, response)
        return False
    run.turn, run.turns_since_person, run.turn_open = run.turn + 1, run.turns_since_person + 1, bool(tool_uses)
    run_transaction.calls = []
    run.update_memory(
        server_calls=_compute_open_server_calls(run_transaction, response),
        container=response.container or run.memory.get("container"),
    )
    retained_blocks = (
        response.content
        if tool_uses or response.stop_reason == "pause_turn"
        else _strip_trailing_blank_blocks(response.content)
    )
    if omitted_blocks := response.content[len(retained_blocks) :]:
        event_data["left_out"] = omitted_blocks
    message = {"role": "assistant", "content": retained_blocks} if retained_blocks else None
    run_transaction.log_event("model.replied", actor=MODEL_ACTOR, message=message, turn=run.turn, **event_data)
    if not tool_uses and response.stop_reason not in ("pause_turn", "compaction"):
        run.answer = _extract_answer(response)
        end_run(run_transaction, "completed")
    return bool(tool_uses)


def record_model_error(run_transaction: RunTransaction, error: ModelRequestError, worker_state: WorkerState) -> None:
    run, error_count = run_transaction.run, run_transaction.run.memory.get("faults", 0) + 1
    logger.warning("run %s: %s", run.id, error)
    run_transaction.log_event("model.failed", error=str(error), request_id=error.request_id, passing=error.is_retryable)
    error_kind = "rate_limit" if error.is_rate_limited else "passing" if error.is_retryable else "lasting"
    run_transaction.extra_writes["metric_counter"] = partial(MetricCounter.increment_counter, f"model.{error_kind}")
    run.takeovers = 0
    if run.memory.get("container") and not run.memory.get("server_calls") and "container" in str(error).lower():
        # The container expired while the run waited. Without its id, the API starts a new one.
        run.update_memory(container=None)
    elif not error.is_retryable:
        end_run(run_transaction, "failed", str(error))
    elif error_count >= MAX_CONSECUTIVE_ERRORS and not error.is_rate_limited:
        end_run(run_transaction, "failed", f"The model did not answer in {error_count} tries. {error}")
    else:
        backoff_seconds = min(MAX_BACKOFF_SECONDS, 0.5 * 2 ** min(error_count, 10)) * random.uniform(0.5, 1)
        due_at = run_transaction.now + timedelta(seconds=max(error.retry_after_seconds, backoff_seconds))
        # A rate limit never fails a run, however long it lasts.
        run.update_memory(
            faults=min(error_count, 7) if error.is_rate_limited else error_count, retrying=sanitize_text(str(error))
        )
        enqueue_run(run_transaction, due_at)
        if error.is_rate_limited:
            duration = timedelta(seconds=error.retry_after_seconds or backoff_seconds)
            worker_state.rate_limits.record_rate_limit(run_transaction, duration)


def _strip_trailing_blank_blocks(content: list[Json]) -> list[Json]:
    """Strip trailing whitespace and thinking blocks from `content`.

    The API rejects a message that is empty, is only whitespace, or ends in a thinking block.
    """

    def is_blank(block: Json) -> bool:
        return block["text"].isspace() if block["type"] == "text" else block["type"].endswith("thinking")

    return list(dropwhile(is_blank, reversed(content)))[::-1]


def _is_usable_response(response: ModelResponse) -> bool:
    if response.stop_reason == "tool_use":
        return len(response.tool_uses) <= MAX_CALLS_PER_TURN
    return response.stop_reason in ("end_turn", "stop_sequence", "pause_turn", "compaction") and not response.tool_uses


def _handle_discarded_response(run_transaction: RunTransaction, response: ModelResponse) -> None:
    run, max_tokens = run_transaction.run, model_request.compute_max_tokens(run_transaction.run)
    max_tokens_limit = min(
        model_request.get_model_output_limit(run),
        MAX_TOKENS_GROWTH_FACTOR * load_setup(run.setup_digest)["agent"]["max_tokens"],
    )
    if response.stop_reason == "max_tokens" and max_tokens < max_tokens_limit:
        run.update_memory(room=min(max_tokens_limit, 2 * max_tokens))
        return
    fallback_reason = f"The model stopped for a reason that allows no call to run: {response.stop_reason}."
    reason = (
        STOP_REASON_MESSAGES[response.stop_reason].format(limit=max_tokens)
        if response.stop_reason in STOP_REASON_MESSAGES
        else fallback_reason
    )
    end_run(run_transaction, "stopped", f"{reason} {(response.stop_details or {}).get('explanation') or ''}".strip())


def _compute_open_server_calls(run_transaction: RunTransaction, response: ModelResponse) -> dict[str, str]:
    new_calls = {block["id"]: block["name"] for block in response.content if block["type"] == "server_tool_use"}
    completed_call_ids = {block.get("tool_use_id") for block in response.content}
    server_calls = run_transaction.run.memory.get("server_calls", {}) | new_calls
    return {call_id: name for call_id, name in server_calls.items() if call_id not in completed_call_ids}


def _extract_answer(response: ModelResponse) -> str:
    """Return the text after the last non-text block of `response`, or all of its text if none follows that block."""
    trailing_blocks = list(takewhile(lambda block: block["type"] == "text", reversed(response.content)))[::-1]
    return sanitize_text(
        "".join(block["text"] for block in trailing_blocks or response.content if block["type"] == "text")
    )
