"""Parsing of workbooks and delimited text into a header and rows of plain CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from operator import itemgetter

from tools.errors import ToolError
from tools.files import workbook
from tools.files.decoder_process import run_decoder
from tools.files.text import decode_text, iterate_lines

DELIMITED_SUFFIXES = {".csv", ".tsv"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Delimited text up to this size is parsed without a decoder process.
MAX_SMALL_FILE_BYTES = 250_000
# The limit on rows times columns. Empty cells use memory and time, but need no space in the file.
BASE_CELL_LIMIT, CELLS_PER_FILE_BYTE = 2_000_000, 4
# In order of preference: a comma in every row may be a decimal comma, but a tab or a semicolon is rarely data.
SEPARATORS = "\t;,|"
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 100_000
MAX_TITLE_ROWS = 20
SEPARATOR_DIRECTIVE_PATTERN = re.compile(r'"?sep=(.)"?[\r\n]+', re.IGNORECASE)
NUMBER_PATTERN = re.compile(r"[-+$€£]*\d")
DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?")
DECIMAL_POINT_TRANSLATION = str.maketrans(",", ".", ". \xa0\u202f")

Rows = list[list[str]]


@dataclass(frozen=True, slots=True)
class Table:
    sheet_name: str
    is_hidden: bool
    header: str
    rows: list[str]
    # Notes for the model: title rows above the header, conversions and ambiguous values.
    notes: list[str]


@lru_cache(maxsize=2)  # avoids parsing the file again for each page
def parse_tables(name: str, data: bytes) -> list[Table] | None:
    """Return one `Table` per sheet of `data`, or None if `data` is neither a workbook nor text."""
    if data.startswith(WORKBOOK_SIGNATURES):
        return run_decoder(_parse_workbook, name, data)
    try:
        if len(data) > MAX_SMALL_FILE_BYTES:
            return run_decoder(_parse_delimited_text, name, data)
        return _parse_delimited_text(name, data)
    except ToolError as error:
        raise ToolError(f"{error} Read the file with as_text=true.") from None


def _compute_cell_limit(data: bytes) -> int:
    return BASE_CELL_LIMIT + CELLS_PER_FILE_BYTE * len(data)


def _parse_workbook(name: str, data: bytes) -> list[Table] | None:
    sheets = [
        _build_table(name, rows, [], _compute_cell_limit(data), sheet_name, is_hidden)
        for sheet_name, is_hidden, rows in workbook.iterate_sheets(name, data, _compute_cell_limit(data))
    ]
    if workbook.has_unreadable_cells(data):
        for sheet in sheets:
            sheet.notes.insert(
                0, "Some cells of this workbook hold an error or an uncalculated formula, and read as empty."
            )
    return sheets or None


def _parse_delimited_text(name: str, data: bytes) -> list[Table] | None:
    if (decoded_text := decode_text(data)) is None:
        return None
    directive_match = SEPARATOR_DIRECTIVE_PATTERN.match(decoded_text.content)
    content = decoded_text.content[directive_match.end() if directive_match else 0 :]
    separator = directive_match[1] if directive_match else _detect_separator(content[:SAMPLE_CHARACTERS])
    return [
        _build_table(name, _iterate_csv_rows(name, content, separator), decoded_text.notes, _compute_cell_limit(data))
    ]


def _detect_separator(sample: str) -> str:
    best_separator = max(SEPARATORS, key=lambda separator: _score_separator(sample, separator))
    body_lines = sample.splitlines()[1:SAMPLE_ROWS]
    is_single_column = not _score_separator(sample, best_separator) or (
        body_lines and all(map(DECIMAL_COMMA_PATTERN.fullmatch, body_lines))
    )
    return "\t" if is_single_column and not re.match(rf"[^\r\n]*[{best_separator}]", sample) else best_separator


def _score_separator(sample: str, separator: str) -> int:
    """Return how many rows of `sample` are split by `separator` into the most common column count above 1."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    column_counts = [len(row) for row in islice(reader, SAMPLE_ROWS) if row]
    row_count = max(Counter(column_count for column_count in column_counts if column_count > 1).values(), default=0)
    # In a single-column file, a separator can occur as data in a few rows.
    return row_count if row_count * 2 >= column_counts.count(1) else 0


