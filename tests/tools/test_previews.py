"""Tests of the preview builders."""

import json
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tools import previews
from tools.previews import Preview

LINE_LISTS = st.lists(st.sampled_from("aaabbcdefghij"), max_size=60).map(lambda lines: [f"{line}\n" for line in lines])


def build_diff(before, after):
    return previews.diff("file", "".join(before), "".join(after)).data["parts"][0]


def apply_diff(old_lines, diff_lines):
    new_lines, old_index = [], 0
    for line in diff_lines:
        if hunk := re.match(r"@@ -(\d+)", line):
            hunk_start = max(0, int(hunk[1]) - 1)
            new_lines, old_index = new_lines + old_lines[old_index:hunk_start], hunk_start
            continue
        if line[0] != "+":
            assert old_lines[old_index] == line[1:] + "\n"
            old_index += 1
        if line[0] != "-":
            new_lines.append(line[1:] + "\n")
    return new_lines + old_lines[old_index:]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(LINE_LISTS, LINE_LISTS, LINE_LISTS, LINE_LISTS)
def test_applying_diff_to_old_text_yields_new_text(prefix, removed_lines, added_lines, suffix):
    old_lines, new_lines = prefix + removed_lines + suffix, prefix + added_lines + suffix
    assert apply_diff(old_lines, build_diff(old_lines, new_lines)["lines"]) == new_lines


@pytest.mark.parametrize("modulus", [7, 5000])
def test_diff_of_scattered_changes_is_minimal(modulus):
    old_lines = [f"{index * index // 3 % modulus}\n" for index in range(5000)]
    new_lines = [line if index % 100 else "changed\n" for index, line in enumerate(old_lines)]
    assert (build_diff(old_lines, new_lines)["added"], build_diff(old_lines, new_lines)["removed"]) == (50, 50)


def test_diff_shows_line_endings_only_when_changed():
    assert build_diff("a\r\n", "b\r\n")["lines"] == ["@@ -1 +1 @@", "-a", "+b"]
    assert build_diff("a\r\n", "a\n")["lines"][1:] == ["-a\r", "+a"]
    assert build_diff("a\n", "a")["lines"][1:] == ["-a", "+a", "\\ No newline at end of file"]


def test_preview_equals_its_json_round_trip():
    preview = previews.table(["sum"], [(Decimal("1.50"),)]) + previews.changes(["a"], [(None, (1,))])
    preview += previews.facts(total=2)
    assert Preview(**json.loads(json.dumps(preview.data))) == preview
    assert preview.data["parts"][0]["rows"] == [["1.50"]]
    assert preview != preview + previews.facts(total=3)


def test_preview_conversion_accepts_text_and_dict_and_rejects_none():
    assert Preview.of("words") == previews.text("words")
    assert Preview.of({"a": 1}) == previews.fields({"a": 1})
    with pytest.raises(TypeError):
        Preview.of(None)


def test_decimal_facts_are_converted_to_numbers():
    assert previews.facts(total=Decimal("50.5"), each=[Decimal(2)]).data["facts"] == {"total": 50.5, "each": [2]}
