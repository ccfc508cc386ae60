"""The demo agent's tools. The refund and email tools use previews and idempotency keys."""

import zlib
from dataclasses import astuple, replace
from decimal import Decimal
from itertools import count, islice
from typing import Annotated

from pydantic import AfterValidator, Field

from tools import PreviewChanged, ToolContext, ToolError, previews, tool
from tools.previews import Preview
from tools.results import sanitize_text
from tools.shop import Order, convert_cents_to_amount, get_order, shop_transaction

SENDER_MAILBOX = "Demo shop <shop@example.com>"
OrderNumber = Annotated[int, Field(ge=1, le=999_999_999)]
Amount = Annotated[
    Decimal, Field(gt=0, lt=10**9, decimal_places=2), AfterValidator(lambda amount: amount.quantize(Decimal("0.01")))
]


@tool(read_only=True, deadline=60)
def demo_find_order(context: ToolContext, number: OrderNumber) -> dict[str, object]:
    """Look up an order of the demo shop. Use it before any refund.

    Args:
        number: The order's number.
    """
    with shop_transaction(context) as connection:
        return get_order(connection, number).to_dict()


@tool(read_only=True, deadline=60)
def demo_list_complaints(
    context: ToolContext, limit: Annotated[int, Field(ge=1, le=100)] = 5
) -> list[dict[str, object]]:
    """List orders of the demo shop that have a complaint and no refund yet. Use it when the task names no order.

    Args:
        limit: How many orders to list.
    """
    # The first order number varies by call, so that concurrent demo users do not refund the same order.
    first_order_number = 2000 + zlib.crc32(context.idempotency_key.encode()) % 90_000
    with shop_transaction(context) as connection:
        orders = (get_order(connection, number) for number in count(first_order_number))
        return [order.to_dict() for order in islice((order for order in orders if not order.refunded_cents), limit)]


def _plan_refund(order: Order, amount: Decimal, reason: str) -> tuple[Order, Preview]:
    updated_order = replace(order, refunded_cents=order.refunded_cents + int(amount * 100))
    if updated_order.refundable_cents < 0:
        raise ToolError(
            f"Order {order.number} has only {convert_cents_to_amount(order.refundable_cents):,} left to refund."
        )
    columns = ["number", "customer", "item", "refunded", "refundable", "status"]
    old_row, new_row = (
        [order_version.to_dict()[column] for column in columns] for order_version in (order, updated_order)
    )
    order_preview = previews.changes(columns, [(old_row, new_row)], "orders")
    refund_preview = previews.changes(
        ["order", "amount", "reason"], [(None, [order.number, amount, reason])], "refunds"
    )
    return updated_order, order_preview + refund_preview + previews.facts(already_refunded=order.refunded_cents / 100)


def _preview_refund(context: ToolContext, order: int, amount: Decimal, reason: str) -> Preview:
    with shop_transaction(context) as connection:
        return _plan_refund(get_order(connection, order), amount, reason)[1]


@tool(idempotent=True, preview=_preview_refund, deadline=60)
def demo_refund(
    context: ToolContext, order: OrderNumber, amount: Amount, reason: Annotated[str, Field(max_length=500)] = ""
) -> str:
    """Refund part or all of an order of the demo shop. No real money moves.

    Args:
        order: The order's number.
        amount: How much to give back.
        reason: Why, for the shop's books.
    """
    with shop_transaction(context, writable=True) as connection:
        if not connection.execute("SELECT 1 FROM refunds WHERE key = ?", [context.idempotency_key]).fetchone():
            updated_order, preview = _plan_refund(get_order(connection, order), amount, reason)
            if context.approved_preview is not None and preview != context.approved_preview:
                raise PreviewChanged("The order has changed since this refund was approved.")
            refund_row = [context.idempotency_key, order, int(amount * 100), sanitize_text(reason)]
            connection.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", refund_row)
            connection.execute("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(updated_order))
    return f"Refunded {amount:,} on order {order}."


def _preview_customer_email(context: ToolContext, order: int, subject: str, body: str) -> Preview:
    with shop_transaction(context) as connection:
        customer_order = get_order(connection, order)
    return previews.email(
        sender=SENDER_MAILBOX, to=[f"{customer_order.customer} <{customer_order.email}>"], subject=subject, body=body
    )


@tool(idempotent=True, preview=_preview_customer_email, deadline=60)
def demo_email_customer(
    context: ToolContext,
    order: OrderNumber,
    subject: Annotated[str, Field(max_length=200)],
    body: Annotated[str, Field(max_length=20_000)],
) -> str:
    """Write to the customer of an order. The letter goes to the demo shop's own outbox, and no further.

    Args:
        order: The number of the customer's order.
        subject: One line.
        body: The finished letter, as plain text.
    """
    with shop_transaction(context, writable=True) as connection:
        address = get_order(connection, order).email
        outbox_row = [context.idempotency_key, address, sanitize_text(subject), sanitize_text(body)]
        connection.execute("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)", outbox_row)
    return f"The letter to {address} is in the demo shop's outbox."
