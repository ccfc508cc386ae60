"""The demo agent's model provider: a deterministic script that uses the real gate and tools."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from approvals.agent.providers.scripted_parsing import (
    CallOutcome,
    Json,
    ScriptState,
    parse_amount,
    parse_counteroffer,
    parse_transcript,
)
from approvals.agent.providers.stream import ModelResponse

RESPONSE_PREFIX = "(Scripted demo.)"
SUGGESTED_TASKS_TEXT = (
    "Things to try: “Refund 120 on order 1042”, “Refund 30”, “Refund 9,500”, “Refund 5 orders as a batch”, "
    "“Ask me how much” or “Write a report”. Try rejecting a refund with the comment “only 80”, or editing one."
)
LOOKUP_TOOLS = ("demo_find_order", "demo_list_complaints")
REPORT_FILE_NAME = "report.csv"


@dataclass
class ScriptStep:
    text: str
    calls: list[tuple[str, Json]] = field(default_factory=list)


def build_scripted_response(messages: Sequence[str]) -> ModelResponse:
    """Return the script's next response, which is a deterministic function of `messages`."""
    step = _build_next_step(parse_transcript(messages))
    tool_uses = [
        {"type": "tool_use", "id": f"toolu_demo_{len(messages)}_{position}", "name": name, "input": arguments}
        for position, (name, arguments) in enumerate(step.calls)
    ]
    return ModelResponse(
        [{"type": "text", "text": f"{RESPONSE_PREFIX} {step.text}"}, *tool_uses],
        "tool_use" if tool_uses else "end_turn",
    )


def _build_next_step(state: ScriptState) -> ScriptStep:
    if state.has_unrecognized_follow_up:
        return ScriptStep(
            f"I know only a few words, and found none of them there, so I did nothing.\n\n{SUGGESTED_TASKS_TEXT}"
        )
    if not (lookup_outcomes := state.list_outcomes(*LOOKUP_TOOLS)):
        return _build_lookup_step(state)
    lookup_results = [json.loads(outcome.text) for outcome in lookup_outcomes if outcome.is_success]
    orders = [order for result in lookup_results for order in (result if isinstance(result, list) else [result])]
    if not orders:
        return _build_summary_step(state)
    return (
        _build_refund_step(state, orders)
        or _build_email_step(state)
        or _build_report_step(state, orders)
        or _build_summary_step(state)
    )


def _build_lookup_step(state: ScriptState) -> ScriptStep:
    task = state.task
    if task.order_numbers:
        step_text = (
            f"I'll look up order {', '.join(map(str, task.order_numbers))} first, to see what was bought and paid."
        )
        return ScriptStep(
            step_text, [("demo_find_order", {"number": order_number}) for order_number in task.order_numbers]
        )
    introduction = (
        "No order is named" if task.is_recognized else "I can't read free text, so I'll show my usual job, a refund"
    )
    orders_label = "an order" if task.order_count == 1 else f"{task.order_count} orders"
    return ScriptStep(
        f"{introduction}. I'll look up {orders_label} with a complaint.",
        [("demo_list_complaints", {"limit": task.order_count})],
    )


def _build_refund_step(state: ScriptState, orders: list[Json]) -> ScriptStep | None:
    task = state.task
    refund_outcomes, question_outcomes = state.list_outcomes("demo_refund"), state.list_outcomes("ask_person")
    if not task.is_refund_requested or not (orders := [order for order in orders if Decimal(order["refundable"])]):
        return None
    if refund_outcomes:
        return _build_counteroffer_step(refund_outcomes[-1]) if len(orders) == 1 else None
    amount, max_amount = task.amount, min(Decimal(order["refundable"]) for order in orders)
    if question_outcomes:
        if not (question_outcomes[-1].is_success and (amount := parse_amount(question_outcomes[-1].text))):
            return None
    elif task.is_question_requested or (amount is not None and not 0 < amount <= max_amount):
        return _build_question_step(orders, max_amount, amount)
    tool_uses = []
    for order in orders:
        refundable_amount = Decimal(order["refundable"])
        refund_amount = amount or (
            refundable_amount if task.is_full_refund else min(refundable_amount, Decimal(order["price"]))
        )
        tool_uses.append(
            ("demo_refund", {"order": order["number"], "amount": str(refund_amount), "reason": order["complaint"]})
        )
    if len(orders) > 1:
        amount_label = (
            f"{amount:,}" if amount else "all that was paid" if task.is_full_refund else "the price of one item"
        )
        return ScriptStep(
            f"All {len(orders)} orders have a complaint, so I'll refund {amount_label} on each, as one batch.",
            tool_uses,
        )
    [order], refund_amount = orders, Decimal(tool_uses[0][1]["amount"])
    purchase_summary = f"{order['customer']} bought {order['quantity']} × {order['item']} in order {order['number']}"
    step_text = f"{purchase_summary} and reports: “{order['complaint']}”. I'll refund {refund_amount:,}."
    if 500 < refund_amount <= 9000:
        step_text += (
            " The demo's rules want two reviewers from the group finance for that. On your own, cancel the run."
        )
    return ScriptStep(step_text, tool_uses)


