"""The demo agent and its rules, which are installed in a new database."""

from decimal import Decimal
from typing import Any

from approvals.audit.actor import SYSTEM_ACTOR
from approvals.audit.events import record_site_event
from approvals.audit.serialization import serialize_row
from approvals.models import Agent, Rule
from approvals.models.agent import DEMO_AGENT, DEMO_TOOLS, SCRIPTED_MODEL

DEMO_DESCRIPTION = (
    "Scripted: needs no API key. Refunds orders in a pretend shop. Try “Refund 120 on order 1042” (one reviewer), "
    "“Refund 30” (a rule allows it), “Refund 600” (two from finance), “Refund 9,500” (denied), "
    "“Refund 5 orders as a batch”, “Ask me how much” or “Write a report”."
)
DEMO_INSTRUCTIONS = (
    "You work in a shop's customer service. Look an order up, refund what is fair, then tell the customer."
)
DEMO_RULES: list[dict[str, Any]] = [
    {
        "name": "Refunds up to 50 run",
        "when": "input.amount <= 50",
        "action": "allow",
        "daily_sum_of": "amount",
        "daily_limit": Decimal(2000),
    },
    {
        "name": "Refunds above 500 need two people from finance",
        "when": "input.amount > 500",
        "action": "review",
        "group": "finance",
        "approvals": 2,
    },
    {
        "name": "Refunds above 9,000 never run",
        "when": "input.amount > 9000",
        "action": "deny",
        "message": "Refunds above 9,000 are never made by an agent.",
    },
]


def install_demo_agent() -> None:
    """Create the demo agent and its rules. Requires a `policy_transaction`."""
    agent = Agent.objects.create(
        name=DEMO_AGENT,
        description=DEMO_DESCRIPTION,
        instructions=DEMO_INSTRUCTIONS,
        model=SCRIPTED_MODEL,
        tools=[*DEMO_TOOLS, "ask_person", "write_file"],
    )
    record_site_event("agent.created", actor=SYSTEM_ACTOR, name=agent.name, after=serialize_row(agent))
    for rule_fields in DEMO_RULES:
        rule = Rule.objects.create(tool="demo_refund", agent=agent, applied=True, **rule_fields)
        record_site_event(
            "rule.created",
            actor=SYSTEM_ACTOR,
            name=rule.name,
            after=serialize_row(rule),
            rule=rule.pk,
            version=rule.version,
        )
