"""Tools for fault injection: they block until the test unblocks them, crash, or change between releases."""

import os
import signal
import time

from tests.support.side_effects import record_side_effect
from tools import ToolContext, tool

RELEASE_NUMBER = int(os.environ.get("TOOLS_RELEASE", 1))


def record_side_effect_and_block(context, tag):
    record_side_effect(tag, key=context.idempotency_key)
    while not (context.workspace / "finish").exists():
        time.sleep(0.1)
    return "The real receipt."


@tool
def pay_and_block(context: ToolContext, tag: str) -> str:
    """Pay."""
    return record_side_effect_and_block(context, tag)


@tool(idempotent=True)
def pay_with_key_and_block(context: ToolContext, tag: str) -> str:
    """Pay, once for each key."""
    return record_side_effect_and_block(context, tag)


@tool(deadline=0.3)
def pay_past_deadline(context: ToolContext, tag: str) -> str:
    """Pay, but not in time."""
    return record_side_effect_and_block(context, tag)


@tool(idempotent=True, deadline=0.3)
def pay_with_key_past_deadline(context: ToolContext, tag: str) -> str:
    """Pay once for each key, but not in time."""
    return record_side_effect_and_block(context, tag)


@tool(read_only=True)
def read_and_block(context: ToolContext, tag: str) -> str:
    """Read."""
    return record_side_effect_and_block(context, tag)


@tool(read_only=True)
def kill_worker() -> str:
    """Send SIGKILL to the worker process, as the OOM killer does."""
    time.sleep(0.4)
    os.kill(os.getpid(), signal.SIGKILL)


@tool
def leak_credential() -> str:
    """Fail with a credential in the message."""
    raise ConnectionError(f"the bank refused {os.environ['BANK_TOKEN']}")


@tool(version=RELEASE_NUMBER)
def pay_versioned(tag: str) -> str:
    """Pay in a way that each release changes."""
    return record_side_effect(tag)


@tool(name=f"payment_{RELEASE_NUMBER}")
def pay_with_renamed_tool(tag: str) -> str:
    """Pay under a name that only this release has."""
    return record_side_effect(tag)
