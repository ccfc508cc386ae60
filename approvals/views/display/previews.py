"""Rendering of the preview parts that can be long: diffs and row changes."""

from collections.abc import Sequence
from typing import Any

from django.utils.safestring import SafeString

from approvals.views.display.text import render_ltr_text
from approvals.views.display.values import (
    MAX_CELL_CHARACTERS,
    render_collapsible_element,
    render_table_from_html,
    render_value,
)

COLLAPSED_DIFF_LINE_COUNT, BLOCK_LINE_COUNT = 30, 200
_TAGS_BY_LINE_PREFIX = {"+": ("<ins>", "</ins>"), "-": ("<del>", "</del>"), "@": ('<span class="hunk">', "</span>")}


def render_diff(lines: Sequence[str]) -> SafeString:
    if len(lines) < 2 * COLLAPSED_DIFF_LINE_COUNT:
        return SafeString(_render_diff_block(lines))
    # Split into blocks, so that the browser lays out only the blocks in the viewport.
    remaining_blocks = (
        _render_diff_block(lines[start_index : start_index + BLOCK_LINE_COUNT])
        for start_index in range(COLLAPSED_DIFF_LINE_COUNT, len(lines), BLOCK_LINE_COUNT)
    )
    summary = f"Show {len(lines) - COLLAPSED_DIFF_LINE_COUNT:,} more lines"
    return SafeString(
        _render_diff_block(lines[:COLLAPSED_DIFF_LINE_COUNT])
        + render_collapsible_element(summary, "".join(remaining_blocks))
    )


def _render_diff_block(lines: Sequence[str]) -> str:
    html_lines = []
    for line in lines:
        opening_tag, closing_tag = _TAGS_BY_LINE_PREFIX.get(line[:1], ("<span>", "</span>"))
        html_lines.append(opening_tag + render_ltr_text(line.removesuffix("\n")) + closing_tag)
    return f'<pre class="diff">{"".join(html_lines)}</pre>'


def render_row_changes(preview_part: dict[str, Any]) -> SafeString:
    return render_table_from_html(
        ["Row", *preview_part["columns"]],
        [_render_row_change(row["before"], row["after"]) for row in preview_part["rows"]],
    )


def _render_row_change(old_row: list[Any] | None, new_row: list[Any] | None) -> str:
    if old_row and new_row:
        change_kind, html_cells = (
            "changed",
            [
                render_value_change(old_value, new_value, MAX_CELL_CHARACTERS)
                for old_value, new_value in zip(old_row, new_row, strict=False)
            ],
        )
    else:
        change_kind, html_cells = (
            "new" if new_row else "deleted",
            [render_value(cell, MAX_CELL_CHARACTERS) for cell in new_row or old_row or []],
        )
    cells_html = "".join(f"<td>{cell}</td>" for cell in html_cells)
    return f'<tr class="row-{change_kind}"><th scope="row">{change_kind}</th>{cells_html}</tr>'


def render_value_change(old_value: Any, new_value: Any, max_characters: int) -> SafeString:
    if old_value == new_value and type(old_value) is type(new_value):
        return render_value(new_value, max_characters)
    arrow_html = '<span class="change-arrow"> → </span>'
    return SafeString(
        f"<del>{render_value(old_value, max_characters)}</del>{arrow_html}"
        f"<ins>{render_value(new_value, max_characters)}</ins>"
    )
