"""The file tools, for the run's workspace and the shared folders granted to the agent."""

from typing import Annotated

from pydantic import AfterValidator, Field

from tools import Blocks, ToolContext, ToolError, tool
from tools.files import changes, reader, search
from tools.files.paths import SHARED_FOLDER_SETTING_PREFIX, get_shared_folders, normalize_path, resolve_path
from tools.previews import Preview

FilePath = Annotated[str, Field(max_length=4096), AfterValidator(normalize_path)]
Pattern = Annotated[str, Field(min_length=1, max_length=200)]
Position = Annotated[int, Field(ge=1)]


def _check_shared_folders() -> str:
    shared_folders = get_shared_folders()
    if invalid_settings := [
        SHARED_FOLDER_SETTING_PREFIX + name.upper() for name, root in shared_folders.items() if not root.is_dir()
    ]:
        raise ToolError(f"These settings do not name a directory: {', '.join(invalid_settings)}.")
    return ", ".join(["Each run's own folder", *(f"{name}/" for name in shared_folders)])


@tool(read_only=True, deadline=60, check=_check_shared_folders)
def list_files(context: ToolContext, path: FilePath = "", pattern: Pattern = "*", start: Position = 1) -> str:
    """List files with their sizes, subfolders included. Use it to find attachments, and to see what exists.

    Args:
        path: A folder. Leave it out for this run's own folder and the names of the shared ones.
        pattern: Only names like this, such as *.csv.
        start: The number of the first file to list.
    """
    return search.format_file_listing(context, path, pattern, reader.PageRange(start, 1000))


@tool(read_only=True, deadline=60, check=_check_shared_folders)
def read_file(
    context: ToolContext,
    path: FilePath,
    start: Position = 1,
    limit: Position = 2000,
    sheet: str | None = None,
    as_text: bool = False,
    offset: Annotated[int, Field(ge=0)] = 0,
) -> str | Blocks:
    """Read a text file, a spreadsheet (CSV, XLSX, XLS, ODS), a PDF or an image, of up to 50 MB.

    Use it for attachments, and before you change a file. A long file comes in pages: the heading above the first
    blank line gives the total, and how to go on. A spreadsheet comes as plain CSV, and its header is not counted.

    Args:
        path: A relative path, as list_files shows it.
        start: The first line, row or PDF page to read.
        limit: The most lines, rows or pages to read.
        sheet: The name of a workbook's sheet.
        as_text: Give a CSV file's lines exactly as they are saved, as edit_file needs them.
        offset: Characters to skip in a line that is longer than a page.
    """
    context.file_rules.require_readable(path)
    page_range = reader.PageRange(start, limit, offset)
    return reader.read_file_page(resolve_path(context, path), page_range, sheet, as_text, context.file_rules)


@tool(read_only=True, deadline=90, check=_check_shared_folders)
def search_files(context: ToolContext, query: Pattern, path: FilePath = "", pattern: Pattern = "*") -> str:
    """Find up to 100 lines that hold some text, in text files and spreadsheets.

    Use it when you do not know which file has something, or to find a few rows in a long one. A match that is given
    by line can be read with read_file's as_text.

    Args:
        query: The text to find on one line, in any case. It is not a regular expression.
        path: A file or folder. Leave it out to search all that you can reach.
        pattern: Only files with names like this, such as *.md.
    """
    return search.search_text(context, query, path, pattern)


def _preview_write(context: ToolContext, path: str, content: str, keep_formulas: bool) -> Preview:
    return changes.preview_file_change(context, changes.build_write_request(path, content, keep_formulas))


@tool(preview=_preview_write, deadline=60, check=_check_shared_folders)
def write_file(context: ToolContext, path: FilePath, content: str, keep_formulas: bool = False) -> str:
    """Create a text file, or replace the whole of one. Use it for reports and other results that people download.

    Folders are made as needed. To change part of a file, use edit_file.

    Args:
        path: A relative path, such as report.csv.
        content: The whole text of the file.
        keep_formulas: In a CSV file, let cells such as =A1+B1 run as formulas. Otherwise they are made plain text.
    """
    return changes.apply_file_change(context, changes.build_write_request(path, content, keep_formulas))


def _preview_edit(
    context: ToolContext, path: str, old_text: str, new_text: str, replace_all: bool, keep_formulas: bool
) -> Preview:
    request = changes.build_edit_request(path, old_text, new_text, replace_all, keep_formulas)
    return changes.preview_file_change(context, request)


@tool(preview=_preview_edit, deadline=60, check=_check_shared_folders)
def edit_file(
    context: ToolContext,
    path: FilePath,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
    keep_formulas: bool = False,
) -> str:
    """Replace a passage in a text file of up to 10 MB. Use it to change part of a file that you have read.

    Args:
        path: A relative path, as list_files shows it.
        old_text: The exact text to replace. It must occur once, unless replace_all is set.
        new_text: The text to put in its place.
        replace_all: Replace every occurrence.
        keep_formulas: In a CSV file, let cells such as =A1+B1 run as formulas. Otherwise they are made plain text.
    """
    request = changes.build_edit_request(path, old_text, new_text, replace_all, keep_formulas)
    return changes.apply_file_change(context, request)


def _preview_delete(context: ToolContext, path: str) -> Preview:
    return changes.preview_file_change(context, changes.build_delete_request(path))


@tool(preview=_preview_delete, deadline=60, check=_check_shared_folders)
def delete_file(context: ToolContext, path: FilePath) -> str:
    """Delete one file for good. Use it only when the task calls for it.

    Args:
        path: A relative path, as list_files shows it.
    """
    return changes.apply_file_change(context, changes.build_delete_request(path))
