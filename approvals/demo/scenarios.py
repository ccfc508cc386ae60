"""Generates the prompt, tool uses and answer of one sample run."""

from dataclasses import dataclass
from itertools import batched
from random import Random
from typing import Any

from approvals.management.seeding import tools
from tools import Tool

ToolUse = tuple[Tool, dict[str, Any]]
FIRST_ORDER_NUMBER = 100_000
COMPLAINTS = (
    *("it arrived damaged", "it never arrived", "it was charged twice", "the colour is wrong", "a part is missing"),
    *("it came three weeks late", "it stopped working after a day", "the size does not fit", "they have moved house"),
    *("המוצר הגיע שבור", "ürün İstanbul'da kırık teslim edildi", "商品が破損していました", "包裹一直没有送到"),
    *("die Größe passt nicht", "وصل المنتج مكسورا", "상품이 파손되었습니다", "посылка не пришла"),
)
PROMPT_TEMPLATES = (
    "Customer {customer} writes about order {order}: {complaint}. Check it and put it right.",
    "Look into {order}, a {product}. The complaint is: {complaint}",
    "Ticket from customer{customer}@example.com on {order}: {complaint}. Please settle it today.",
    "Second reminder about the {product} in {order} ({complaint}). Follow our returns policy.",
)
APPROVAL_COMMENTS = (
    "",
    "",
    "",
    "",
    "Checked against the invoice.",
    "Fine, a loyal customer.",
    "Photo seen.",
    "אושר בטלפון",
)
REJECTION_COMMENTS = (
    "Already refunded last week.",
    "Ask for a photo first.",
    "Outside the return period.",
    "Tutar yanlış.",
    "",
)
STREETS = ("Mill Lane", "Station Road", "Harbour Street", "Park Avenue", "Orchard Way")


@dataclass
class RunScenario:
    random: Random
    order_number: int

    def __post_init__(self) -> None:
        self.order, self.customer = f"ORD-{self.order_number}", tools.compute_customer_number(self.order_number)
        self.product = tools.PRODUCTS[self.order_number % len(tools.PRODUCTS)]
        self.complaint = self.random.choice(COMPLAINTS)

    def build_prompt(self) -> str:
        return self.random.choice(PROMPT_TEMPLATES).format_map(vars(self))

    def build_turns(self, call_count: int, *, is_review_required: bool) -> list[list[ToolUse]]:
        """Return `call_count` tool uses, grouped into turns of read-only calls and then one turn per gated call.

        If `is_review_required` is True, no rule auto-approves or denies the last call.
        """
        gated_call_count = (call_count + 1) // 3
        read_only_tool_uses = [self._build_read_only_tool_use(index) for index in range(call_count - gated_call_count)]
        gated_turns = [
            [self._build_gated_tool_use(is_review_required and index == gated_call_count - 1)]
            for index in range(gated_call_count)
        ]
        return [*map(list, batched(read_only_tool_uses, 3)), *gated_turns]

    def build_answer(self) -> str:
        return f"I looked into **{self.order}** for Customer {self.customer}. The calls above show what was done."

    def _build_read_only_tool_use(self, index: int) -> ToolUse:
        if index == 1:
            return tools.sample_customer, {"number": self.customer}
        if index == 2:
            return tools.sample_policy, {"product": self.product}
        previous_order_number = self.random.randint(FIRST_ORDER_NUMBER, self.order_number)
        return tools.sample_order, {"order": f"ORD-{previous_order_number}" if index else self.order}

    def _build_gated_tool_use(self, is_review_required: bool) -> ToolUse:
        random, random_value = self.random, self.random.random()
        if random_value < 0.45:
            amount = f"{random.lognormvariate(3.6, 1.3) + 1 + 25 * is_review_required:.2f}"
            return tools.sample_refund, {"order": self.order, "amount": amount, "reason": self.complaint}
        if random_value < 0.75:
            email_body = (
                f"Dear Customer {self.customer},\n\nYou told us: {self.complaint}. We are sorry, and are on it."
            )
            recipient = f"customer{self.customer}@example.com"
            return tools.sample_message, {"to": recipient, "subject": f"Your order {self.order}", "body": email_body}
        if random_value < 0.85 or is_review_required:
            address = f"{random.randint(1, 200)} {random.choice(STREETS)}"
            return tools.sample_redirect, {"order": self.order, "address": address}
        return tools.sample_credit, {"customer": self.customer, "amount": random.choice((5, 10, 15, 20, 20, 50, 100))}
