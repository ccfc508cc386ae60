"""User-defined tools for tests. The mock API records their side effects, independently of Sayso."""

import time
from decimal import Decimal
from typing import Literal

from tests.support.side_effects import generate_text, record_side_effect
from tools import PreviewChanged, ToolContext, ToolError, Unsuccessful, previews, tool


@tool(read_only=True)
def lookup(size: int = 200, seed: int = 0, seconds: float = 0) -> str:
    """Fetch a record."""
    time.sleep(seconds)
    return generate_text(size, seed)


@tool
def pay(tag: str, amount: int = 1, currency: Literal["EUR", "USD"] = "EUR", hold: float = 0) -> str:
    """Send a payment."""
    return record_side_effect(tag, amount=amount, currency=currency, hold=hold)


@tool
def refund(tag: str, order: int, amount: Decimal, reason: str = "") -> str:
    """Refund part or all of an order."""
    return record_side_effect(tag, order=order, amount=str(amount))


@tool
def pay_with_failure(tag: str, failure_mode: Literal["declined", "time_out", "changed", "refused"]) -> str:
    """Send a payment that goes wrong in the way asked."""
    if failure_mode == "refused":
        return Unsuccessful("HTTP 402")
    if failure_mode == "time_out":
        record_side_effect(tag)
    raise {"declined": ToolError("The card was declined."), "changed": PreviewChanged()}.get(
        failure_mode, TimeoutError("no answer")
    )


@tool(idempotent=True)
def pay_with_key(context: ToolContext, tag: str, hold: float = 0, time_out: bool = False) -> str:
    """Send a payment that the bank deduplicates by key."""
    receipt = record_side_effect(tag, key=context.idempotency_key, hold=hold)
    if time_out:
        raise TimeoutError("no answer")
    return receipt


def preview_transfer(context: ToolContext, amount: int):
    balance_path = context.workspace / "balance"
    return previews.fields({"Amount": amount, "Balance": balance_path.read_text() if balance_path.exists() else "0"})


@tool(preview=preview_transfer)
def transfer_funds(tag: str, amount: int = 1) -> str:
    """Move money. The preview shows the file `balance` of the run's workspace."""
    return record_side_effect(tag, amount=amount)


@tool(read_only=True, deadline=1)
def simulate_failure(
    failure_mode: Literal["raise", "exit", "hang", "none", "empty", "nul", "surrogate", "huge"],
) -> object:
    """Go wrong in the way asked."""
    if failure_mode == "raise":
        raise LookupError("no such customer")
    if failure_mode == "exit":
        raise SystemExit(3)
    if failure_mode == "hang":
        time.sleep(60)
    return (
        "x" * 40_000_000
        if failure_mode == "huge"
        else {"empty": "", "nul": "a\0b", "surrogate": "a\udc80b"}.get(failure_mode)
    )
