"""Tests that the work and output of rendering are proportional to the input."""

import html
import json
from collections import Counter

import pytest

from approvals.models import Call
from approvals.views.display import summaries
from approvals.views.display.markdown import PLAIN_TEXT_NOTE_HTML, render_markdown
from approvals.views.review.batch_table import MAX_ARGUMENT_COLUMNS, BatchTable

pytestmark = pytest.mark.once

EXPANDING_MARKDOWN = {
    "brackets": "[" * 100_000,
    "short_brackets": "![" * 5000,
    "quotes": ">" * 200 + " text",
    "lists": "- " * 200 + "text",
    "lazy_lines": ">" * 15 + "a\n" + "a\n" * 2000,
    "repeated_quotes": "> # a\nb\n" * 1000,
    "padded_table": "|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250,
    "link_reference": f"[a]: https://example.com/{'a' * 10_000}\n\n" + "[a] " * 1000,
}
ORDINARY_MARKDOWN = {
    "prose": "Some **bold** text and a [link](https://example.com).\n\n" * 1000,
    "table": "a|b|c\n-|-|-\n" + "1|2|3\n" * 1000,
    "outline": "".join(f"{'  ' * level}- item\n" for level in range(8)) * 50,
    "code": "```\n" + "[[[[ code\n" * 10_000 + "```",
}


@pytest.mark.parametrize("text", EXPANDING_MARKDOWN.values(), ids=EXPANDING_MARKDOWN)
def test_expanding_markdown_is_shown_whole_as_plain_text(text):
    rendered_html = render_markdown(f"<script>\n\n{text}")
    assert PLAIN_TEXT_NOTE_HTML in rendered_html and "<script>" not in rendered_html
    assert text in html.unescape(rendered_html)


@pytest.mark.parametrize("text", ORDINARY_MARKDOWN.values(), ids=ORDINARY_MARKDOWN)
def test_long_ordinary_markdown_is_formatted(text):
    assert PLAIN_TEXT_NOTE_HTML not in render_markdown(text)


def test_batch_with_distinct_argument_names_shows_all_values_in_bounded_columns():
    calls = [Call(input_json=json.dumps({f"name_{row}_{index}": "value" for index in range(30)})) for row in range(50)]
    table = BatchTable("tool", calls, Counter())
    assert len(table.columns) == MAX_ARGUMENT_COLUMNS + 1
    assert {(row["cells_html"].count("<td"), row["cells_html"].count(">value<")) for row in table.rows} == {
        (len(table.columns), 30)
    }


def test_summary_shows_lone_surrogates_as_escapes():
    summary = summaries.summarize_arguments(json.dumps({"a": "\ud800 \udc00 😀 \\ud800"}))
    assert summary == "<i>a</i> \\ud800 \\udc00 😀 \\ud800"
