"""Example rules that prefill the rule form."""

from typing import Any

from approvals.actions.config.field_updates import FieldValues
from approvals.actions.site.demo_agent import DEMO_RULES

RULE_EXAMPLES: list[FieldValues] = [
    *({"tool": "refund"} | rule for rule in DEMO_RULES),
    {
        "name": "Nobody approves their own mail",
        "tool": "send_email",
        "action": "review",
        "exclude_submitter": True,
    },
    {
        "name": "Mail inside the company runs",
        "tool": "send_email",
        "when": 'preview.domains.all(domain, domain == "example.com")',
        "action": "allow",
    },
    {
        "name": "Changing over 100 rows needs two people",
        "tool": "sql_execute",
        "when": "preview.rows > 100",
        "action": "review",
        "approvals": 2,
    },
    {
        "name": "Reading payroll needs someone from HR",
        "tool": "sql_query",
        "when": 'input.database == "payroll"',
        "action": "review",
        "group": "hr",
        "expires_after": 4 * 3600,
    },
    {
        "name": "Small edits to files run",
        "tool": "edit_file",
        "when": "preview.added + preview.removed <= 10",
        "action": "allow",
    },
    {
        "name": "Contractors send no HTTP requests",
        "tool": "http_request",
        "when": '"contractors" in submitter.groups',
        "action": "deny",
        "message": "Ask a member of staff to give this task.",
    },
]


def get_rule_example(example_number: str) -> dict[str, Any]:
    return next((dict(rule) for index, rule in enumerate(RULE_EXAMPLES, 1) if str(index) == example_number), {})
