"""Builds the body of a Messages API request, and keeps the transcript within its size limit."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

from approvals.actions.runs.user_messages import MAX_TRANSCRIPT_CHARACTERS
from approvals.gate.setups import load_setup
from approvals.models import Call, Run
from approvals.models.json_text import dump_json
from approvals.models.model_specs import get_model_spec
from tools.results import ResultContent

OMITTED_MEDIA_BLOCK = {
    "type": "text",
    "text": "[Left out: this run has no room for another PDF or image. A new task has.]",
}


def compute_max_tokens(run: Run) -> int:
    return min(
        run.memory.get("room") or load_setup(run.setup_digest)["agent"]["max_tokens"], get_model_output_limit(run)
    )


def get_model_output_limit(run: Run) -> int:
    return get_model_spec(run.model).max_output_tokens


def build_request_body(run: Run, messages: Sequence[str]) -> bytes:
    """Return the JSON request body for `run`. `messages` are joined unparsed, so they are resent byte for byte."""
    setup = load_setup(run.setup_digest)
    request_fields: dict[str, Any] = {"model": run.model, "max_tokens": compute_max_tokens(run), "stream": True}
    request_fields["cache_control"] = {"type": "ephemeral"}
    if get_model_spec(run.model).has_narration_in_thinking:
        request_fields["thinking"] = {"type": "adaptive", "display": "summarized"}
    if effort := setup["agent"]["effort"]:
        request_fields["output_config"] = {"effort": effort}
    if setup["tools"] and (tool_choice := _get_tool_choice(run)):
        request_fields["tool_choice"] = tool_choice
    if container_id := run.memory.get("container"):
        request_fields["container"] = container_id
    system_and_tools_json = _serialize_system_and_tools(run.setup_digest)
    return f'{dump_json(request_fields)[:-1]},{system_and_tools_json},"messages":[{",".join(messages)}]}}'.encode()


def fit_outcome_to_transcript(
    outcome: Future[ResultContent], messages: Sequence[str], turn_calls: Sequence[Call]
) -> Future[ResultContent]:
    """Return `outcome`, without its PDFs and images if they would exceed `MAX_TRANSCRIPT_CHARACTERS`."""
    if outcome.exception() or isinstance(blocks := outcome.result(), str):
        return outcome
    used_characters = sum(map(len, messages)) + sum(len(call.result_json) for call in turn_calls)
    if used_characters + len(dump_json(blocks)) <= MAX_TRANSCRIPT_CHARACTERS:
        return outcome
    fitted_outcome: Future[ResultContent] = Future()
    fitted_outcome.set_result([block if block["type"] == "text" else OMITTED_MEDIA_BLOCK for block in blocks])
    return fitted_outcome


@lru_cache(maxsize=100)
def _serialize_system_and_tools(setup_digest: str) -> str:
    setup = load_setup(setup_digest)
    return dump_json({name: setup[name] for name in ("system", "tools") if setup[name]})[1:-1]


def _get_tool_choice(run: Run) -> dict[str, Any] | None:
    """Return the `tool_choice` for `run.turn`. A forced choice applies only to turn 0, or `run` could never end."""
    tool_choice = run.tool_choice
    if not tool_choice or run.turn == 0 or tool_choice["type"] in ("auto", "none"):
        return tool_choice
    return {name: value for name, value in tool_choice.items() if name != "name"} | {"type": "auto"}
