"""Tests of value rendering and edit fields: invisible characters are displayed and markup is escaped."""

import html
import re
from types import SimpleNamespace

import pytest
from django.http import QueryDict
from django.template.loader import render_to_string

from approvals.views.display import markdown, summaries, text, units, values
from approvals.views.review import edit_form
from tools import previews

pytestmark = pytest.mark.once
MARKUP = "<img src=x>\u202e"


def extract_text(rendered_html):
    return html.unescape(re.sub("<[^>]+>", "", rendered_html))


@pytest.mark.parametrize("character", "\0\r\x1b\xa0\xad\u200b\u200d\u202e\u2066\u3164\ufe0f\ufeff\ud800\U000e0041")
def test_invisible_character_is_rendered_as_code_point(character):
    assert extract_text(text.render_bidi_text(f"a{character}b")) == f"aU+{ord(character):04X}b"


@pytest.mark.parametrize(
    "input_text", ["İstanbul ığ", "שלום עולם", "👩\u200d👩\u200d👧 ❤\ufe0f 1\ufe0f\u20e3", "a\tb\nc & <d>"]
)
def test_ordinary_text_is_rendered_unchanged(input_text):
    assert extract_text(text.render_bidi_text(input_text)) == input_text


def test_right_to_left_text_is_isolated_from_adjacent_numbers():
    assert "pay <bdi>שלום עולם</bdi> 100" in text.render_bidi_text("pay שלום עולם 100")
    assert "<bdi>" not in text.render_bidi_text("שלום 100 עולם")


def test_collapsed_value_contains_full_text_and_hidden_character_count():
    rendered_html = values.render_value("x" * 5000 + "END")
    assert "5,003 characters (3,803 are folded)" in rendered_html
    assert "x" * 5000 + "END" in rendered_html.partition("<details>")[2]
    assert "<li>" + values.render_value(99) in values.render_value(list(range(100))).partition("<details>")[2]


def test_markup_is_escaped_in_every_preview_kind():
    preview_parts = [
        previews.text(MARKUP),
        previews.warning(MARKUP),
        previews.fields({MARKUP: {MARKUP: [MARKUP, {MARKUP: 1}]}}, MARKUP),
        previews.table([MARKUP], [[MARKUP]], MARKUP),
        previews.changes([MARKUP], [([MARKUP], [1]), (None, [MARKUP]), ([MARKUP], None)], MARKUP),
        previews.email(sender=MARKUP, to=[MARKUP], cc=[MARKUP], subject=MARKUP, body=MARKUP, attachments=[MARKUP]),
        previews.diff(MARKUP, None, f"{MARKUP}\n" * 300),
    ]
    for preview_part in preview_parts:
        rendered_html = render_to_string("partials/preview.html", {"preview": preview_part.data})
        assert (
            "<img" not in rendered_html
            and "\u202e" not in rendered_html
            and "<img src=x>U+202E" in extract_text(rendered_html)
        )
    assert extract_text(summaries.summarize_arguments('{"<b>":"<i>\\u202e and cut o')) == "<b> <i>U+202E and cut o"


def test_markdown_renders_no_images_and_only_http_links():
    rendered_html = markdown.render_markdown(
        f"![a](https://example.com/x.png) [b](javascript:x) [c](/queue) {MARKUP}\n\n|a|\n|-:|\n|1|"
    )
    assert re.findall('href="([^"]+)"', rendered_html) == ["https://example.com/x.png"]
    assert "<img" not in rendered_html and "style=" not in rendered_html and "U+202E" in rendered_html


@pytest.mark.parametrize(
    ("micros", "expected_text"), [(None, "unknown"), (0, "$0.00"), (7, "under $0.0001"), (6000, "$0.0060")]
)
def test_format_dollars_handles_unknown_zero_and_small_amounts(micros, expected_text):
    assert units.format_dollars(micros) == expected_text


@pytest.mark.parametrize(
    ("schema", "value", "expected_widget", "user_input", "expected_value"),
    [
        ({"enum": ["EUR", "USD"]}, "EUR", "select", '"USD"', "USD"),
        ({"type": "boolean"}, True, "select", "false", False),
        ({"type": "integer"}, 1, "text", "12345678901234567890", 12345678901234567890),
        ({"type": ["string", "null"]}, "a", "text", "", None),
        ({"type": "string"}, "\na\nb\n", "textarea", "a\r\nc\r\n", "a\nc\n"),
        ({"type": "string"}, "a\r\nb", "textarea", "a\r\nc", "a\r\nc"),
        ({"type": "string"}, "é\0\u202e", "textarea", '"é\\u0000"', "é\0"),
        ({"type": "array", "items": {"type": "string"}}, ["a"], "textarea", "a\r\n b \r\n", ["a", "b"]),
        ({"type": "object"}, {"a": 1}, "textarea", '{"a": 2}', {"a": 2}),
    ],
)
def test_edit_form_selects_widget_and_parses_input_by_schema(
    monkeypatch, schema, value, expected_widget, user_input, expected_value
):
    monkeypatch.setattr(edit_form, "load_setup", lambda _: {"schemas": {"t": {"properties": {"x": schema}}}})
    call = SimpleNamespace(tool="t", input={"x": value}, run=SimpleNamespace(setup_digest=""))
    field = edit_form.CallEditForm(call)["arg0"]
    assert field.widget_type == expected_widget

    def parse_edited_arguments(submitted_value):
        (form_data := QueryDict(mutable=True))["arg0"] = submitted_value
        (form := edit_form.CallEditForm(call, form_data)).is_valid()
        return form.edited_arguments

    assert parse_edited_arguments(field.initial.replace("\n", "\r\n")) == {}
    assert parse_edited_arguments(user_input) == {"x": expected_value}
