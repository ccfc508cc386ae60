"""Paginated file reading for the model. Each heading states the total count and the next page's arguments."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from tools.context import FileRules
from tools.errors import ToolError
from tools.files import media, tables
from tools.files.paths import ResolvedPath
from tools.files.slots import SlotPool
from tools.files.text import convert_line_endings, decode_text, iterate_lines
from tools.results import Blocks

# Leaves a margin for the heading within the result size limit.
MAX_PAGE_CHARACTERS = 60_000

# The timeout is below the deadline of `read_file`, so that no read starts for a call that has already failed.
_read_slots = SlotPool(slot_count=4, timeout_seconds=50)


@dataclass(frozen=True, slots=True)
class PageRange:
    start: int
    limit: int
    # The number of characters to skip in the first line, for a line that is longer than a page.
    offset: int = 0


def read_file_page(
    resolved_path: ResolvedPath, page_range: PageRange, sheet_name: str | None, as_text: bool, file_rules: FileRules
) -> str | Blocks:
    with load_file(resolved_path) as data:
        return _build_page(resolved_path, data, page_range, sheet_name, as_text, file_rules)


@contextmanager
def load_file(resolved_path: ResolvedPath) -> Iterator[bytes]:
    """Yield the content of `resolved_path`. Unless it is small plain text, hold a read slot meanwhile."""
    with resolved_path.open() as file, resolved_path.translate_os_errors():
        data = file.read(tables.MAX_SMALL_FILE_BYTES + 1)
    is_compressed = media.detect_media_type(data) or data.startswith(tables.WORKBOOK_SIGNATURES)
    if is_compressed or len(data) > tables.MAX_SMALL_FILE_BYTES or resolved_path.suffix in tables.DELIMITED_SUFFIXES:
        with _read_slots.acquire_slot(str(resolved_path), owner=resolved_path.root):
            yield resolved_path.read()
    else:
        yield data


def _build_page(
    resolved_path: ResolvedPath,
    data: bytes,
    page_range: PageRange,
    sheet_name: str | None,
    as_text: bool,
    file_rules: FileRules,
) -> str | Blocks:
    display_path = str(resolved_path)
    if media_type := media.detect_media_type(data):
        return _build_media_page(display_path, data, media_type, page_range)
    if not as_text and (sheets := parse_sheets(resolved_path, data)):
        return _format_table_page(resolved_path, sheets, sheet_name, page_range, file_rules)
    if (decoded_text := decode_text(data)) is None:
        raise ToolError(
            f"{display_path} ({len(data):,} bytes) is not text, and its binary format is not supported. "
            "Expected text, a spreadsheet, a PDF or an image."
        )
    content = convert_line_endings(decoded_text.content, "\n")
    line_count = content.count("\n") + (content[-1:] not in ("", "\n"))
    heading, body = _paginate_iterable(display_path, "line", iterate_lines(content), line_count, page_range)
    return "\n".join([heading, *decoded_text.notes, "", body])


def parse_sheets(resolved_path: ResolvedPath, data: bytes) -> list[tables.Table] | None:
    is_table = resolved_path.suffix in tables.DELIMITED_SUFFIXES | tables.WORKBOOK_SUFFIXES
    return tables.parse_tables(str(resolved_path), data) if is_table else None


def paginate_lines(name: str, unit: str, lines: list[str], page_range: PageRange) -> tuple[str, str]:
    """Return (heading, body), with as many complete `lines` in `page_range` as fit in MAX_PAGE_CHARACTERS."""
    return _paginate_iterable(name, unit, lines, len(lines), page_range)


def _paginate_iterable(
    name: str, unit: str, lines: Iterable[str], total_count: int, page_range: PageRange
) -> tuple[str, str]:
    start = page_range.start
    if not total_count:
        return f"{name}: 0 {unit}s.", ""
    if start > total_count:
        raise ToolError(f"start={start} is out of range: {name} has only {_format_count(total_count, unit)}.")
    lines_in_range = islice(lines, start - 1, min(total_count, start - 1 + page_range.limit))
    first_line = next(lines_in_range)[page_range.offset :]
    if len(first_line) > MAX_PAGE_CHARACTERS:
        next_page_hint = f"For more, use start={start} and offset={page_range.offset + MAX_PAGE_CHARACTERS}."
        return f"{name}: part of {unit} {start} of {total_count}. {next_page_hint}", first_line[:MAX_PAGE_CHARACTERS]
    page_lines, remaining_characters = [first_line], MAX_PAGE_CHARACTERS - len(first_line)
    for line in lines_in_range:
        if (remaining_characters := remaining_characters - len(line)) < 0:
            break
        page_lines.append(line)
    return _format_heading(name, unit, start, start - 1 + len(page_lines), total_count), "".join(page_lines)


def _format_heading(name: str, unit: str, first_number: int, last_number: int, total_count: int) -> str:
    if (first_number, last_number) == (1, total_count):
        return f"{name}: {_format_count(total_count, unit)}."
    next_page_hint = f" For more, use start={last_number + 1}." if last_number < total_count else ""
    return f"{name}: {unit}s {first_number} to {last_number} of {total_count}.{next_page_hint}"


def _format_count(count: int, unit: str) -> str:
    return f"{count} {unit}{'s' * (count != 1)}"


def _build_media_page(name: str, data: bytes, media_type: str, page_range: PageRange) -> Blocks:
    if media_type == media.PDF_MEDIA_TYPE:
        block, last_number, total_count = media.build_pdf_pages_block(name, data, page_range.start, page_range.limit)
        heading = _format_heading(name, "page", page_range.start, last_number, total_count)
    else:
        block, heading = media.build_image_block(name, data, media_type), f"{name}: an image."
    return Blocks([{"type": "text", "text": heading}, block])


def _format_table_page(
    resolved_path: ResolvedPath,
    sheets: list[tables.Table],
    sheet_name: str | None,
    page_range: PageRange,
    file_rules: FileRules,
) -> str:
    name = str(resolved_path)
    sheet_summary = ", ".join(
        f"{sheet.sheet_name!r} ({_format_count(len(sheet.rows), 'row')}{', hidden' * sheet.is_hidden})"
        for sheet in sheets
    )
    if sheet_name and sheets[0].sheet_name:
        table = next(
            (sheet for sheet in sheets if sheet.sheet_name.strip().casefold() == sheet_name.strip().casefold()), None
        )
        if table is None:
            raise ToolError(f"sheet={sheet_name!r} does not exist in {name}. Its sheets: {sheet_summary}.")
    else:
        # Default to the first sheet that looks like tabular data, not a cover sheet or notes.
        table = max(
            sheets, key=lambda sheet: (bool(sheet.header), not sheet.is_hidden, bool(sheet.rows), "," in sheet.header)
        )
    # The gate evaluated the rules on the argument `sheet`, which may be absent or in another case.
    if table.sheet_name and not file_rules.can_read_sheet(resolved_path, table.sheet_name):
        raise ToolError(
            f"A rule on read_file withholds this sheet of {name} from this call. "
            f"Request it as sheet={table.sheet_name!r}, or choose another. Its sheets: {sheet_summary}."
        )
    heading, body = paginate_lines(
        f"{name}, sheet {table.sheet_name!r}" if len(sheets) > 1 else name, "row", table.rows, page_range
    )
    sheet_notes = [f"Sheets, to choose with sheet=: {sheet_summary}."] if len(sheets) > 1 else []
    return "\n".join([heading, *sheet_notes, *table.notes, "", table.header + body])
