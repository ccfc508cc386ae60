"""Planning and applying a change to one file. The preview and the execution use the same plan functions.

A plan and its errors reveal the file's content. If a rule restricts reading the file, the preview is built from the
call's arguments instead, and the change is planned only at execution.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from tools import previews
from tools.context import ToolContext
from tools.errors import PreviewChanged, ToolError
from tools.files import formulas, tables, writer
from tools.files.paths import PathNotFoundError, ResolvedPath, resolve_path
from tools.files.text import DecodedText, convert_line_endings, decode_text
from tools.previews import Preview

MAX_EDIT_BYTES = 10_000_000
MAX_LISTED_LINE_NUMBERS = 10


@dataclass(frozen=True, slots=True)
class FileChange:
    preview: Preview
    # The tool result that is sent to the model.
    result_message: str
    # None deletes the file.
    data: bytes | None = None


@dataclass(frozen=True, slots=True)
class ChangeRequest:
    path: str
    plan_change: Callable[[ResolvedPath], FileChange]
    # Builds a preview from the call's arguments alone.
    describe_change: Callable[[ResolvedPath], Preview]
    # Plans the change of a missing file without reading it, in case it appears. None if the file must exist.
    plan_creation: Callable[[ResolvedPath], FileChange] | None = None


def build_write_request(path: str, content: str, keep_formulas: bool) -> ChangeRequest:
    def describe_write(resolved_path: ResolvedPath) -> Preview:
        _require_text_suffix(resolved_path)
        return (
            previews.warning("Everything in the file will be replaced by the lines below.")
            + _describe_formulas(resolved_path, keep_formulas)
            + previews.diff(str(resolved_path), "", content)
        )

    def plan_creation(resolved_path: ResolvedPath) -> FileChange:
        _require_text_suffix(resolved_path)
        return _plan_rewrite(resolved_path, None, None, DecodedText(content), keep_formulas)

    return ChangeRequest(
        path, lambda resolved_path: _plan_write(resolved_path, content, keep_formulas), describe_write, plan_creation
    )


def build_edit_request(
    path: str, old_text: str, new_text: str, replace_all: bool, keep_formulas: bool
) -> ChangeRequest:
    return ChangeRequest(
        path,
        lambda resolved_path: _plan_edit(resolved_path, old_text, new_text, replace_all, keep_formulas),
        lambda resolved_path: (
            _describe_formulas(resolved_path, keep_formulas)
            + previews.fields(
                {"Replace every" if replace_all else "Replace": old_text, "With": new_text}, str(resolved_path)
            )
        ),
    )


def build_delete_request(path: str) -> ChangeRequest:
    return ChangeRequest(path, _plan_delete, lambda resolved_path: previews.diff(str(resolved_path), "", None))


def preview_file_change(context: ToolContext, request: ChangeRequest) -> Preview:
    resolved_path = resolve_path(context, request.path)
    if context.file_rules.is_restricted(request.path):
        return _build_restricted_preview(context, request, resolved_path)
    return request.plan_change(resolved_path).preview


def apply_file_change(context: ToolContext, request: ChangeRequest) -> str:
    resolved_path = resolve_path(context, request.path)
    with writer.lock_path(resolved_path, context.workspace):
        if context.file_rules.is_restricted(request.path):
            file_change = _plan_restricted_change(context, request, resolved_path)
        else:
            file_change = request.plan_change(resolved_path)
            _require_approved_preview(context, resolved_path, file_change.preview)
        if file_change.data is None:
            writer.unlink_file(resolved_path)
        else:
            writer.write_file_atomically(resolved_path, file_change.data)
    return file_change.result_message


def _require_approved_preview(context: ToolContext, resolved_path: ResolvedPath, preview: Preview) -> None:
    if context.approved_preview is not None and preview != context.approved_preview:
        raise PreviewChanged(f"{resolved_path} has changed since this call was approved.")


def _plan_restricted_change(context: ToolContext, request: ChangeRequest, resolved_path: ResolvedPath) -> FileChange:
    preview = _build_restricted_preview(context, request, resolved_path)
    _require_approved_preview(context, resolved_path, preview)
    if request.plan_creation and not preview.data["facts"]["sha256"]:
        return request.plan_creation(resolved_path)
    context.file_rules.require_readable(request.path)
    return request.plan_change(resolved_path)


def _build_restricted_preview(context: ToolContext, request: ChangeRequest, resolved_path: ResolvedPath) -> Preview:
    """Return a preview of `request` that depends on the file's content only through a keyed digest."""
    try:
        digest = context.file_rules.compute_digest(request.path, resolved_path.read())
    except PathNotFoundError:
        if not request.plan_creation:
            raise
        return request.plan_creation(resolved_path).preview
    return (
        previews.facts(path=str(resolved_path), folder=resolved_path.shared_folder, sha256=digest)
        + previews.warning(f"A rule limits who may read {resolved_path}, so what it holds now is not shown.")
        # Without the facts `added` and `removed`, which would be too low: a condition on them fails instead.
        + Preview(request.describe_change(resolved_path).data["parts"])
    )


