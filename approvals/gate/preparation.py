"""Call preparation: looks up the tool, validates the arguments and computes the preview, unless a rule denies it."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from approvals.gate.file_rules import build_file_rules
from approvals.gate.rule_enforcement import (
    WITHHELD_PREVIEW_ERROR,
    evaluate_before_preview,
    evaluate_call,
    redact_condition_errors,
)
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call
from approvals.models.call import compute_call_digest, compute_duplicate_key
from approvals.models.json_shapes import is_preview
from approvals.models.json_text import dump_json
from approvals.rules.evaluation import RuleEvaluation
from tools import Grants, Tool, ToolContext, ToolError, registry, threads
from tools.errors import InvalidArgumentsError
from tools.previews import Preview
from tools.results import truncate_text
from tools.secrets import describe_exception, redact_secrets

PREVIEW_TIMEOUT_SECONDS = 60
# Futures of previews that timed out but still occupy a thread.
timed_out_previews: set[Future[Any]] = set()


@dataclass(frozen=True)
class PreparedCall:
    tool: Tool
    validated_arguments: dict[str, Any]
    input_json: str
    preview_json: str = ""
    preview_error: str = ""
    # Set if a rule denies a call whose tool has a preview. `preview_json` and `preview_error` are then empty.
    denial: RuleEvaluation | None = None
    # True if `denial` is the consequence of a preview error.
    is_denied_by_preview_error: bool = False

    @property
    def digest(self) -> str:
        return compute_call_digest(self.tool.fingerprint, self.input_json, self.preview_json, self.preview_error)

    def apply_to_call(self, call: Call) -> dict[str, Any]:
        """Copy the arguments, preview and digest to `call`. Return the data for the event that must record them."""
        call.tool_fingerprint, call.digest = self.tool.fingerprint, self.digest
        call.input_json, call.likeness = self.input_json, compute_duplicate_key(call.tool, self.validated_arguments)
        call.preview_json, call.preview_error = self.preview_json, self.preview_error
        event_data = {"digest": call.digest, "fingerprint": call.tool_fingerprint, "input": self.validated_arguments}
        return event_data | (
            {"preview": call.preview, "preview_error": call.preview_error} if self.tool.has_preview else {}
        )


def get_granted_tool(run_transaction: RunTransaction, tool_name: str) -> Tool:
    """Return the tool `tool_name`. Raise ToolError if it does not exist or is not granted to the run's agent."""
    agent = run_transaction.policy.agents.get(run_transaction.run.agent_id)
    if not (agent and agent.grants_tool(tool_name)):
        raise ToolError(f"The tool {tool_name} is no longer granted to this agent.")
    if not (tool := registry.find_tool(tool_name)):
        raise ToolError(f"The tool {tool_name} no longer exists.")
    return tool


def build_tool_context(
    run_transaction: RunTransaction, call_id: UUID, approved_preview: dict[str, Any] | None = None
) -> ToolContext:
    agent = run_transaction.policy.agents.get(run_transaction.run.agent_id)
    preview = Preview(approved_preview["parts"], approved_preview["facts"]) if approved_preview else None
    grants, file_rules = agent.grants if agent else Grants(), build_file_rules(run_transaction, call_id)
    return ToolContext(run_transaction.run.workspace, str(call_id), grants, preview, file_rules)


def prepare_call(
    run_transaction: RunTransaction, call_id: UUID, tool: Tool, raw_arguments: dict[str, Any]
) -> PreparedCall:
    """Validate `raw_arguments` for `tool` and compute the preview. Raise InvalidArgumentsError if they are invalid.

    A preview error is returned in `preview_error` instead of raised, because it may be transient. It can quote
    data, so it is withheld if a deny rule depends on the missing preview.
    """
    try:
        validated_arguments = tool.validate(raw_arguments)
    except InvalidArgumentsError:
        raise
    except (Exception, SystemExit) as error:
        raise InvalidArgumentsError({"": f"the tool could not check them: {describe_exception(error)}"}) from error
    prepared_call = PreparedCall(tool, validated_arguments, dump_json(validated_arguments))
    if not tool.has_preview:
        return prepared_call
    # Never stored, so that no preview reaches the real call or its events before the deny rules have seen it.
    candidate = Call(id=call_id, tool=tool.name, tool_fingerprint=tool.fingerprint, input_json=prepared_call.input_json)
    candidate.gated = run_transaction.policy.is_gated(tool)
    early_evaluation = evaluate_before_preview(run_transaction, candidate)
    if early_evaluation and early_evaluation.deciding_rules:
        return replace(prepared_call, denial=early_evaluation)
    candidate.preview_json, candidate.preview_error = _compute_preview(
        run_transaction, call_id, tool, validated_arguments
    )
    if (evaluation := evaluate_call(run_transaction, candidate)).action == "deny":
        denial = redact_condition_errors(run_transaction, candidate, evaluation)
        return replace(prepared_call, denial=denial, is_denied_by_preview_error=bool(candidate.preview_error))
    preview_error = WITHHELD_PREVIEW_ERROR if early_evaluation and candidate.preview_error else candidate.preview_error
    return replace(prepared_call, preview_json=candidate.preview_json, preview_error=preview_error)


def _compute_preview(
    run_transaction: RunTransaction, call_id: UUID, tool: Tool, validated_arguments: dict[str, Any]
) -> tuple[str, str]:
    """Return `(preview_json, preview_error)` for `validated_arguments`. Exactly one of them is empty."""
    timeout_seconds = min(tool.deadline, PREVIEW_TIMEOUT_SECONDS)
    preview_future = threads.run_in_thread(
        tool.preview, validated_arguments, build_tool_context(run_transaction, call_id)
    )
    try:
        preview_exception = preview_future.exception(timeout_seconds)
    except TimeoutError:
        timed_out_previews.add(preview_future)
        preview_future.add_done_callback(timed_out_previews.discard)
        preview_exception = ToolError(f"The preview took more than {timeout_seconds:g} seconds.")
    if not preview_exception and not is_preview(Preview.of(preview_future.result()).data):
        preview_exception = TypeError("its parts must be built with tools.previews")
    if preview_exception:
        error_message = (
            redact_secrets(str(preview_exception))
            if isinstance(preview_exception, ToolError)
            else f"The preview failed: {describe_exception(preview_exception)}"
        )
        return "", truncate_text(error_message, 5000) or "The preview failed."
    return dump_json(Preview.of(preview_future.result()).data), ""


def is_preview_error_final(run_transaction: RunTransaction, call: Call) -> bool:
    """Return True if no gated call before `call` in its turn is open and could still fix the preview error."""
    return not any(
        earlier_call.gated and not earlier_call.is_terminal for earlier_call in run_transaction.calls[: call.position]
    )
