"""Workspace access for users: saving attachments, and listing and opening files for download."""

import os
import re
import unicodedata
from itertools import count
from pathlib import Path
from typing import BinaryIO

from tools.files import writer
from tools.files.paths import UNSAFE_CHARACTER_PATTERN, ResolvedPath, get_shared_folders, split_path

MAX_STEM_BYTES = 200
FILENAME_PATTERN = re.compile(r"(.+?)(\.[A-Za-z0-9]{1,16})?")


def list_workspace_files(workspace: Path) -> list[tuple[str, int]]:
    return [(str(resolved_path), file_size) for resolved_path, file_size in ResolvedPath(workspace).walk_files()]


def open_workspace_file(workspace: Path, relative_path: str) -> BinaryIO:
    return ResolvedPath(workspace, split_path(relative_path)).open()


def save_attachment(workspace: Path, filename: str, data: bytes) -> str:
    """Save `data` in `workspace` under a sanitized, unique form of `filename`, and return that name.

    Raises ToolError, and leaves no file, if the write fails.
    """
    stem, extension = _sanitize_filename(filename)
    for copy_number in count(1):
        name = f"{stem}{extension}" if copy_number == 1 else f"{stem} ({copy_number}){extension}"
        resolved_path = ResolvedPath(workspace, (name,))
        with writer.lock_path(resolved_path, workspace):
            if name not in get_shared_folders() and not os.path.lexists(workspace / name):
                _write_new_file(resolved_path, data)
                break
    return name


def _write_new_file(resolved_path: ResolvedPath, data: bytes) -> None:
    with resolved_path.translate_os_errors():
        try:
            writer.write_file_atomically(resolved_path, data)
        except OSError:  # raised only after the rename
            writer.unlink_file(resolved_path)
            raise


def _sanitize_filename(filename: str) -> tuple[str, str]:
    basename = UNSAFE_CHARACTER_PATTERN.sub("", filename).replace("\\", "/").rpartition("/")[2]
    name = re.sub(r'[<>:"|?*]', "_", unicodedata.normalize("NFC", basename)).strip(". ")
    stem, extension = match.groups("") if (match := FILENAME_PATTERN.fullmatch(name)) else ("attachment", "")
    return stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore"), extension
