"""Rendering of JSON values as fields, lists and tables. Uses no template, which is too slow for 50,000 cells."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.utils.safestring import SafeString

from approvals.views.display.text import render_bidi_text, render_ltr_text

MAX_COLLAPSED_CHARACTERS, MAX_COLLAPSED_LINES, MAX_COLLAPSED_ROWS = 1200, 16, 25
MAX_CELL_CHARACTERS = 160
MAX_DEPTH = 5


def render_collapsible_element(summary: str, expanded_html: str, collapsed_html: str = "") -> str:
    """Return an element labelled `summary` that displays `expanded_html` if open and `collapsed_html` if closed."""
    collapsed_html = collapsed_html and f'<div class="collapsed-content">{collapsed_html}</div>'
    return (
        f'<div class="collapsible">{collapsed_html}<details><summary>{summary}</summary>{expanded_html}</details></div>'
    )


def _render_collapsible_text(text: str, max_characters: int = MAX_COLLAPSED_CHARACTERS) -> SafeString:
    prefix = "\n".join(text[:max_characters].split("\n")[:MAX_COLLAPSED_LINES])
    if len(text) - len(prefix) < 20 and text.count("\n") < MAX_COLLAPSED_LINES + 4:
        return render_bidi_text(text)
    summary = f"Show all {len(text):,} characters ({len(text) - len(prefix):,} are folded)"
    return SafeString(render_collapsible_element(summary, render_bidi_text(text), render_bidi_text(f"{prefix}…")))


def render_value(value: Any, max_characters: int = MAX_COLLAPSED_CHARACTERS, depth: int = 0) -> SafeString:
    if isinstance(value, str):
        return (
            _render_collapsible_text(value, max_characters)
            if value.strip()
            else _render_placeholder(f"{len(value):,} blank characters" if value else "empty")
        )
    if value is None or value == [] or value == {}:
        return _render_placeholder("null" if value is None else "none")
    if not isinstance(value, list | dict):
        return SafeString(f'<span class="literal">{json.dumps(value)}</span>')
    if depth >= MAX_DEPTH:
        return _render_collapsible_text(json.dumps(value, ensure_ascii=False), max_characters)
    if isinstance(value, dict):
        return render_fields(value.items(), max_characters, depth + 1)
    if all(isinstance(row, dict) and row and row.keys() == value[0].keys() for row in value):
        return render_table(list(value[0]), [[row[name] for name in value[0]] for row in value], depth=depth + 1)
    html_items = [f"<li>{render_value(item, max_characters, depth + 1)}</li>" for item in value]
    return _render_collapsible_rows('<ul class="value-list">{}</ul>'.format, html_items, "items")


def render_fields(
    pairs: Iterable[Sequence[Any]], max_characters: int = MAX_COLLAPSED_CHARACTERS, depth: int = 0
) -> SafeString:
    html_rows = (
        f"<dt>{render_ltr_text(str(name))}</dt><dd>{render_value(value, max_characters, depth)}</dd>"
        for name, value in pairs
    )
    return SafeString(f'<dl class="field-list">{"".join(html_rows)}</dl>')


def render_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], depth: int = 0) -> SafeString:
    row_contents = (
        "".join(f"<td>{render_value(cell, MAX_CELL_CHARACTERS, depth)}</td>" for cell in row) for row in rows
    )
    return render_table_from_html(columns, [f"<tr>{row}</tr>" for row in row_contents])


def render_table_from_html(columns: Sequence[str], html_rows: list[str]) -> SafeString:
    """Render a table with `columns` from `html_rows`, which must be `<tr>` elements with escaped content."""
    header_html = "".join(
        f'<th scope="col">{render_ltr_text(str(name)) or _render_placeholder("unnamed")}</th>' for name in columns
    )

    def wrap_rows_in_table(body_html: str) -> str:
        return (
            f'<div class="table-container" tabindex="0"><table><thead><tr>{header_html}</tr></thead>'
            f"{body_html}</table></div>"
        )

    return _render_collapsible_rows(wrap_rows_in_table, html_rows, "rows")


def _render_collapsible_rows(wrap_rows: Callable[[str], str], html_rows: list[str], plural_noun: str) -> SafeString:
    if len(html_rows) <= MAX_COLLAPSED_ROWS:
        return SafeString(wrap_rows("".join(html_rows)))
    summary = f"Show all {len(html_rows):,} {plural_noun} ({len(html_rows) - MAX_COLLAPSED_ROWS:,} are folded)"
    return SafeString(
        render_collapsible_element(
            summary, wrap_rows("".join(html_rows)), wrap_rows("".join(html_rows[:MAX_COLLAPSED_ROWS]))
        )
    )


def _render_placeholder(label: str) -> SafeString:
    return SafeString(f'<span class="placeholder">{label}</span>')
