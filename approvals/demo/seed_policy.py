"""Creates the people, agents and rules of the sample data."""

from typing import Any

from django.db import transaction

from approvals.actions.accounts.people import create_person
from approvals.actions.config.agents import create_agent
from approvals.actions.config.rules import create_rule
from approvals.audit.actor import Actor
from approvals.gate.errors import ConflictError
from approvals.models import Agent, Person, Rule, Run

SECONDS_PER_DAY = 24 * 3600
SUBMITTER_NAMES = [f"submitter{index}" for index in range(1, 41)]
REVIEWER_NAMES = [f"reviewer{index}" for index in range(1, 13)]
PEOPLE: dict[str, tuple[list[str], list[str]]] = (
    {name: (["submitter"], []) for name in SUBMITTER_NAMES}
    | {name: (["reviewer"], ["finance"] if index < 4 else []) for index, name in enumerate(REVIEWER_NAMES)}
    | {"auditor1": (["auditor"], []), "admin1": (["admin"], [])}
)
# Each agent's model, and its weight among the runs. The last model has no known price.
AGENTS = {
    "sample-support": ("claude-sonnet-5-6", 500),
    "sample-billing": ("claude-opus-5-6", 250),
    "sample-shipping": ("claude-haiku-5-5", 200),
    "sample-reports": ("claude-opus-5-6", 49),
    "sample-trial": ("example-model", 1),
}
RULES: list[dict[str, Any]] = [
    {"name": "Small refunds", "tool": "sample_refund", "when": "input.amount <= 25", "action": "allow"},
    {
        "name": "Refunds",
        "tool": "sample_refund",
        "when": "input.amount > 25",
        "action": "review",
        "expires_after": 180 * SECONDS_PER_DAY,
    },
    {
        "name": "Large refunds",
        "tool": "sample_refund",
        "when": "input.amount > 500",
        "action": "review",
        "group": "finance",
        "approvals": 2,
    },
    {"name": "Messages", "tool": "sample_message", "action": "review", "expires_after": 180 * SECONDS_PER_DAY},
    {"name": "Redirections", "tool": "sample_redirect", "action": "review", "expires_after": 180 * SECONDS_PER_DAY},
    {"name": "Small credits", "tool": "sample_credit", "when": "input.amount <= 20", "action": "allow"},
    {"name": "No large credits", "tool": "sample_credit", "when": "input.amount > 80", "action": "deny"},
]


def create_seed_policy(*, actor: Actor) -> None:
    if Run.objects.exists():
        raise ConflictError("Cannot seed a database that contains runs. Set DATABASE_URL to an empty database.")
    conflicting_rows = [*Person.objects.filter(username__in=PEOPLE), *Agent.objects.filter(name__in=AGENTS)]
    if conflicting_rows:
        raise ConflictError(
            f"Cannot seed: a person or agent named {conflicting_rows[0]} already exists. Use an empty database."
        )
    with transaction.atomic():
        for name, (roles, groups) in PEOPLE.items():
            create_person(name, roles, groups, actor=actor)
        for name, (model, _) in AGENTS.items():
            create_agent({"name": name, "model": model, "tools": ["sample_*"]}, actor=actor)
        for rule_fields in RULES:
            create_rule(rule_fields, actor=actor)
        # The runs are simulated under these rules, so no worker needs to reapply them.
        Rule.objects.filter(tool__startswith="sample_").update(applied=True)
