"""Tests that execute the examples in docs/writing-tools.md."""

import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.tools.call_helpers import approve_call, build_preview, call_tool, list_preview_parts
from tools import PreviewChanged, ToolError
from tools.sdk import convert_sdk_tool

DOCUMENTATION_PATH = Path(__file__).parents[2] / "docs/writing-tools.md"


def load_example(module, name):
    [source_code] = re.findall(rf"```python\n# {module}\.py\n(.*?)```", DOCUMENTATION_PATH.read_text(), re.DOTALL)
    exec(source_code, namespace := {"__name__": module})
    return namespace[name]


@pytest.fixture
def shop_connection(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", str(tmp_path / "shop.db"))
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE orders (number, paid, refunded); INSERT INTO orders VALUES (17, 500, 0);"
            "CREATE TABLE refunds (key PRIMARY KEY, number, cents);"
        )
        yield connection


def test_refund_example_is_idempotent_and_detects_changed_preview(tool_context, shop_connection):
    refund_tool = load_example("refunds", "refund")
    [changes_part] = list_preview_parts(build_preview(refund_tool, tool_context, number=17, cents=200), "changes")
    assert changes_part["rows"] == [{"before": [17, 500, 0], "after": [17, 500, 200]}]
    execute_first_call = approve_call(refund_tool, tool_context, number=17, cents=200)
    execute_second_call = approve_call(
        refund_tool, replace(tool_context, idempotency_key="key-2"), number=17, cents=100
    )
    assert execute_first_call() == execute_first_call() == "Refunded 200 cents of order 17."
    with pytest.raises(PreviewChanged):
        execute_second_call()
    with pytest.raises(ToolError, match="Only 300 cents"):
        build_preview(refund_tool, tool_context, number=17, cents=301)
    assert shop_connection.execute("SELECT refunded FROM orders").fetchall() == [(200,)]


def test_short_examples_return_expected_results(tool_context):
    assert call_tool(load_example("stock", "count_stock"), tool_context, product="lamp") == 3
    assert call_tool(load_example("tickets", "close_ticket"), tool_context, number=4) == "Closed 4 as solved."
    assert call_tool(convert_sdk_tool(load_example("bookings", "book_table")), tool_context) == "Booked for 2."
