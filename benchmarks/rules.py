"""Measure the time that 200 rules, 20 of them on the call's tool, add to a call.

    python -m benchmarks.rules

Rules are evaluated three times for a reviewed call: at its proposal, at its decision and just before it executes.
This times all three with the gate's own functions, on a temporary database, with and without the rules.
Exit status 1 means that the rules add a millisecond or more.
"""

import os
import statistics
import tempfile
import time
import uuid

import django

lazy from approvals.actions.accounts.people import create_person
lazy from approvals.actions.config import rules
lazy from approvals.actions.runs.submission import Task, build_run
lazy from approvals.audit.actor import Actor
lazy from approvals.gate.policy import get_current_policy
lazy from approvals.gate.rule_enforcement import apply_rules_to_proposal, reapply_rules
lazy from approvals.gate.run_transaction import RunTransaction
lazy from approvals.gate.setups import store_setup
lazy from approvals.management.base import migrate_database
lazy from approvals.models import Call, Rule

CALLS_PER_ROUND, ROUND_COUNT = 200, 15
ARGUMENTS = {"order": 1042, "amount": "620.00", "reason": "One arrived damaged"}
# `{index}` makes each condition distinct. The first two match the call.
CONDITIONS = [
    ("review", "input.amount > 500 + {index}"),
    ("allow", 'input.amount <= 1000 + {index} && input.reason.contains("damaged")'),
    ("deny", "input.amount > 9000 + {index}"),
    ("deny", '"contractors{index}" in submitter.groups'),
    ("review", "input.order in [{index}, 100, 200, 300] && agent == 'demo'"),
    ("review", "preview.already_refunded > {index}"),
    ("deny", 'submitter.groups.exists(group, group.startsWith("temp{index}"))'),
    ("allow", "input.amount <= {index}"),
    ("review", "size(input.reason) > 100 + {index}"),
    ("deny", 'input.reason.matches("(?i)fraud|chargeback {index}")'),
]


def main():
    with tempfile.TemporaryDirectory() as data_directory:
        os.environ.update(SAYSO_DATA_DIR=data_directory, DATABASE_URL="", DJANGO_SETTINGS_MODULE="agentsite.settings")
        django.setup()
        baseline_ms, with_rules_ms = measure_rule_overhead()
    print(f"no rules   {baseline_ms:.3f} ms a call\n200 rules  {with_rules_ms:.3f} ms a call")
    print(f"added      {with_rules_ms - baseline_ms:.3f} ms")
    return with_rules_ms - baseline_ms >= 1


def measure_rule_overhead():
    migrate_database()
    actor = Actor.from_command_line()
    person = create_person("submitter1", ["submitter"], ["sales", "support"], actor=actor)
    for rule in Rule.objects.all():
        rules.delete_rule(rule.pk, actor=actor)
    baseline_ms = measure_ms_per_call(person, expected_match_count=0)
    for index in range(200):
        action, condition = CONDITIONS[index % len(CONDITIONS)]
        tool_pattern = "demo_refund" if index < 20 else f"other{index}_*"
        rules.create_rule(
            {"name": f"Rule {index}", "tool": tool_pattern, "action": action, "when": condition.format(index=index)},
            actor=actor,
        )
    return baseline_ms, measure_ms_per_call(person, expected_match_count=4)


def measure_ms_per_call(person, expected_match_count):
    """Return the CPU milliseconds per call, as the median of `ROUND_COUNT` rounds."""
    policy = get_current_policy()
    run = build_run(Task("Refund", "demo"), "Refund", person, policy)
    run.setup_digest, samples_ms = store_setup(policy.find_agent("demo"), policy), []
    for _ in range(ROUND_COUNT):
        started_at = time.process_time()
        for index in range(CALLS_PER_ROUND):
            call = Call(id=uuid.uuid4(), tool="demo_refund", position=0)
            call.input = ARGUMENTS | {"order": 1000 + index}
            call.preview = {"parts": [], "facts": {"already_refunded": 0.0}}
            apply_rules_to_proposal(RunTransaction(run, [], policy), call)
            reapply_rules(RunTransaction(run, [], policy), call)
            reapply_rules(RunTransaction(run, [], policy), call)
        samples_ms.append((time.process_time() - started_at) * 1000 / CALLS_PER_ROUND)
        assert (call.status, len(call.rules)) == ("pending", expected_match_count), call.rules
    return statistics.median(samples_ms)


if __name__ == "__main__":
    raise SystemExit(main())
