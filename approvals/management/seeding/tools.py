"""Sample tools without side effects. Add this module to SAYSO_TOOLS to execute the seeded pending calls."""

from decimal import Decimal

from tools import previews, tool
from tools.previews import Preview

PRODUCTS = ("desk lamp", "wool blanket", "coffee grinder", "rain jacket", "bookshelf", "garden hose", "headphones")
ORDER_STATES = ("delivered", "shipped", "packed", "returned", "delayed at customs")


def compute_customer_number(order_number: int) -> int:
    return order_number * 7919 % 40_000


@tool(read_only=True)
def sample_order(order: str) -> dict[str, object]:
    """Look up an order by its number, such as ORD-100001."""
    order_number = int(order.removeprefix("ORD-"))
    return {
        "order": order,
        "customer": f"Customer {compute_customer_number(order_number)}",
        "item": PRODUCTS[order_number % len(PRODUCTS)],
        "total": f"{order_number * 37 % 900 + 9}.{order_number % 100:02}",
        "state": ORDER_STATES[order_number % len(ORDER_STATES)],
    }


@tool(read_only=True)
def sample_customer(number: int) -> dict[str, object]:
    """Look up a customer."""
    return {"email": f"customer{number}@example.com", "orders": number % 23 + 1, "since": 2010 + number % 15}


@tool(read_only=True)
def sample_policy(product: str) -> str:
    """Read the terms on which a product is taken back."""
    return f"A {product} may be returned within {len(product) * 3} days. Faulty goods are refunded in full."


def _preview_refund(order: str, amount: Decimal, reason: str) -> Preview:
    return previews.fields({"Order": order, "Amount": f"${amount}", "Reason": reason}, "Refund")


@tool(preview=_preview_refund)
def sample_refund(order: str, amount: Decimal, reason: str) -> str:
    """Refund part or all of an order."""
    return f"Refunded ${amount} of {order}."


def _preview_message(to: str, subject: str, body: str) -> Preview:
    return previews.email(sender="shop@example.com", to=[to], subject=subject, body=body)


@tool(preview=_preview_message)
def sample_message(to: str, subject: str, body: str) -> str:
    """Write to a customer."""
    return f"Sent to {to}."


@tool
def sample_redirect(order: str, address: str) -> str:
    """Send an order to another address."""
    return f"{order} now goes to {address}."


@tool
def sample_credit(customer: int, amount: int) -> str:
    """Give a customer store credit, in dollars."""
    return f"Customer {customer} was credited ${amount}."
