"""Hash functions of the audit trail. The `*_FIELDS` tuples are a stored format and must not change.

Each function accepts a model instance, or any row with the same attributes.
"""

from collections.abc import Iterable
from hashlib import sha256
from operator import attrgetter
from typing import Any

import orjson

from approvals.audit import keys

EVENT_FIELDS = (
    "run_id",
    "seq",
    "at",
    "kind",
    "actor_id",
    "actor",
    "call_id",
    "call_state",
    "data_json",
    "message_json",
)
CALL_FIELDS = (
    *("id", "created_at", "run_id", "turn", "position", "tool_use_id", "tool", "agent_name", "submitter_id"),
    *("status", "gated", "is_question", "input_json", "preview_json", "preview_error", "tool_fingerprint", "digest"),
    *("likeness", "original_json", "demands_json", "approvals_json", "rules_json", "note", "parked_at", "expires_at"),
    *("decider", "decided_by", "decided_at", "comment", "attempts", "may_have_acted", "started_at", "finished_at"),
    "result_json",
)
RUN_FIELDS = (
    *("id", "created_at", "submitter_id", "submitter_name", "agent_id", "agent_name", "model", "title", "max_turns"),
    *("tool_choice_json", "idempotency_key", "setup_digest", "status", "reason", "answer", "flag", "ended_at"),
    *("reviewed", "turn", "turn_open", "turns_since_person", "tokens", "cost_micros", "memory_json", "seq", "head"),
)
_get_event_values = attrgetter(*EVENT_FIELDS)
_get_call_values = attrgetter(*CALL_FIELDS)
_get_run_values = attrgetter(*RUN_FIELDS)


class DamagedRecordError(Exception):
    """Raised when stored rows fail verification against their chain or seal."""


def compute_next_head(head: str, event: Any) -> str:
    """Return the hash that follows `head` when `event` is appended. `head` is "" for an empty chain."""
    return sha256(orjson.dumps((head, *_get_event_values(event)))).hexdigest()


def compute_call_state(call: Any) -> str:
    return sha256(orjson.dumps(_get_call_values(call))).hexdigest()[:32]


def compute_run_state(run: Any, call_states: Iterable[str]) -> str:
    """Return the hash that a seal authenticates: the row of `run`, and its newest turn's `call_states` in order."""
    return sha256(orjson.dumps(("seal", "".join(call_states), *_get_run_values(run)))).hexdigest()


def append_event(chain: Any, event: Any) -> None:
    """Append `event` to `chain`, a run or the site: set its `seq` and `mac`, and advance the chain's head."""
    event.seq = chain.seq = chain.seq + 1
    chain.head = compute_next_head(chain.head, event)
    event.mac = keys.compute_mac(chain.head)