def _describe_formulas(resolved_path: ResolvedPath, keep_formulas: bool) -> Preview:
    if resolved_path.suffix not in tables.DELIMITED_SUFFIXES:
        return Preview()
    if keep_formulas:
        return previews.warning("Any formula on a changed line will run when the file is opened in a spreadsheet.")
    return previews.text("Any cell on a changed line that would run as a formula is written with a leading '.")


def _require_text_suffix(resolved_path: ResolvedPath) -> None:
    if resolved_path.suffix in tables.WORKBOOK_SUFFIXES:
        raise ToolError(f"write_file writes text, so {resolved_path} would not open. Write a .csv file instead.")


def _plan_write(resolved_path: ResolvedPath, content: str, keep_formulas: bool) -> FileChange:
    _require_text_suffix(resolved_path)
    try:
        old_data = resolved_path.read()
    except PathNotFoundError:
        return _plan_rewrite(resolved_path, None, None, DecodedText(content), keep_formulas)
    if (old_file := _decode_editable_text(old_data)) is None:
        return _plan_rewrite(resolved_path, old_data, None, DecodedText(content), keep_formulas)
    new_file = replace(old_file, content=convert_line_endings(content, old_file.line_ending))
    return _plan_rewrite(resolved_path, old_data, old_file, new_file, keep_formulas)


def _plan_edit(
    resolved_path: ResolvedPath, old_text: str, new_text: str, replace_all: bool, keep_formulas: bool
) -> FileChange:
    old_data = resolved_path.read(MAX_EDIT_BYTES)
    if (old_file := _decode_editable_text(old_data)) is None or old_file.encode_content(errors="replace") != old_data:
        raise ToolError(f"{resolved_path} is not a text file that can be edited.")
    # The model sees every line ending as \n. In a file with mixed endings, use the one with which `old_text` matches.
    line_ending = old_file.line_ending or next(
        (ending for ending in ("\n", "\r\n") if _contains_text(old_file, old_text, ending)), None
    )
    old_text, new_text = convert_line_endings(old_text, line_ending), convert_line_endings(new_text, line_ending)
    if not (match_count := old_file.content.count(old_text)):
        raise ToolError(
            f"old_text is not in {resolved_path}. Copy it exactly from read_file, with as_text=true for a table."
        )
    if not replace_all and old_file.content.find(old_text) != old_file.content.rfind(old_text):
        raise ToolError(
            f"old_text is in {resolved_path} more than once. Give more of what surrounds it, or set replace_all."
        )
    if old_text == new_text:
        raise ToolError("old_text and new_text are the same.")
    if len(old_data) + match_count * (len(new_text) - len(old_text)) > MAX_EDIT_BYTES:
        raise ToolError(f"{resolved_path} would grow past {MAX_EDIT_BYTES:,} bytes, the limit for an edit.")
    return _plan_rewrite(
        resolved_path,
        old_data,
        old_file,
        replace(old_file, content=old_file.content.replace(old_text, new_text)),
        keep_formulas,
    )


