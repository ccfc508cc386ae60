"""Listing and searching the files that an agent may access."""

import time
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tools.context import ToolContext
from tools.errors import ToolError
from tools.files import media, reader, tables
from tools.files.paths import ResolvedPath, resolve_path
from tools.files.text import decode_text, iterate_lines

MAX_LISTED_FILES = 100_000
MAX_MATCHES = 100
SEARCH_TIMEOUT_SECONDS = 30
EXCERPT_CHARACTERS = 300
MAX_LISTED_SKIPPED_PATHS = 10


def format_file_listing(context: ToolContext, path: str, pattern: str, page_range: reader.PageRange) -> str:
    resolved_path, lines, notes = resolve_path(context, path), list[str](), []
    for file_path, file_size in _iterate_matching_files(resolved_path, pattern):
        if len(lines) == MAX_LISTED_FILES:
            notes.append(f"The count stopped at {MAX_LISTED_FILES}. Give a narrower path or pattern.")
            break
        lines.append(f"{file_path} ({file_size:,} bytes)\n")
    is_workspace_root = not resolved_path.parts and not resolved_path.shared_folder
    if is_workspace_root and context.grants.folders:
        notes.append(f"Shared folders, to give as path: {', '.join(f'{name}/' for name in context.grants.folders)}")
    heading, body = reader.paginate_lines(
        "This run's folder" if is_workspace_root else str(resolved_path), "file", lines, page_range
    )
    return "\n".join([heading, *notes, "", body])


def search_text(context: ToolContext, query: str, path: str, pattern: str) -> str:
    search_root = resolve_path(context, path)
    shared_folders = () if search_root.parts or search_root.shared_folder else context.grants.folders
    casefolded_query, deadline = query.casefold(), time.monotonic() + SEARCH_TIMEOUT_SECONDS
    matching_lines: list[str] = []
    skipped_paths: list[str] = []
    withheld_count, notes = 0, []
    for file_path in _iterate_search_files(context, [path, *shared_folders], pattern, skipped_paths):
        if time.monotonic() > deadline:
            notes.append(
                f"The search stopped at {file_path}, after {SEARCH_TIMEOUT_SECONDS} seconds. Give a narrower path."
            )
            break
        # Checked before the file is opened, so that the result does not depend on its content.
        if not context.file_rules.can_read(file_path):
            withheld_count += 1
            continue
        try:
            with reader.load_file(file_path) as data:
                for matching_line in _iterate_matches(file_path, data, casefolded_query):
                    matching_lines.append(matching_line)
                    if len(matching_lines) > MAX_MATCHES:
                        break
        except ToolError:
            skipped_paths.append(str(file_path))
        if len(matching_lines) > MAX_MATCHES:
            notes.append(f"These are the first {MAX_MATCHES}, and there are more. Narrow the search.")
            del matching_lines[MAX_MATCHES:]
            break
    if withheld_count:
        notes.append(
            f"{withheld_count} file{'s were' if withheld_count > 1 else ' was'} withheld by a rule on read_file, "
            "and not searched."
        )
    if skipped_paths:
        notes.append(
            f"Could not be searched ({len(skipped_paths)}): {', '.join(skipped_paths[:MAX_LISTED_SKIPPED_PATHS])}"
        )
    return "\n".join(
        [f"{len(matching_lines)} match{'es' * (len(matching_lines) != 1)} for {query!r}.", *notes, "", *matching_lines]
    )


def _iterate_matching_files(resolved_path: ResolvedPath, pattern: str) -> Iterator[tuple[ResolvedPath, int]]:
    pattern = pattern.casefold().removeprefix("**/")
    for file_path, file_size in resolved_path.walk_files():
        if fnmatchcase(file_path.name.casefold(), pattern) or fnmatchcase(str(file_path).casefold(), pattern):
            yield file_path, file_size


def _iterate_search_files(
    context: ToolContext, paths: list[str], pattern: str, skipped_paths: list[str]
) -> Iterator[ResolvedPath]:
    for path in paths:
        try:
            yield from (file_path for file_path, _ in _iterate_matching_files(resolve_path(context, path), pattern))
        except ToolError:
            if len(paths) == 1:
                raise
            skipped_paths.append(f"{path}/")


def _iterate_matches(file_path: ResolvedPath, data: bytes, casefolded_query: str) -> Iterator[str]:
    """Yield each line or row of `file_path` that contains `casefolded_query`, with read_file's numbering."""
    if file_path.suffix in tables.WORKBOOK_SUFFIXES and (sheets := reader.parse_sheets(file_path, data)):
        for table in sheets:
            for row_number, row in enumerate([table.header, *table.rows]):
                if casefolded_query in row.casefold():
                    location = f"row {row_number}" if row_number else "header"
                    excerpt = _build_excerpt(row, casefolded_query)
                    yield f"{file_path}, sheet {table.sheet_name!r}, {location}: {excerpt}"
    elif media.detect_media_type(data) or (decoded_text := decode_text(data)) is None:
        raise ToolError(f"{file_path} is not a text file or a workbook.")
    elif casefolded_query in decoded_text.content.casefold():
        for line_number, line in enumerate(iterate_lines(decoded_text.content), 1):
            if casefolded_query in line.casefold():
                yield f"{file_path}, line {line_number}: {_build_excerpt(line, casefolded_query)}"


def _build_excerpt(line: str, casefolded_query: str) -> str:
    line = line.strip()
    start_index = max(
        0, min(line.casefold().find(casefolded_query) - EXCERPT_CHARACTERS // 3, len(line) - EXCERPT_CHARACTERS)
    )
    end_index = start_index + EXCERPT_CHARACTERS
    return "…" * (start_index > 0) + line[start_index:end_index] + "…" * (end_index < len(line))
