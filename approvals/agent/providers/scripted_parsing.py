"""Parses a transcript for the demo script: the task's keywords and amounts, and the outcomes of its calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

Json = dict[str, Any]
MAX_BATCH_SIZE = 100
DEFAULT_BATCH_SIZE = 5
EDIT_NOTE_PREFIX = "A reviewer changed this call's arguments to: "

# Matches 120, 49.99, 12,50, 9,500, 9.500,00 and 9 500
NUMBER_PATTERN = (
    r"(?<![\d.,-])(?P<whole>\d{1,3}(?:[,. \u00a0\u202f']\d{3}){1,3}|\d{1,12})(?:[.,](?P<cents>\d\d?))?(?![.,]?\d)"
)
CURRENCY_PATTERN = r"(?:[$€£₪₺]|(?:dollars?|euros?|pounds?|usd|eur|gbp)\b)"
# A number followed by any other word is a quantity, not an amount, as in "2 chairs".
AMOUNT_LOOKAHEAD = (
    r"(?![%a-z]|\s+(?!(?:on|for|to|from|of|back|and|or|each|in|instead|more|please|because|then)\b)[a-z])"
)
AMOUNT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"{CURRENCY_PATTERN}\s?{NUMBER_PATTERN}",
        rf"{NUMBER_PATTERN}\s?{CURRENCY_PATTERN}",
        NUMBER_PATTERN + AMOUNT_LOOKAHEAD,
    )
]
COUNTEROFFER_PATTERN = re.compile(
    rf"\b(?:only|make it|offer|at most|up to|try)\s+{CURRENCY_PATTERN}?{NUMBER_PATTERN}{AMOUNT_LOOKAHEAD}"
)
ORDER_LIST_PATTERN = re.compile(r"\borders\s+(#?\d{1,9}(?:(?:,? and |, ?)#?\d{1,9}\b)+)")
ORDER_NUMBER_PATTERN = re.compile(r"(?:\border\s*(?:number|no\.?|id)?[\s:#-]*|#)(\d{1,9})\b")
ORDER_COUNT_PATTERN = re.compile(r"\b(\d{1,9})\s+(?:(?!on|for|to)[a-z]+\s+)?(?:orders|refunds|complaints|customers)\b")


@dataclass(frozen=True)
class ParsedTask:
    order_numbers: tuple[int, ...] = ()
    # Used when `order_numbers` is empty.
    order_count: int = 1
    amount: Decimal | None = None
    is_full_refund: bool = False
    is_question_requested: bool = False
    is_report_requested: bool = False
    is_refund_requested: bool = True
    is_recognized: bool = True


@dataclass(frozen=True)
class CallOutcome:
    tool: str
    # Includes any edit by a reviewer.
    arguments: Json
    is_success: bool
    text: str
    is_edited: bool


@dataclass
class ScriptState:
    """The latest parsed task and the outcomes of its calls."""

    task: ParsedTask
    outcomes: list[CallOutcome] = field(default_factory=list)
    # True if the latest follow-up contains no known keyword.
    has_unrecognized_follow_up: bool = False

    def list_outcomes(self, *tool_names: str) -> list[CallOutcome]:
        return [outcome for outcome in self.outcomes if outcome.tool in tool_names]


def parse_transcript(messages: Sequence[str]) -> ScriptState:
    state, tool_uses_by_id = None, {}
    for message in map(json.loads, messages):
        content_blocks = message["content"]
        if message["role"] == "assistant":
            tool_uses_by_id = {block["id"]: block for block in content_blocks if block["type"] == "tool_use"}
        elif state and content_blocks[0]["type"] == "tool_result":
            state.outcomes += [_parse_outcome(tool_uses_by_id[block["tool_use_id"]], block) for block in content_blocks]
        else:
            user_text = next(block["text"] for block in content_blocks if block["type"] == "text")
            state = _apply_follow_up(state, user_text) if state else ScriptState(parse_task(user_text))
    assert state
    return state


def parse_task(text: str) -> ParsedTask:
    text = text[:2000].lower()
    order_references = " ".join(ORDER_LIST_PATTERN.findall(text) + ORDER_NUMBER_PATTERN.findall(text))
    order_numbers = tuple(dict.fromkeys(map(int, re.findall(r"\d+", order_references))))[:MAX_BATCH_SIZE]
    text = ORDER_NUMBER_PATTERN.sub(";", ORDER_LIST_PATTERN.sub(";", text))
    count_match, amount = ORDER_COUNT_PATTERN.search(text), parse_amount(ORDER_COUNT_PATTERN.sub(";", text))
    has_question, has_report = _has_keyword(text, "ask|question"), _has_keyword(text, "report|file|csv")
    has_multiple_orders = _has_keyword(text, "batch|several|orders|complaints|refunds")
    has_refund = bool(
        amount is not None
        or has_question
        or _has_keyword(text, "refund|batch")
        or (not has_report and (order_numbers or has_multiple_orders))
    )
    default_count = DEFAULT_BATCH_SIZE if has_multiple_orders or (has_report and not has_refund) else 1
    order_count = int(count_match[1]) if count_match else default_count
    is_full_refund = _has_keyword(text, "in full|full refund|fully|whole|everything")
    return ParsedTask(
        order_numbers,
        min(max(order_count, 1), MAX_BATCH_SIZE),
        amount,
        is_full_refund,
        has_question,
        has_report,
        has_refund or not has_report,
        has_refund or has_report,
    )


def parse_amount(text: str) -> Decimal | None:
    return _convert_match_to_amount(
        next(filter(None, (pattern.search(text[:2000].lower()) for pattern in AMOUNT_PATTERNS)), None)
    )


def parse_counteroffer(text: str) -> Decimal | None:
    """Return the amount in a counteroffer such as "only 80". Other numbers in `text` may be ticket numbers."""
    return _convert_match_to_amount(COUNTEROFFER_PATTERN.search(text.lower()))


def _convert_match_to_amount(match: re.Match[str] | None) -> Decimal | None:
    return Decimal(re.sub(r"\D", "", match["whole"]) + "." + (match["cents"] or "").ljust(2, "0")) if match else None


def _has_keyword(text: str, keyword_pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{keyword_pattern})\b", text))


def _apply_follow_up(state: ScriptState, text: str) -> ScriptState:
    task = parse_task(text)
    if not task.is_recognized:
        should_continue = _has_keyword(text[:2000].lower(), "again|retry|continue|go on|carry on")
        # Successful outcomes are retained so that their calls are not repeated.
        return ScriptState(
            state.task,
            [outcome for outcome in state.outcomes if outcome.is_success],
            has_unrecognized_follow_up=not should_continue,
        )
    previous_order_numbers = {outcome.arguments["order"] for outcome in state.list_outcomes("demo_refund")} or set(
        state.task.order_numbers
    )
    if not task.order_numbers and task.order_count == 1 and len(previous_order_numbers) == 1:
        task = replace(task, order_numbers=tuple(previous_order_numbers))
    return ScriptState(task)


def _parse_outcome(tool_use: Json, tool_result: Json) -> CallOutcome:
    content = tool_result["content"]
    result_texts = [content] if isinstance(content, str) else [block.get("text", "") for block in content]
    edited_arguments = (
        json.loads(result_texts.pop(0).removeprefix(EDIT_NOTE_PREFIX))
        if len(result_texts) > 1 and result_texts[0].startswith(EDIT_NOTE_PREFIX)
        else None
    )
    return CallOutcome(
        tool_use["name"],
        edited_arguments or tool_use["input"],
        not tool_result.get("is_error"),
        "\n".join(result_texts),
        bool(edited_arguments),
    )
