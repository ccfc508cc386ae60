"""Tests of conditions against the statements of CEL's language definition, grouped by its sections."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from approvals.rules.condition_validation import find_condition_error
from approvals.rules.expressions import ConditionEvaluator

pytestmark = pytest.mark.once
# 2023-12-31T20:00:07.250Z, a Sunday.
TIME = 'timestamp("2024-01-01T01:30:07.250+05:30")'
TRUE_EXPRESSIONS = {
    "precedence and associativity": [
        "2 + 3 * 4 == 14 && 10 - 3 - 2 == 5 && 2 * 7 % 4 == 2 && 1 -1 == 0 && --1 == 1 && !!true",
        "true || false && false",
        "1 < 2 == true",
        "(false ? 1 : true ? 2 : 3) == 2",
        "(" * 32 + "true" + ")" * 32,
        " || ".join(["false"] * 150 + ["true"]),
        " + ".join(["1"] * 33) + " == 33",
        "[1, 2,] == [1, 2] // comment\n && {'if': 1,}.if == 1",
    ],
    "literals": [
        "0x1F == 31 && 0x1Fu == 31u && .5 == 5e-1 && 007 == 7 && -9223372036854775808 < 0",
        r"""'\x41\X41\101\u0041\U00000041' == "AAAAA" && '\?\`\"' == '?`"' && size('\a\b\f\n\r\t\v\\') == 8""",
        r"size(r'\n') == 2 && size(R'\') == 1 && size(br'\n') == 2",
        "'''a\n'b''' == \"a\\n'b\"",
        r"b'é' == b'\303\251' && size(b'\xff') == 1 && '\377' == 'ÿ' && size('a\000b') == 3",
    ],
    "name resolution": ["[1].all(input, input == 1 && .input.text == 'é')", "[1].all(x, [2].all(x, x == 2) && x == 1)"],
    "types": [
        "type(1) == int && type(1u) == uint && type(1.0) == double && type(true) == bool && type('') == string",
        "type(b'') == bytes && type([]) == list && type({}) == map && type(null) == null_type && type(int) == type",
        f"type({TIME}) == google.protobuf.Timestamp && type(duration('1s')) == google.protobuf.Duration",
        "type(1) != 'int' && type(1u + 1u) == uint && type(int(1u)) == int && dyn(1) == 1",
    ],
    "logical operators absorb errors in either order": [
        "1 / 0 == 1 || true",
        "true || 1 / 0 == 1",
        "!(input.absent && false) && !(false && input.absent) && ('text' || true)",
        "false ? input.absent : true",
        "[0, 1].exists(x, 1 / x == 1) && ![0, 2].all(x, 2 / x == 5)",
    ],
    "macros": [
        "has(input.nothing) && !has(input.absent)",
        "[].all(x, false) && ![].exists(x, true)",
        "[1, 2].exists_one(x, x > 1) && ![2, 2].exists_one(x, x > 1) && ![].exists_one(x, true)",
        "[1, 2, 3].map(x, x * x) == [1, 4, 9] && [1, 2, 3].map(x, x != 2, -x) == [-1, -3]",
        "{'a': 1, 'b': 2}.filter(key, key != 'a') == ['b'] && {true: 1}.map(key, key) == [true]",
    ],
    "equality and ordering": [
        "1 == 1.0 && 1u == 1 && -1 < 1u && 50 < 99.5 && 9007199254740993 > 9007199254740992.0",
        "true != 1 && null != 0 && '1' != 1 && b'a' != 'a' && [true] != [1] && null == null",
        "[1, [2.0]] == [1.0, [2]] && {'a': 1, 2: 3} == {2u: 3.0, 'a': 1} && {'a': 1} != {'b': 1} && [1] != [1, 1]",
        "0.0 / 0.0 != 0.0 / 0.0 && [0.0 / 0.0].all(x, [x] != [x] && !(x in [x]))",
        r"false < true && 'Z' < 'a' && '\uffff' < '\U00010000' && b'a' < b'ab'",
    ],
    "lists and maps": [
        "2.0 in [1, 2] && !(true in [1]) && [1] in [[1]] && null in [null]",
        "2.0 in [0, 1, 2, 3, 4, 5, 6, 7, 8] && !(true in [0, 1, 2, 3, 4, 5, 6, 7, 8])",
        "!(1 in [true, 2, 3, 4, 5, 6, 7, 8]) && null in [1, 2, 3, 4, 5, 6, 7, null]",
        "{1: 'a', true: 'b'}[true] == 'b' && {1: 'a'}[1.0] == 'a' && !(true in {1: 2}) && 1u in {1: 2}",
        "[1] + [2] == [1, 2] && [7, 8][1] == 8 && input['text'] == input.text",
    ],
    "arithmetic": [
        "-7 / 2 == -3 && 7 / -2 == -3 && -7 % 2 == -1 && 7 % -2 == 1 && 7u / 2u == 3u",
        "1.0 / 0.0 == double('inf') && -1.0 / 0.0 == double('-inf') && 1e308 * 10.0 == double('Infinity')",
    ],
    "size counts code points": [
        r"size(input.text) == 1 && '😀'.size() == 1 && size('e\u0301') == 2 && size(bytes('😀')) == 4",
        "size([1, 2]) == 2 && {'a': 1}.size() == 1",
    ],
    "strings and RE2": [
        "'abc'.contains('b') && 'abc'.startsWith('ab') && 'abc'.endsWith('bc') && 'a' + 'b' == 'ab'",
        "'abc'.matches('b') && matches('abc', 'c$') && 'a'.matches('') && 'abc'.matches ('^a')",
        r"!'é'.matches(r'\w') && !'٣'.matches(r'\d') && !'\u00a0'.matches(r'\s') && !'\v'.matches(r'\s')",
        r"'é'.matches(r'^\W$') && 'éa'.matches(r'\ba') && !'é'.matches('[[:alpha:]]') && 'é'.matches(r'^\pL$')",
        r"'😀'.matches('^.$') && 'É'.matches('(?i)é') && 'a.b'.matches(r'^\Qa.b\E$') && '&'.matches('[a&&b]')",
        r"!'a\n'.matches('a$') && 'a\000b'.matches('b$')",
    ],
    "conversions": [
        "int(-1.9) == -1 && uint(1.9) == 1u && int('-12') == -12 && uint('12') == 12u && double('1e2') == 100.0",
        "bool('true') && !bool('FALSE') && bool(true) && string(true) == 'true'",
        "string(-12) == '-12' && string(12u) == '12' && string(0.25) == '0.25' && string(b'\\xc3\\xa9') == 'é'",
        "string(duration('1m1ms')) == '60.001s' && string(duration('-0.5s')) == '-0.5s'",
        f"string({TIME}) == '2023-12-31T20:00:07.25Z' && int(timestamp('1970-01-01T00:01:00Z')) == 60",
        "string(timestamp('0001-01-01T00:00:00.000000001Z')) == '0001-01-01T00:00:00.000000001Z'",
    ],
    "timestamp accessors use UTC": [
        f"{TIME}.getFullYear() == 2023 && {TIME}.getMonth() == 11 && {TIME}.getDayOfYear() == 364",
        f"{TIME}.getDate() == 31 && {TIME}.getDayOfMonth() == 30 && {TIME}.getDayOfWeek() == 0",
        f"{TIME}.getHours() == 20 && {TIME}.getMinutes() == 0",
        f"{TIME}.getSeconds() == 7 && {TIME}.getMilliseconds() == 250",
    ],
    "timestamp accessors with a zone": [
        f"{TIME}.getHours('UTC') == 20 && {TIME}.getHours('-08:00') == 12 && {TIME}.getMinutes('-00:15') == 45",
        f"{TIME}.getFullYear('Asia/Tokyo') == 2024 && {TIME}.getDayOfWeek('Asia/Tokyo') == 1",
        f"{TIME}.getMinutes('Asia/Kathmandu') == 45 && {TIME}.getHours('US/Central') == 14",
        f"{TIME}.getHours('CET') == 21 && timestamp('2024-07-01T20:00:00Z').getHours('Europe/Paris') == 22",
    ],
    "durations and time arithmetic": [
        "duration('1h30m') == duration('1.5h') && duration('30.s.5m') == duration('+1m') && duration('0.9ns') == "
        "duration('0') && duration('1us') == duration('1000ns') && duration('-1m1s') == duration('-61s')",
        "duration('90m').getHours() == 1 && duration('-90m').getHours() == -1 && duration('2h').getMinutes() == 120",
        "duration('2m').getSeconds() == 120 && duration('2.75s').getMilliseconds() == 750",
        f"{TIME} + duration('4h') - {TIME} == duration('4h') && {TIME} - duration('1ns') < duration('0') + {TIME}",
        f"{TIME} == timestamp('2023-12-31T20:00:07.25Z')",
    ],
}
FAILING_EXPRESSIONS = {
    "overflow": [
        *("9223372036854775807 + 1", "-9223372036854775808 / -1", "-(-9223372036854775808)", "0u - 1u"),
        *("int(9223372036854775808u)", "int(1e19)", "int(-9223372036854775808.0)", "uint(-1)", "int(0.0 / 0.0)"),
        *("timestamp('9999-12-31T23:59:59Z') + duration('1s')", "duration('2000000h') + duration('2000000h')"),
    ],
    "no overload": [
        *("1 + 1.0", "1 + 1u", "1.0 % 2.0", "-true", "-(1u)", "!1", "[] + {}", "'a' < 1", "[1] < [2]", "null < null"),
        *("'a' in 'a'", "'a'[0]", "1 ? 2 : 3", "size(1)", "size()", "'a'.all(x, true)", "[1].filter(x, x)"),
        *("has(input.nothing.field)", "contains('a', 'a')", f"{TIME}.getHours(1)", "duration('1h').getHours('UTC')"),
    ],
    "errors propagate": [
        *("1 / 0", "1 % 0", "input.absent || false", "true && input.absent", "[1 / 0]", "0.0 / 0.0 > 1.0"),
        *("[1, 1, 0].exists_one(x, 1 / x == 1)", "[1, 0].all(x, 1 / x == 1)", "[0].map(x, 1 / x)"),
    ],
    "lists and maps": ["[1][1]", "[1][-1]", "[1][0.5]", "{1: 2}[true]", "{1: 2, 1u: 3}", "{1.5: 2}", "{null: 1}"],
    "conversions": [
        *("int('1.5')", "int('1_0')", "int('٣')", "double(' 1')", "double('')", "bool('yes')", r"string(b'\xff')"),
        *("duration('1d')", "duration('1')", "timestamp('2024-01-01')", "timestamp('2024-01-01T00:00:00')"),
        *("timestamp('2023-02-29T00:00:00Z')", f"{TIME}.getHours('Europe/Nowhere')", f"{TIME}.getHours('localtime')"),
    ],
    "RE2": [r"'aa'.matches(r'(a)\1')", "'a'.matches('(?=a)')", "'a'.matches('a{1001}')"],
}
INVALID_SYNTAX = [
    *(r"'\d'", r"'\ud800'", r"'\U00110000'", r"b'\u0041'", "'a\nb'", "'a", "9223372036854775808", "-1u", "1 = 1"),
    *("if", "input.true", "has(input)", "[1].all(1, true)", "[1].map(x)", "1 2", "-", "[,]", "é"),
    *("(" * 900 + "true" + ")" * 900, "!" * 1900 + "true", "1" + "+1" * 900, "input" + ".a" * 900),
]


def evaluate_condition(condition):
    return ConditionEvaluator({"input": {"text": "é", "nothing": None}})(condition)


@pytest.mark.parametrize("section", TRUE_EXPRESSIONS)
def test_specified_expressions_are_true_and_can_be_saved(section):
    for expression in TRUE_EXPRESSIONS[section]:
        assert evaluate_condition(expression) == (True, ""), expression
        assert find_condition_error(expression, {}) == "", expression


@pytest.mark.parametrize("section", FAILING_EXPRESSIONS)
def test_specified_runtime_errors_count_as_a_match(section):
    for expression in FAILING_EXPRESSIONS[section]:
        is_match, error = evaluate_condition(f"type({expression}) == null")
        assert is_match, expression
        assert error, expression
        # Only a runtime error of CEL is absorbed, so the expression is neither invalid nor hits a defect.
        assert evaluate_condition(f"type({expression}) == null || true") == (True, ""), expression


def test_invalid_syntax_is_refused_on_saving_and_fails_on_evaluation():
    for expression in INVALID_SYNTAX:
        assert "syntax error" in find_condition_error(expression, {}), expression
        assert "syntax error" in evaluate_condition(expression)[1], expression


def test_invalid_time_literals_are_refused_on_saving():
    assert "IANA name" in find_condition_error("timestamp(input.at).getHours('Paris') > 8", {})
    assert "RFC 3339" in find_condition_error("timestamp(input.at) > timestamp('2026-01-01')", {})
    assert "units" in find_condition_error("duration(input.ttl) < duration('1d')", {})


def test_error_messages_contain_no_value_of_the_call():
    evaluator = ConditionEvaluator({"preview": {"salary": "(secret"}})
    for template in ("int({})", "double({})", "timestamp({})", "duration({})", "preview[{}]", "'a'.matches({})"):
        error = evaluator(template.format("preview.salary"))[1]
        assert error, template
        assert "secret" not in error, template


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.integers(-(2**62), 2**62),
    st.integers(-(2**62), 2**62).filter(bool),
    st.lists(st.sampled_from("a\0é€😀")).map("".join),
)
def test_algebraic_properties_hold(dividend, divisor, text):
    evaluator = ConditionEvaluator({"a": dividend, "b": divisor, "text": text, "length": len(text)})
    assert evaluator("a / b * b + a % b == a && (a <= b) == !(a > b) && int(string(a)) == a") == (True, "")
    assert evaluator("size(text) == length && string(bytes(text)) == text") == (True, "")
    assert evaluator("string(duration(string(a) + 'ns')).endsWith('s')") == (True, "")
