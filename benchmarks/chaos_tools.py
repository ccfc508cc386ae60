"""Payment tools for the chaos run. Their delays let a fault occur before the side effect, or before its response."""

import time

from tests.support.side_effects import record_side_effect
from tools import ToolContext, tool


@tool(read_only=True)
def lookup() -> str:
    """Look an order up."""
    time.sleep(0.3)
    return "Found."


@tool
def pay(tag: str, amount: int, before: float, after: float) -> str:
    """Send a payment."""
    time.sleep(before)
    return record_side_effect(tag, amount=amount, hold=after)


@tool(idempotent=True)
def pay_with_key(context: ToolContext, tag: str, amount: int, before: float, after: float) -> str:
    """Send a payment that the bank takes once for each key."""
    time.sleep(before)
    return record_side_effect(tag, amount=amount, hold=after, key=context.idempotency_key)