def _plan_delete(resolved_path: ResolvedPath) -> FileChange:
    old_data = resolved_path.read()
    old_file = _decode_editable_text(old_data)
    diff_preview = previews.diff(str(resolved_path), old_file.content if old_file else "", None)
    return FileChange(
        _build_file_preview(resolved_path, old_data, old_file) + diff_preview, f"Deleted {resolved_path}."
    )


def _plan_rewrite(
    resolved_path: ResolvedPath,
    old_data: bytes | None,
    old_file: DecodedText | None,
    new_file: DecodedText,
    keep_formulas: bool,
) -> FileChange:
    formula_notes = []
    old_content = old_file.content if old_file else None if old_data is None else ""
    if resolved_path.suffix in tables.DELIMITED_SUFFIXES:
        escaped_content, line_numbers = formulas.escape_formulas(new_file.content, old_content or "")
        if line_numbers and keep_formulas:
            formula_notes.append(
                f"Cells on {_format_line_numbers(line_numbers)} will run as formulas "
                "when the file is opened in a spreadsheet."
            )
        elif line_numbers:
            new_file = replace(new_file, content=escaped_content)
            formula_notes.append(
                f"Cells on {_format_line_numbers(line_numbers)} would run as formulas, "
                "so each is written with a leading '."
            )
    try:
        new_data = new_file.encode_content()
    except UnicodeEncodeError as error:
        invalid_character = error.object[error.start]
        raise ToolError(
            f"{resolved_path} is saved as {new_file.encoding}, which has no {invalid_character!r}. Write a new file."
        ) from None
    preview = sum(map(previews.warning, formula_notes), _build_file_preview(resolved_path, old_data, old_file))
    preview += previews.diff(str(resolved_path), old_content, new_file.content)
    preview = sum(map(previews.text, new_file.notes), preview)
    if new_data == old_data:
        preview += previews.text("The file already has this content.")
    summary = f"{'Created' if old_data is None else 'Changed'} {resolved_path} ({len(new_data):,} bytes)."
    return FileChange(preview, " ".join([summary, *formula_notes]), new_data)


def _build_file_preview(resolved_path: ResolvedPath, old_data: bytes | None, old_file: DecodedText | None) -> Preview:
    # A diff covers only part of a file. With the hash, a change to any other part also changes the preview.
    digest = "" if old_data is None else hashlib.sha256(old_data).hexdigest()
    preview = previews.facts(path=str(resolved_path), folder=resolved_path.shared_folder, sha256=digest)
    if old_data is not None and old_file is None:
        reason = "is too large to show" if len(old_data) > MAX_EDIT_BYTES else "is not text, and cannot be shown"
        preview += previews.warning(
            f"What {resolved_path} holds now ({len(old_data):,} bytes) will be lost. It {reason}."
        )
    return preview


def _decode_editable_text(data: bytes) -> DecodedText | None:
    return decode_text(data) if len(data) <= MAX_EDIT_BYTES else None


def _contains_text(text: DecodedText, substring: str, line_ending: str) -> bool:
    return convert_line_endings(substring, line_ending) in text.content


def _format_line_numbers(line_numbers: list[int]) -> str:
    overflow_suffix = (
        f" and {len(line_numbers) - MAX_LISTED_LINE_NUMBERS:,} more"
        if len(line_numbers) > MAX_LISTED_LINE_NUMBERS
        else ""
    )
    listed_numbers = ", ".join(map(str, line_numbers[:MAX_LISTED_LINE_NUMBERS]))
    return f"line{'s' * (len(line_numbers) > 1)} {listed_numbers}{overflow_suffix}"
