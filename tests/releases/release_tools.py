"""A user's tool module, as written for 0.1.0. The snapshots store its fingerprints, so never edit a tool here."""

import json
import os
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

from anthropic import beta_tool
from pydantic import BaseModel

from tools import ToolContext, previews, tool


def append_effect(tag, **arguments):
    with (Path(os.environ["SAYSO_DATA_DIR"]) / "effects.jsonl").open("a") as file:
        file.write(json.dumps({"tag": tag, **arguments}, default=str) + "\n")
    return f"Receipt for {tag}."


@tool(read_only=True)
def get_balance(account: str) -> dict[str, object]:
    """Return the balance of an account."""
    return {"account": account, "balance": Decimal("1200.50")}


@tool
def pay(tag: str, amount: Decimal, currency: Literal["EUR", "USD"] = "EUR") -> str:
    """Send a payment.

    The payment cannot be reversed.

    Args:
        tag: The payment's reference.
        amount: The amount, in units of currency.
    """
    return append_effect(tag, amount=amount, currency=currency)


@tool
def pay_with_timeout(tag: str) -> str:
    """Send a payment whose response is lost."""
    append_effect(tag)
    raise TimeoutError("the bank did not respond")


class InvoiceLine(BaseModel):
    description: str
    price: Decimal
    quantity: int = 1


def preview_invoice(lines: list[InvoiceLine], due: date):
    total = sum(line.price * line.quantity for line in lines)
    return previews.fields({"Total": total, "Due": due}) + previews.facts(total=float(total))


@tool(idempotent=True, preview=preview_invoice)
def send_invoice(context: ToolContext, tag: str, lines: list[InvoiceLine], due: date) -> str:
    """Send an invoice."""
    return append_effect(tag, key=context.idempotency_key, line_count=len(lines))


@beta_tool
def book_table(tag: str, seats: int = 2) -> str:
    """Book a table.

    Args:
        tag: The booking's reference.
        seats: The number of guests.
    """
    return append_effect(tag, seats=seats)


def _close_account(tag: str) -> str:
    """Close an account.

    Python 3.13 and later strip this line's indentation from `__doc__`.
    """
    return append_effect(tag)


close_account = tool(_close_account, name="close_account", description=_close_account.__doc__)
