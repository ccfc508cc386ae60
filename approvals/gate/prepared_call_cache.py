"""Cache of prepared calls, so that a retried run transaction does not recompute previews."""

from django.utils import timezone

from approvals.gate.preparation import PreparedCall, prepare_call
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call
from tools import Tool, registry


class PreparedCallCache:
    def __init__(self) -> None:
        self._entries: dict[tuple[object, ...], PreparedCall] = {}

    def get_or_prepare_call(self, run_transaction: RunTransaction, call: Call, tool: Tool) -> PreparedCall:
        """Return the cached PreparedCall, or prepare `call` with `tool`. May raise InvalidArgumentsError."""
        key_prefix = call.id, tool.fingerprint, run_transaction.policy.version
        if not (prepared_call := self._entries.get((*key_prefix, call.input_json))):
            prepared_call = prepare_call(run_transaction, call.id, tool, call.input)
            self._entries[*key_prefix, call.input_json] = self._entries[*key_prefix, prepared_call.input_json] = (
                prepared_call
            )
            run_transaction.now = timezone.now()
        return prepared_call

    def clear_entries(self) -> None:
        """Discard all entries. Required after a wait or a tool execution, since either can make previews stale."""
        self._entries.clear()


def is_slow_to_prepare(call: Call) -> bool:
    tool = registry.get_user_tools().get(call.tool) or registry.get_builtin_tools().get(call.tool)
    return tool is None or tool.has_preview
