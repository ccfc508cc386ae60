"""Reading of a workbook's cells as text.

Call `iterate_sheets` only in a decoder process, because calamine allocates a sheet's whole bounding rectangle and
copies a shared string for each cell.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tools.errors import ToolError

MAX_CELLS = 5_000_000
UNCALCULATED_FORMULA_PATTERN = re.compile(rb"</f>(?:<v ?/>)?</c>")


def format_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        # Spreadsheets keep 15 significant digits, so 0.1 + 0.2 must be formatted as 0.3.
        return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else str(value)


def has_unreadable_cells(data: bytes) -> bool:
    """Return True if the workbook `data` has a cell with an error such as #N/A or an uncalculated formula.

    calamine reads both as empty.
    """
    if not data.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        sheet_documents = (
            archive.read(name) for name in archive.namelist() if re.fullmatch(r"xl/worksheets/.*\.xml", name)
        )
        return any(
            b' t="e"' in sheet_xml or UNCALCULATED_FORMULA_PATTERN.search(sheet_xml) for sheet_xml in sheet_documents
        )


def iterate_sheets(name: str, data: bytes, max_cells: int) -> Iterator[tuple[str, bool, Iterator[list[str]]]]:
    """Yield (sheet name, is hidden, rows) for each worksheet. Raise ToolError past `max_cells` across all sheets."""
    max_cells, cell_count = min(max_cells, MAX_CELLS), 0
    size_error = ToolError(
        f"{name} is too large: a workbook of {len(data):,} bytes may span {max_cells:,} cells across all sheets."
    )
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for metadata in workbook.sheets_metadata:
            if metadata.typ == SheetTypeEnum.WorkSheet:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                if (cell_count := cell_count + sheet.height * sheet.width) > max_cells:
                    raise size_error
                rows = (list(map(format_cell, row)) for row in sheet.to_python())
                yield metadata.name, metadata.visible != SheetVisibleEnum.Visible, rows
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise size_error from None
        raise ToolError(
            f"{name} cannot be parsed: the file is damaged, password-protected or not a workbook."
        ) from None