def _build_question_step(orders: list[Json], max_amount: Decimal, requested_amount: Decimal | None) -> ScriptStep:
    order_label = f"order {orders[0]['number']}" if len(orders) == 1 else "each order"
    is_amount_valid = requested_amount is None or 0 < requested_amount <= max_amount
    step_text = (
        "You asked me to check the amount with you."
        if is_amount_valid
        else f"{requested_amount:,} cannot be refunded on {order_label}."
    )
    suggested_amounts = sorted({min(max_amount, amount) for amount in (Decimal("25.00"), Decimal(orders[0]["price"]))})
    choices = [*(f"Refund {amount:,}" for amount in suggested_amounts), "Refund nothing"]
    question = f"How much should I refund on {order_label}? Up to {max_amount:,} is possible."
    return ScriptStep(step_text, [("ask_person", {"question": question, "choices": choices})])


def _build_counteroffer_step(last_refund: CallOutcome) -> ScriptStep | None:
    counteroffer = parse_counteroffer(last_refund.text) if last_refund.text.startswith("A reviewer rejected") else None
    if not (counteroffer and counteroffer < Decimal(last_refund.arguments["amount"])):
        return None
    step_text = f"The reviewer rejected that and named {counteroffer:,}, so I'll ask for that amount instead."
    return ScriptStep(step_text, [("demo_refund", last_refund.arguments | {"amount": str(counteroffer)})])


def _build_email_step(state: ScriptState) -> ScriptStep | None:
    paid_refunds = [outcome for outcome in state.list_outcomes("demo_refund") if outcome.is_success]
    if len(paid_refunds) != 1 or _is_batch_task(state) or state.list_outcomes("demo_email_customer"):
        return None
    order_number, amount = paid_refunds[0].arguments["order"], Decimal(paid_refunds[0].arguments["amount"])
    email_body = (
        f"Hello,\n\nWe are sorry that order {order_number} was not right. We have refunded {amount:,}, "
        "which should reach you within five days.\n\nKind regards,\nThe demo shop"
    )
    introduction = (
        f"The reviewer edited the refund, and {amount:,} was paid"
        if paid_refunds[0].is_edited
        else "The refund was paid"
    )
    email_arguments = {"order": order_number, "subject": f"Your refund for order {order_number}", "body": email_body}
    return ScriptStep(f"{introduction}, so I'll tell the customer.", [("demo_email_customer", email_arguments)])


def _build_report_step(state: ScriptState, orders: list[Json]) -> ScriptStep | None:
    paid_refunds = [outcome.arguments for outcome in state.list_outcomes("demo_refund") if outcome.is_success]
    report_rows, rows_label = (
        (paid_refunds, "the refunds that were paid") if state.task.is_refund_requested else (orders, "these orders")
    )
    if (
        not report_rows
        or not (state.task.is_report_requested or _is_batch_task(state))
        or state.list_outcomes("write_file")
    ):
        return None
    csv_writer = csv.DictWriter(csv_buffer := io.StringIO(), list(report_rows[0]), lineterminator="\n")
    csv_writer.writeheader()
    csv_writer.writerows(report_rows)
    step_text = f"I'll list {rows_label} in a file that you can download."
    return ScriptStep(step_text, [("write_file", {"path": REPORT_FILE_NAME, "content": csv_buffer.getvalue()})])


def _is_batch_task(state: ScriptState) -> bool:
    return (len(state.task.order_numbers) or state.task.order_count) > 1


def _build_summary_step(state: ScriptState) -> ScriptStep:
    summary_lines = [
        _format_outcome(outcome)
        for outcome in state.outcomes
        if not (outcome.is_success and outcome.tool in LOOKUP_TOOLS)
    ]
    if state.task.is_refund_requested and not any(outcome.is_success for outcome in state.list_outcomes("demo_refund")):
        summary_lines += [] if summary_lines else ["Nothing is left to refund there."]
        summary_lines.append("No money was refunded, so I did not write to the customer.")
    bullet_list = "\n".join(f"- {line}" for line in summary_lines)
    return ScriptStep(f"Here is what happened.\n\n{bullet_list}\n\n{SUGGESTED_TASKS_TEXT}")


def _format_outcome(outcome: CallOutcome) -> str:
    result_text, arguments = " ".join(outcome.text.split())[:500], outcome.arguments
    call_label = {
        "demo_refund": f"Refund of {arguments.get('amount')} on order {arguments.get('order')}",
        "demo_email_customer": "Letter to the customer",
        "write_file": "Report",
        "ask_person": "Your answer" if outcome.is_success else "Question",
    }.get(outcome.tool, "Looking up")
    if outcome.is_success and outcome.tool == "demo_refund":
        result_text = "paid."
    return f"{call_label}{', as a reviewer edited it' * outcome.is_edited}: {result_text}"
