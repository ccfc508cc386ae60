"""Tests that the cost of a condition is linear in its input up to a limit, and that the limit closes the gate."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from approvals.actions.config import backtest
from approvals.models import Rule
from approvals.rules.evaluation import evaluate_rules
from approvals.rules.expressions import ConditionEvaluator
from approvals.rules.schemas import SchemaNode
from tests.gate.test_rule_enforcement import build_refund_turn

pytestmark = pytest.mark.once
LIMIT_MESSAGE = "The condition needs more than 1,000,000 steps for this call, which is the limit."
LINEAR_CONDITIONS = [
    "size(input.ids.filter(id, id >= 0)) > 0",
    "input.ids.map(id, id * 2).exists_one(id, id == 2)",
    "input.ids.all(id, id in input.ids)",
    "input.ids.all(id, [1, 2].exists(other, other != id))",
]
SUPERLINEAR_CONDITIONS = [
    "input.ids.all(a, input.ids.all(b, a + b >= 0))",
    "input.ids.all(a, input.ids.all(b, a + b >= 0)) || true",
    "input.ids.map(a, input.ids.map(b, b)) == []",
    "input.ids.map(id, input.ids + input.ids) == []",
    "input.ids.map(id, input.text + input.text) == []",
    "input.ids.exists(id, [id] in input.ids)",
    "input.ids.exists(id, input.ids != input.ids)",
    "input.ids.exists(id, input.text.contains('x'))",
    "input.ids.exists(id, input.text.matches('x'))",
    "input.ids.exists(id, 'x'.matches('y' + string(id)))",
    "[input.text]" + ".map(x, x + x)" * 40 + " == []",
    "[1]" + ".map(x, [x, x])" * 40 + ".all(x, x == x)",
]
CAPPED_EVALUATION_SCRIPT = """
import json, resource, sys
import psutil
from approvals.rules.expressions import ConditionEvaluator

evaluator = ConditionEvaluator({"input": {"ids": list(range(50_000)), "text": "\\U0001f600" * 100_000}})
memory_limit = psutil.Process().memory_info().vms + 150 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
print(json.dumps({condition: evaluator(condition) for condition in sys.argv[1:]}))
"""


def count_steps(condition, item_count):
    evaluator = ConditionEvaluator({"input": {"ids": list(range(item_count))}})
    assert evaluator(condition) == (True, "")
    return evaluator.step_count


@pytest.mark.parametrize("condition", LINEAR_CONDITIONS)
def test_steps_are_linear_in_list_length(condition):
    assert 1000 < count_steps(condition, 1000) <= 10 * count_steps(condition, 100)


def test_long_lists_are_evaluated_and_superlinear_conditions_are_refused_under_a_memory_cap():
    process = subprocess.run(
        [sys.executable, "-c", CAPPED_EVALUATION_SCRIPT, *LINEAR_CONDITIONS, *SUPERLINEAR_CONDITIONS],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
    )
    assert json.loads(process.stdout) == {
        condition: [True, "" if condition in LINEAR_CONDITIONS else LIMIT_MESSAGE]
        for condition in LINEAR_CONDITIONS + SUPERLINEAR_CONDITIONS
    }


@pytest.mark.parametrize(("action", "expected_action"), [("allow", "review"), ("review", "review"), ("deny", "deny")])
def test_step_limit_closes_the_gate(action, expected_action):
    rules = [Rule(id=1, action="allow"), Rule(id=2, action=action, when="input.ids.filter(id, id < 0) != []")]
    evaluation = evaluate_rules(rules, {"input": {"ids": [1] * 300_000}}, is_gated=True)
    assert (evaluation.action, evaluation.matches[-1]["error"]) == (expected_action, LIMIT_MESSAGE)


def test_step_limit_in_the_check_of_negative_numbers_closes_the_gate():
    rules = [Rule(id=1, action="allow"), Rule(id=2, action="allow", when="input.ids[0] < 0")]
    evaluation = evaluate_rules(rules, {"input": {"ids": [-1] * 300_000}}, is_gated=True)
    assert (evaluation.action, evaluation.matches[-1]["error"]) == ("review", LIMIT_MESSAGE)


def test_long_digit_string_that_is_no_number_stays_text():
    # A backtracking pattern would take hours for this.
    text = "1" * 1_000_000 + "x"
    assert SchemaNode({"type": "number"}).coerce_numbers(text) == text


def test_backtest_examines_the_newest_calls_within_its_step_limit(app, admin_api, monkeypatch):
    for amount in (1, 1, 2):
        app.submit_run(build_refund_turn(amount))
    monkeypatch.setattr(backtest, "MAX_EVALUATION_STEPS", 1)
    rule_fields = {"name": "Two", "tool": "refund", "action": "deny", "when": "[2].all(x, x == input.amount)"}
    backtest_result = admin_api("post", "rules/trial", rule_fields)
    assert (backtest_result["examined"], backtest_result["matched"]) == (1, 1)
