"""Resolution of a path from the model to a file that the agent may access.

A path is opened one component at a time from its root, and symbolic links are never followed. This prevents races
between a check and its use.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

from tools.context import ToolContext
from tools.errors import ToolError

SHARED_FOLDER_SETTING_PREFIX = "SAYSO_FOLDER_"
TEMPORARY_FILE_PREFIX = ".sayso-unfinished-"
MAX_FILE_BYTES = 50_000_000
MAX_NAME_BYTES = 255
MAX_PATH_DEPTH = 32
# Control characters, and the bidirectional overrides that can disguise a filename.
UNSAFE_CHARACTER_PATTERN = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class PathNotFoundError(ToolError):
    """The error for a file or directory that does not exist."""


def get_shared_folders() -> dict[str, Path]:
    return {
        setting_name.removeprefix(SHARED_FOLDER_SETTING_PREFIX).lower(): Path(directory).expanduser().absolute()
        for setting_name, directory in sorted(os.environ.items())
        if setting_name.startswith(SHARED_FOLDER_SETTING_PREFIX)
        and setting_name != SHARED_FOLDER_SETTING_PREFIX
        and directory
    }


def normalize_path(path: str) -> str:
    """Return the canonical form of `path`, so that a rule on `reports/` also matches `./reports//`."""
    return "/" * path.startswith("/") + "/".join(
        component for component in path.split("/") if component not in ("", ".")
    )


def split_path(path: str) -> tuple[str, ...]:
    components = tuple(filter(None, normalize_path(path).split("/")))
    if path.startswith("/") or ".." in components:
        raise ToolError(f"{path!r} is outside your folders. Give a relative path, without '..'.")
    if (
        UNSAFE_CHARACTER_PATTERN.search(path)
        or "\\" in path
        or any(component.startswith(TEMPORARY_FILE_PREFIX) for component in components)
    ):
        raise ToolError(f"{path!r} is not a usable path. Separate folders with /, and use no control characters.")
    if len(components) > MAX_PATH_DEPTH or any(len(component.encode()) > MAX_NAME_BYTES for component in components):
        raise ToolError(f"A path may have {MAX_PATH_DEPTH} names, each of {MAX_NAME_BYTES} bytes at most.")
    return components


def resolve_path(context: ToolContext, path: str) -> ResolvedPath:
    components, shared_folders = split_path(path), get_shared_folders()
    first_component = components[0] if components else ""
    if first_component not in shared_folders and first_component not in context.grants.folders:
        return ResolvedPath(context.workspace, _match_stored_names(context.workspace, components))
    # No fallback to the workspace: the model would assume that it had accessed the shared folder.
    if first_component not in context.grants.folders:
        raise ToolError(f"{first_component}/ is a shared folder that this agent has not been granted.")
    if first_component not in shared_folders or not shared_folders[first_component].is_dir():
        raise ToolError(
            f"The shared folder {first_component}/ is not available. "
            f"Check {SHARED_FOLDER_SETTING_PREFIX}{first_component.upper()}."
        )
    return ResolvedPath(
        shared_folders[first_component],
        _match_stored_names(shared_folders[first_component], components[1:]),
        first_component,
    )


def _match_stored_names(root: Path, components: tuple[str, ...]) -> tuple[str, ...]:
    """Return `components` as they are spelled under `root`."""
    stored_names: list[str] = []
    for component in components:
        stored_names.append(_match_stored_name(root.joinpath(*stored_names), component))
    return tuple(stored_names)


def _match_stored_name(directory: Path, name: str) -> str:
    """Return `name` in the Unicode normal form and the letter case that exist in `directory`."""
    # macOS uses NFD, and models NFC.
    variants = () if name.isascii() else (name, normalize("NFC", name), normalize("NFD", name))
    name = next((variant for variant in variants if os.path.lexists(directory / variant)), name)
    # On a case-insensitive file system, every case variant opens the same file.
    if name != name.swapcase() and os.path.lexists(directory / name.swapcase()) and os.path.lexists(directory / name):
        with suppress(OSError):
            if name not in (entry_names := [entry.name for entry in directory.iterdir()]):
                return next(
                    (entry_name for entry_name in entry_names if _fold_name(entry_name) == _fold_name(name)), name
                )
    return name


def _fold_name(name: str) -> str:
    return normalize("NFD", name).casefold()


@dataclass(frozen=True, slots=True)
class ResolvedPath:
    root: Path
    parts: tuple[str, ...] = ()
    # The name of the shared folder, or "" for the workspace.
    shared_folder: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.shared_folder, *self.parts))) or "."

    @property
    def name(self) -> str:
        if not self.parts:
            raise ToolError(f"{self} is a folder. Give the path of a file.")
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        # Windows drops trailing dots and spaces when a download is saved.
        return Path(self.name.rstrip(". ")).suffix.lower()

    @contextmanager
    def open_parent_directory(self, *, create: bool = False) -> Iterator[int]:
        """Yield the file descriptor of this path's parent directory. The caller handles any OSError."""
        if create and not self.shared_folder:
            self.root.mkdir(parents=True, exist_ok=True)
        directory_fd = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in self.parts[:-1]:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=directory_fd)
                parent_fd, directory_fd = directory_fd, _open_directory(name, directory_fd)
                os.close(parent_fd)
            yield directory_fd
        finally:
            os.close(directory_fd)

    @contextmanager
    def translate_os_errors(self) -> Iterator[None]:
        """Convert an OSError to a ToolError that contains the relative path, not the server's absolute path."""
        try:
            yield
        except FileNotFoundError:
            raise PathNotFoundError(f"{self} does not exist. list_files shows what does.") from None
        except OSError as error:
            reasons_by_errno = {
                errno.ELOOP: "symbolic links are not followed",
                errno.ENOTDIR: "a part of this path is a file or a symbolic link, not a folder",
            }
            raise ToolError(f"{self}: {reasons_by_errno.get(error.errno or 0, error.strerror)}.") from None

    def open(self) -> BinaryIO:
        with self.translate_os_errors(), self.open_parent_directory() as directory_fd:
            # Without O_NONBLOCK, opening a named pipe would block indefinitely.
            file_descriptor = os.open(self.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
        if not stat.S_ISREG(file_mode := os.fstat(file_descriptor).st_mode):
            os.close(file_descriptor)
            raise ToolError(f"{self} is {'a folder' if stat.S_ISDIR(file_mode) else 'a special file'}, not a file.")
        return os.fdopen(file_descriptor, "rb")

    def read(self, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        with self.open() as file, self.translate_os_errors():
            if (file_size := os.fstat(file.fileno()).st_size) > max_bytes:
                raise ToolError(f"{self} has {file_size:,} bytes, and the limit is {max_bytes:,}.")
            return file.read()

    def walk_files(self) -> Iterator[tuple[ResolvedPath, int]]:
        """Yield each regular file at or below this path with its size, sorted by name."""
        if not self.parts and not self.root.exists():
            return
        with self.translate_os_errors(), self.open_parent_directory() as directory_fd:
            name = self.name if self.parts else "."
            stat_result = os.stat(name, dir_fd=directory_fd, follow_symlinks=False)
            if stat.S_ISREG(stat_result.st_mode):
                yield self, stat_result.st_size
            else:
                yield from self._walk_directory(name, directory_fd)

    def _walk_directory(self, name: str, parent_fd: int) -> Iterator[tuple[ResolvedPath, int]]:
        directory_fd = _open_directory(name, parent_fd)
        try:
            for entry in sorted(os.scandir(directory_fd), key=lambda entry: entry.name):
                if entry.name.startswith(TEMPORARY_FILE_PREFIX) or UNSAFE_CHARACTER_PATTERN.search(entry.name):
                    continue
                child_path = replace(self, parts=(*self.parts, entry.name))
                with suppress(FileNotFoundError, PermissionError):
                    if entry.is_file(follow_symlinks=False):
                        yield child_path, entry.stat(follow_symlinks=False).st_size
                    elif entry.is_dir(follow_symlinks=False) and len(child_path.parts) < MAX_PATH_DEPTH:
                        yield from child_path._walk_directory(entry.name, directory_fd)
        finally:
            os.close(directory_fd)


def _open_directory(name: str, parent_fd: int) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)
