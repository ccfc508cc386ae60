"""Tests that an allow rule auto-approves no negative argument that it bounds only from above."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from approvals.models import Rule
from approvals.rules.evaluation import evaluate_rules
from tests.gate.test_rule_enforcement import build_refund_turn
from tests.rules.test_evaluation import build_order_variables

ARGUMENTS = {
    "amount": "-5.00",
    "count": -2,
    "code": "-7.50",
    "lines": [{"price": "3"}, {"price": "-4"}],
    "extra": {"payment": {"total": -6}, "is_vip": True, "limit": 50, "floor": -100, "key": "count", "ttl": "-5h"},
}
UNBOUNDED_CONDITIONS = {
    "amount": [
        *("input.amount <= 50", "input.amount < 50", "50 >= input.amount", "50 > input.amount", "input.amount < 0"),
        *("!(input.amount > 50)", "!(50 <= input.amount)", "(input.amount > 50) == false", "input['amount'] <= -1"),
        *("input.amount > 50 ? false : true", "input.amount <= input.extra.limit", "[input.amount].all(x, x <= 50)"),
        *("input.amount * 2.0 <= 100", "input.amount / 2.0 + 1.0 < 9", "-input.amount >= -50"),
        *("50.0 - input.amount >= 0", "input.amount * -1.0 > -50", "input.amount - input.amount * 0.1 <= 50"),
        *("input.amount * 0.0 <= 50", "input.amount * double(input.count) <= 50", "100.0 / input.amount <= 2"),
        *("int(input.amount) <= 50", "int(input.amount / 100.0) <= 50", "double(string(dyn(input.amount))) <= 50"),
        "{'total': input.amount}.total <= 50",
        "(input.extra.is_vip ? input.amount : 0.0) <= 50",
        "input.amount <= 50 || input.amount >= 1000",
        "input.amount == -6 || input.amount <= 50",
        "input.extra.is_vip || input.amount <= 50",
        "input.extra.is_vip ? true : input.amount <= 50",
        "input.extra.is_vip || input.code == 'x' && !(input.amount > 50)",
        "input.amount <= 50 || input.amount >= -10 && input.code == 'x'",
        "input.amount <= 50 || input.amount >= -10 && input.absent",
        "input.amount <= 50 && (input.amount >= -1 || input.extra.is_vip)",
        "input.amount <= 50 && input.amount != 0 && input.count >= -10",
        "input.amount <= 50 && double(int(input.amount)) == input.amount",
        "input.amount <= 50 && input.amount == double(input.count) * 2.5",
        "input.amount <= 50 && [input.amount, 1] != [-5, 2]",
    ],
    "count": [
        *("input.count <= 5", "double(input.count) * 9.5 < 50", "input[input.extra.key] <= 5", "input.count % 9 < 5"),
        "input.count <= 5 && input.count % 2 == 0",
        "input.count <= 5 && input.count * 49 / 49 == input.count",
    ],
    "code": ["double(input.code) <= 50", "input.code <= '50'", "input.code >= '-10' && double(input.code) <= 50"],
    "extra.payment.total": [
        "input.extra.payment.total <= 50",
        "input.extra.payment.all(k, input.extra.payment[k] < 9)",
    ],
    "extra.floor": ["input.amount <= 50 && input.amount >= input.extra.floor"],
    "extra.ttl": ["duration(input.extra.ttl) <= duration('1h')"],
    "lines[1].price": [
        "input.lines[1].price <= 50",
        "input.lines[0].price + input.lines[1].price <= 50",
        "input.lines.all(line, line.price <= 50)",
        "input.lines.exists(line, line.price <= 50)",
        "!input.lines.exists(line, line.price > 50)",
        "size(input.lines.filter(line, line.price > 50)) == 0",
        "input.lines.map(line, line.price * 2.0).all(price, price <= 50)",
        "input.lines.all(line, line.price <= 50) && input.lines.exists(line, line.price >= 0)",
    ],
}
BOUNDED_CONDITIONS = [
    *(
        "",
        "true",
        "input.extra.is_vip",
        "input.extra.limit <= 50",
        "input.lines[0].price <= 50",
        "size(input.code) < 9",
    ),
    *("input.amount >= -10", "input.amount == -5", "input.amount != 0", "-input.amount <= 10"),
    "input.amount >= -10 && input.amount <= 50",
    "input.amount < 0 && !(input.amount < -10)",
    "input.amount <= 50 || input.amount == -5",
    "input.amount <= 50 && input.amount in [-5, 5]",
    "input.count <= 50 && input.count in [-2, 1, 2, 3, 4, 5, 6, 7, 8]",
    "input.count <= 50 && input.count in {-2: true}",
    "double(input.code) <= 50 && input.code == '-7.50'",
    "double(input.code) <= 50 && double(input.code) > -8",
    "input.amount * input.amount <= 2500",
    "(input.amount < 0 ? -input.amount : input.amount) <= 50",
    "input.amount <= 50 && input.amount >= -input.extra.limit",
    "input.extra.floor >= -100 && input.extra.floor <= input.amount && input.amount <= 50",
    "input.extra.is_vip || input.amount > 100",
    "input.extra.is_vip || input.amount >= 0 && input.amount <= 50",
    "input.lines.all(line, line.price > -5 && line.price <= 50)",
    "input.lines.all(line, line.price <= 50) && size(input.lines.filter(line, line.price < -5)) == 0",
]


def evaluate_allow_rules(*conditions, **arguments):
    rules = [
        Rule(id=rule_id, name=f"Rule {rule_id}", action="allow", when=condition)
        for rule_id, condition in enumerate(conditions, 1)
    ]
    return evaluate_rules(rules, build_order_variables(**ARGUMENTS | arguments), is_gated=True)


@pytest.mark.once
@pytest.mark.parametrize("path", UNBOUNDED_CONDITIONS)
def test_negative_argument_with_only_an_upper_bound_goes_to_review(path):
    for condition in UNBOUNDED_CONDITIONS[path]:
        evaluation = evaluate_allow_rules(condition)
        assert (evaluation.action, evaluation.review_reason) == (
            "review",
            f"The rule “Rule 1” sets only an upper limit for {path}, which is negative here.",
        ), condition


@pytest.mark.once
def test_lower_bound_named_value_and_unbounded_argument_work_as_written():
    for condition in BOUNDED_CONDITIONS:
        assert evaluate_allow_rules(condition).action == "allow", condition


@pytest.mark.once
def test_negative_zero_is_allowed_and_underflowing_amount_is_not():
    assert evaluate_allow_rules("input.amount <= 50", amount="-0.00").action == "allow"
    assert evaluate_allow_rules("input.amount <= 50", amount="-1e-999").action == "review"


@pytest.mark.once
def test_other_allow_rule_with_a_lower_bound_decides_alone():
    evaluation = evaluate_allow_rules("input.amount <= 50", "input.amount >= -10 && input.amount < 0")
    assert (evaluation.action, [rule.name for rule in evaluation.deciding_rules]) == ("allow", ["Rule 2"])


@pytest.mark.once
@pytest.mark.parametrize("action", ["deny", "review"])
def test_deny_and_review_rules_match_negative_arguments(action):
    rules = [Rule(id=1, action=action, when="input.amount <= 50")]
    assert evaluate_rules(rules, build_order_variables(amount=-5), is_gated=False).action == action


comparison_strategy = st.builds(
    "{} {} {}".format,
    st.sampled_from(["input.amount", "-input.amount", "input.amount * 2.0", "10.0 - input.amount"]),
    st.sampled_from(["<", "<=", ">", ">=", "=="]),
    st.integers(-50, 50),
)
condition_strategy = st.recursive(
    comparison_strategy,
    lambda operand: (
        st.builds("!({})".format, operand)
        | st.builds("({} {} {})".format, operand, st.sampled_from(["&&", "||", "=="]), operand.map("({})".format))
        | st.builds("({} ? {} : {})".format, operand, operand, operand)
    ),
    max_leaves=6,
)


@pytest.mark.once
@settings(derandomize=True, deadline=None, max_examples=150)
@given(condition_strategy)
def test_no_condition_with_an_upper_bound_allows_an_amount_below_all_its_literals(condition):
    assert evaluate_allow_rules(f"input.amount <= 50 && {condition}", amount=-1_000_000).action == "review"


def test_gate_notes_the_reason_and_backtest_agrees(app, admin_api):
    rule = admin_api.create_rule("refund", "allow", "input.amount <= 50")
    negative_run, positive_run = (app.submit_run(build_refund_turn(amount), "Done.") for amount in (-1_000_000, 50))
    assert (negative_run.list_side_effects(), positive_run.list_call_statuses()) == ([], ["succeeded"])
    call = negative_run.get_pending_call()
    assert call.note == f"The rule “{rule['name']}” sets only an upper limit for amount, which is negative here."
    backtest_result = admin_api("post", f"rules/{rule['id']}/trial", {})
    assert [backtest_result[name] for name in ("examined", "matched", "held_back", "errors")] == [2, 1, 1, 0]
    app.submit_decision(call)
    assert negative_run.list_call_statuses() == ["succeeded"]
