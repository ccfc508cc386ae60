"""Tests of tool result conversion, tool threads and secret redaction."""

import sys
import threading
from datetime import date
from decimal import Decimal

import pytest

from tools import Blocks, secrets, threads
from tools.results import build_result_content, extract_text

EMPTY_RESULT_TEXT = "The tool finished and returned nothing."
CYCLIC_LIST = []
CYCLIC_LIST.append(CYCLIC_LIST)


@pytest.mark.parametrize(
    ("value", "expected_content"),
    [
        (None, EMPTY_RESULT_TEXT),
        (" \n", EMPTY_RESULT_TEXT),
        (Blocks([{"type": "text", "text": " "}]), EMPTY_RESULT_TEXT),
        (0, "0"),
        ([], "[]"),
        ("a\0b\ud800", "a\ufffdb\ufffd"),
        ({"שם": Decimal("1.10"), "day": date(2026, 3, 4)}, '{"שם": "1.10", "day": "2026-03-04"}'),
        ({date(2026, 3, 4): 1}, "{datetime.date(2026, 3, 4): 1}"),
        (b"\xff", "b'\\xff'"),
        (CYCLIC_LIST, "[[...]]"),
    ],
    ids=range(10),
)
def test_edge_case_results_are_converted_to_valid_content(value, expected_content):
    assert build_result_content(value) == expected_content


def test_oversized_result_is_truncated_with_notice():
    assert (
        build_result_content("x" * 40_000_000)
        == "x" * 100_000 + "\n[Cut: this is the first 100,000 of 40,000,000 characters.]"
    )
    image = {"type": "image", "source": {"data": "x" * 3_000_000}}
    assert extract_text(build_result_content(Blocks([image, image]))).startswith("[image]\n[Cut: this image")


def test_hung_and_exiting_tools_do_not_block_other_tools():
    unblock_event = threading.Event()
    hung_futures = [threads.run_in_thread(unblock_event.wait) for _ in range(50)]
    assert isinstance(threads.run_in_thread(sys.exit, 1).exception(10), SystemExit)
    assert threads.run_in_thread(pow, 2, 3).result(10) == 8
    unblock_event.set()
    assert all(future.result(10) for future in hung_futures)


def test_exception_description_redacts_credentials(monkeypatch):
    monkeypatch.setenv("SAYSO_SECRET_CRM", "long-enough-secret")
    monkeypatch.setenv("SAYSO_SQL_SHOP", "postgres://shop:pass%40word1@example.com/shop")
    monkeypatch.setattr(secrets, "_list_secrets", secrets._list_secrets.__wrapped__)
    error = OSError("long-enough-secret, pass@word1, smtp://a:b@example.com")
    assert secrets.describe_exception(error) == "OSError: [hidden], [hidden], smtp://a:[hidden]@example.com"
