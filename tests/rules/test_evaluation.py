"""Unit and property tests of rule evaluation and condition validation, without a database."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from approvals.models import Person, Rule
from approvals.rules.condition_validation import find_condition_error, predict_evaluation_errors
from approvals.rules.evaluation import (
    DEFAULT_REQUIREMENT,
    build_condition_variables,
    build_requirement,
    count_missing_approvals,
    evaluate_rules,
    merge_requirements,
)
from approvals.rules.expressions import ConditionEvaluator
from approvals.rules.schemas import SchemaNode
from tools import tool

pytestmark = pytest.mark.once
hypothesis_settings = settings(derandomize=True, deadline=None, max_examples=100)
ACTIONS_BY_STRICTNESS = ["allow", "review", "deny"]
VALID_CONDITIONS = ["", "true", "false", "input.amount > 50", "input.amount <= 500", '"finance" in submitter.groups']
FAILING_CONDITIONS = [
    "input.absent > 1",
    "input.code > 1",
    "1 / 0 == 1",
    "input.amount",
    "preview.rows > 1",
    "nothing()",
    "((",
]


class Line(BaseModel):
    price: Decimal


@tool
def order(amount: Decimal, count: int = 1, rate: float = 1, code: str = "", lines: list[Line] = (), extra: dict = None):  # noqa: RUF013
    """Place an order."""


def build_order_variables(**arguments):
    return build_condition_variables(
        tool="order",
        arguments=order.validate({"lines": []} | arguments),
        input_schema=SchemaNode(order.schema),
        preview=None,
        agent="default",
        submitter=Person(username="submitter1", groups=["sales"]),
    )


def build_rules_strategy(
    actions=ACTIONS_BY_STRICTNESS, conditions=VALID_CONDITIONS + FAILING_CONDITIONS, ids=range(1, 100), **size_limits
):
    rule_strategy = st.builds(
        Rule,
        id=st.sampled_from(ids),
        action=st.sampled_from(actions),
        when=st.sampled_from(conditions),
        group=st.sampled_from(["", "finance"]),
        approvals=st.integers(1, 3),
        exclude_submitter=st.booleans(),
    )
    return st.lists(rule_strategy, unique_by=lambda rule: rule.id, **{"max_size": 6} | size_limits)


variables_strategy = st.builds(build_order_variables, amount=st.sampled_from([0, 50, 50.01, "500.00", 9001]))


@hypothesis_settings
@given(
    build_rules_strategy().flatmap(lambda rules: st.tuples(st.just(rules), st.permutations(rules))),
    variables_strategy,
    st.booleans(),
)
def test_evaluation_is_independent_of_rule_order(orderings, variables, is_gated):
    original_rules, shuffled_rules = orderings
    evaluation = evaluate_rules(original_rules, variables, is_gated=is_gated)
    assert evaluate_rules(shuffled_rules, variables, is_gated=is_gated) == evaluation
    # Ids reflect the creation order, which must not affect the result either.
    for rule_id, rule in enumerate(shuffled_rules, 1):
        rule.id = rule_id
    renumbered_evaluation = evaluate_rules(shuffled_rules, variables, is_gated=is_gated)
    assert (renumbered_evaluation.action, list_requirement_fields(renumbered_evaluation)) == (
        evaluation.action,
        list_requirement_fields(evaluation),
    )


def list_requirement_fields(evaluation):
    return sorted(
        (requirement["group"], requirement["approvals"], requirement["exclude_submitter"])
        for requirement in evaluation.requirements
    )


@hypothesis_settings
@given(
    build_rules_strategy(),
    build_rules_strategy(["review", "deny"], ids=[100], min_size=1, max_size=1),
    variables_strategy,
    st.booleans(),
)
def test_adding_deny_or_review_rule_never_lowers_strictness(existing_rules, added_rules, variables, is_gated):
    old_evaluation, new_evaluation = (
        evaluate_rules(rules, variables, is_gated=is_gated) for rules in (existing_rules, existing_rules + added_rules)
    )
    assert ACTIONS_BY_STRICTNESS.index(new_evaluation.action) >= ACTIONS_BY_STRICTNESS.index(old_evaluation.action)
    if new_evaluation.action == "review":
        # Any requirement implies `DEFAULT_REQUIREMENT` (one reviewer), so the default may be dropped.
        assert new_evaluation.requirements
        assert all(
            requirement in new_evaluation.requirements
            for requirement in old_evaluation.requirements
            if requirement != DEFAULT_REQUIREMENT
        )


@hypothesis_settings
@given(
    build_rules_strategy(),
    build_rules_strategy(conditions=FAILING_CONDITIONS, ids=[100], min_size=1, max_size=1),
    variables_strategy,
)
def test_condition_error_never_allows_call(other_rules, failing_rules, variables):
    evaluation = evaluate_rules(other_rules + failing_rules, variables, is_gated=True)
    assert evaluation.action != "allow"
    assert evaluation.matches[-1]["error"]
    assert evaluation.action == "deny" or failing_rules[0].action != "deny"


@hypothesis_settings
@given(build_rules_strategy(["review"], ids=[1], min_size=1, max_size=1), st.data())
def test_merged_requirements_are_equivalent_to_old_and_new_combined(old_rules, data):
    new_rules = data.draw(build_rules_strategy(["review"], ids=[1], min_size=1, max_size=1))
    old_requirement, new_requirement = (build_requirement(rule) for [rule] in (old_rules, new_rules))
    people_by_id = {
        person_id: Person(id=person_id, roles=["reviewer"], groups=["finance"] * (person_id < 5))
        for person_id in range(1, 8)
    }
    approvals = [{"person": person_id} for person_id in data.draw(st.sets(st.sampled_from(list(people_by_id))))]

    def are_requirements_satisfied(requirements):
        return not any(
            count_missing_approvals(requirement, approvals, people_by_id, submitter_id=1)
            for requirement in requirements
        )

    merged_requirements = merge_requirements([old_requirement], [new_requirement])
    assert are_requirements_satisfied(merged_requirements) == are_requirements_satisfied(
        [old_requirement, new_requirement]
    )
    assert merge_requirements(merged_requirements, [new_requirement]) == merged_requirements


def test_integers_floats_and_decimal_strings_compare_numerically():
    for amount in (50, 50.0, "50", "50.00", "5E+1"):
        evaluator = ConditionEvaluator(
            build_order_variables(amount=amount, count=50, rate=50, lines=[{"price": amount}])
        )
        for field_path in ("amount", "count", "rate", "lines[0].price"):
            for comparison in (
                "== 50",
                "== 50.0",
                "in [1, 50]",
                "in [50.0]",
                "<= 50",
                "> 49.99",
                "< 100",
                "== input.count",
            ):
                assert evaluator(f"input.{field_path} {comparison}") == (True, ""), (amount, field_path, comparison)
            for comparison in ("!= 50", "> 50", "< 9", "in [5, 50.5]"):
                assert evaluator(f"input.{field_path} {comparison}") == (False, ""), (amount, field_path, comparison)


def test_decimal_comparison_is_exact_and_strings_are_not_coerced():
    assert ConditionEvaluator(build_order_variables(amount="50.00000000000000000001"))("input.amount > 50") == (
        True,
        "",
    )
    assert ConditionEvaluator(build_order_variables(amount="49.99999999999999999999"))("input.amount < 50") == (
        True,
        "",
    )
    assert ConditionEvaluator(build_order_variables(amount=1, code="007"))('input.code == "007"') == (True, "")


def test_matches_function_searches_strings_and_fails_on_other_types():
    evaluator = ConditionEvaluator(
        build_order_variables(amount=1, code="a FRAUD b", extra={"matches": "matches(", "long": "a" * 100_000 + "!"})
    )
    assert evaluator('input.code.matches("(?i)fraud")') == evaluator('input.extra.matches == "matches("') == (True, "")
    assert evaluator('input.code.matches("^FRAUD")') == evaluator('input.extra.long.matches("^(a+)+$")') == (False, "")
    assert evaluator('input.count.matches("2")') == (True, "matches() works on text only.")
    assert ConditionEvaluator({"text": "\udc80"})('text.matches("x")')[1]


def test_invalid_conditions_return_descriptive_errors():
    for condition, expected_message in {
        "input.amount >": "ends too soon",
        "input.amount > 9,000": "character 17",
        "amount > 5": "Did you mean input.amount?",
        "input.amout > 5": "no argument “amout”. Did you mean amount?",
        "input['amout'] > 5": "no argument “amout”",
        "has(input.total)": "Choose from: amount, count",
        "input.lines[0].cost > 5": "input.lines[] has no field “cost”",
        "input.lines.exists(l, l.cost > 5)": "input.lines[] has no field “cost”",
        "input.code.length > 5": "input.code has no field “length”",
        "'hr' in submitter.group": "Did you mean groups?",
        "input.code.startswith('a')": "Did you mean startsWith?",
        "abs(input.amount) > 5": "no function “abs”",
        "input.code.matches('(')": "“(” is not a valid regular expression",
        "input.amount": "neither true nor false",
    }.items():
        assert expected_message in find_condition_error(condition, {"order": order.schema}), condition


def test_valid_conditions_are_accepted():
    for condition in [
        "input.lines.all(line, line.price < 10 && input.lines.exists(other, other.price == line.price))",
        "input.lines.map(l, l.price).filter(p, p > 1).size() > 2",
        "input.code == 'input.nothing' // and input.nobody",
        'input.code.matches(r"\\d+") || input.code.contains("a\\"input.b")',
        "type(input.count) == int && double(input.count) * input.amount > 5",
        "input.extra.anything.at_all == 1",
        "preview.rows > 1 && preview.input.other == 1",
        "tool == 'order' && agent != 'a' && submitter.name.endsWith('1') && 'admin' in submitter.roles",
    ]:
        assert find_condition_error(condition, {"order": order.schema}) == "", condition
        assert predict_evaluation_errors(condition, {"order": order.schema}) == {}, condition


@hypothesis_settings
@given(st.lists(st.sampled_from(["input", ".", "lines", "all", "(", ")", "[", "]", "'", "0", ",", "x", " > ", "map"])))
def test_find_condition_error_returns_string_for_arbitrary_input(tokens):
    assert isinstance(find_condition_error("".join(tokens), {"order": order.schema}), str)