def _iterate_csv_rows(name: str, content: str, separator: str) -> Iterator[list[str]]:
    is_input_exhausted = False

    def iterate_input_lines() -> Iterator[str]:
        nonlocal is_input_exhausted
        yield from iterate_lines(content.removesuffix("\x1a"))
        is_input_exhausted = True

    reader = csv.reader(iterate_input_lines(), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for row in reader:
            if is_input_exhausted:  # csv.reader would silently return the rest of the input as one cell
                raise csv.Error("a quotation mark is never closed")
            yield row
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ToolError(f"{name}, line {line_number}: {error}.") from None


def _build_table(
    name: str,
    raw_rows: Iterable[list[str]],
    notes: list[str],
    max_cells: int,
    sheet_name: str = "",
    is_hidden: bool = False,
) -> Table:
    rows = [cells for row in raw_rows if any(cells := [cell.strip() for cell in row])]
    if not rows:
        return Table(sheet_name, is_hidden, "", [], list(notes))
    header_index = _detect_header_index(rows)
    row_count, column_count = len(rows) - header_index, len(rows[header_index])
    if row_count * column_count > max_cells:
        raise ToolError(
            f"{name} is too large: {row_count:,} rows of {column_count:,} columns exceed the limit of "
            f"{max_cells:,} cells for a file of its size."
        )
    notes = notes + [f"Above the header: {' '.join(filter(None, row))[:500]}" for row in rows[:header_index]]
    rows = _remove_empty_columns(rows[header_index:])
    notes += _convert_decimal_commas(rows)
    header_line, *body_lines = _format_csv_lines(rows)
    return Table(sheet_name, is_hidden, header_line, body_lines, notes)


def _detect_header_index(rows: Rows) -> int:
    """Return the index of the header in `rows`: the first full row, if it has no numbers and the next row does.

    Otherwise return the index of the first row that is over half full and is not a label, or 0.
    """
    filled_counts = [len(row) - row.count("") for row in rows[:SAMPLE_ROWS]]
    typical_count = max(Counter(filled_counts).items(), key=lambda item: item[0] * item[1])[0]
    full_row_index = next(index for index, filled_count in enumerate(filled_counts) if filled_count >= typical_count)
    has_number_flags = [any(map(NUMBER_PATTERN.match, row)) for row in rows[full_row_index : full_row_index + 2]]
    if full_row_index <= MAX_TITLE_ROWS and has_number_flags == [False, True]:
        return full_row_index
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        has_row_labels = not row[0] and bool(rows[-1][0])
        is_label = filled_counts[index] < typical_count and next(filter(None, row)).endswith(":")
        if (filled_counts[index] + has_row_labels) * 2 > typical_count and not is_label:
            return index
    return 0


def _remove_empty_columns(rows: Rows) -> Rows:
    """Return `rows` padded to the header's length, without empty columns. A longer row keeps its extra cells."""
    column_count = len(rows[0])
    rows = [row if len(row) >= column_count else row + [""] * (column_count - len(row)) for row in rows]
    used_indexes = [index for index in range(column_count) if any(map(itemgetter(index), rows))]
    if len(used_indexes) == column_count == max(map(len, rows)):
        return rows
    return [
        [row[index] for index in used_indexes] + (row[column_count:] if any(row[column_count:]) else []) for row in rows
    ]


def _convert_decimal_commas(rows: Rows) -> list[str]:
    """Convert unambiguous decimal commas in `rows` to points, in place. Return notes on the affected columns."""
    notes = []
    for index, column_name in enumerate(rows[0]):
        if not all(DECIMAL_COMMA_PATTERN.fullmatch(row[index]) for row in islice(rows, 1, None) if row[index]):
            continue
        comma_values = [row[index] for row in islice(rows, 1, None) if "," in row[index]]
        if not all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", value) for value in comma_values):
            for row in islice(rows, 1, None):
                row[index] = row[index].translate(DECIMAL_POINT_TRANSLATION)
            notes.append(f"Column {column_name!r} has decimal commas, shown here as points.")
        elif comma_values:
            notes.append(f"Column {column_name!r}: the comma in {comma_values[0]} may mark thousands or decimals.")
    return notes


def _format_csv_lines(rows: Iterable[list[str]]) -> list[str]:
    lines = _LineBuffer()
    csv.writer(lines).writerows(rows)
    return lines


class _LineBuffer(list[str]):
    def write(self, line: str) -> None:
        self.append(line[:-2].replace("\r\n", "\n") + "\n")
