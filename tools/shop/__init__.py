"""The demo's simulated shop, in its own SQLite file. It contacts no payment provider or mail server."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal

from tools.context import ToolContext

DATABASE_FILENAME = "demo-shop.sqlite3"
SCHEMA_SQL = """
CREATE TABLE IF NOT EXISTS orders (
    number INTEGER PRIMARY KEY, customer TEXT, email TEXT, item TEXT, quantity INTEGER,
    price_cents INTEGER, complaint TEXT, refunded_cents INTEGER
);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, "order" INTEGER, cents INTEGER, reason TEXT);
CREATE TABLE IF NOT EXISTS outbox (key TEXT PRIMARY KEY, recipient TEXT, subject TEXT, body TEXT);
"""
# Under the demo's rules, refunding one item needs one reviewer, and a whole order exceeds the maximum refund.
ITEMS = [("Desk lamp", 6450), ("Bookshelf", 14900), ("Office chair", 12000), ("Whiteboard", 8990), ("Desk", 32500)]
COMPLAINTS = ["One arrived damaged", "One was missing", "One was the wrong colour"]
MIN_ORDER_CENTS = 1_200_000


def convert_cents_to_amount(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


@dataclass(frozen=True)
class Order:
    number: int
    customer: str
    email: str
    item: str
    quantity: int
    price_cents: int
    complaint: str
    refunded_cents: int = 0

    @property
    def refundable_cents(self) -> int:
        return self.quantity * self.price_cents - self.refunded_cents

    @property
    def status(self) -> str:
        return "paid" if not self.refunded_cents else "partly refunded" if self.refundable_cents else "refunded"

    def to_dict(self) -> dict[str, object]:
        plain_fields = {
            name: getattr(self, name) for name in ("number", "customer", "email", "item", "quantity", "complaint")
        }
        cent_fields = {"price": self.price_cents, "refunded": self.refunded_cents, "refundable": self.refundable_cents}
        return (
            plain_fields
            | {name: convert_cents_to_amount(cents) for name, cents in cent_fields.items()}
            | {"status": self.status}
        )


@contextmanager
def shop_transaction(context: ToolContext, *, writable: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a transaction, which takes the write lock if `writable`.

    The database file is in the data directory, two levels above `context.workspace`.
    """
    database_path = context.workspace.parents[1] / DATABASE_FILENAME
    with closing(sqlite3.connect(database_path, timeout=20, isolation_level=None)) as connection:
        connection.executescript(SCHEMA_SQL)
        connection.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
        yield connection
        connection.execute("COMMIT")


def get_order(connection: sqlite3.Connection, number: int) -> Order:
    """Return the stored order `number`, or generate one, so that every number is valid.

    A generated order is persisted on its first refund.
    """
    if row := connection.execute("SELECT * FROM orders WHERE number = ?", [number]).fetchone():
        return Order(*row)
    (item, price_cents), customer_number = ITEMS[number % len(ITEMS)], number % 97 + 1
    quantity, complaint = MIN_ORDER_CENTS // price_cents + 1 + number % 13, COMPLAINTS[number % len(COMPLAINTS)]
    return Order(
        number,
        f"Customer {customer_number}",
        f"customer{customer_number}@example.com",
        item,
        quantity,
        price_cents,
        complaint,
    )
