"""Atomic file writes and deletes, with a lock per path.

A failure before the rename raises ToolError, because the file is unchanged. A later OSError propagates.
"""

import fcntl
import os
import secrets
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tools.errors import ToolError
from tools.files.paths import TEMPORARY_FILE_PREFIX, ResolvedPath

LOCK_FILE_COUNT = 64
LOCK_TIMEOUT_SECONDS = 20


@contextmanager
def lock_path(resolved_path: ResolvedPath, workspace: Path) -> Iterator[None]:
    """Acquire an exclusive lock for `resolved_path`.

    Lock files are stored in the parent of `workspace`, which all machines share, and never in a shared folder.
    """
    canonical_path = os.fsencode(resolved_path.root.resolve().joinpath(*resolved_path.parts)).lower()
    lock_file_path = workspace.parent / ".locks" / str(zlib.crc32(canonical_path) % LOCK_FILE_COUNT)
    with resolved_path.translate_os_errors():
        lock_file_path.parent.mkdir(parents=True, exist_ok=True)
        lock_file = lock_file_path.open("ab")
    with lock_file:
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            with resolved_path.translate_os_errors(), suppress(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise ToolError(
                    f"Locking {resolved_path} timed out after {LOCK_TIMEOUT_SECONDS} seconds: "
                    "another run is changing the file. Retry the call."
                )
            time.sleep(0.01)
        yield


def write_file_atomically(resolved_path: ResolvedPath, data: bytes) -> None:
    with ExitStack() as stack:
        with resolved_path.translate_os_errors():
            directory_fd = stack.enter_context(resolved_path.open_parent_directory(create=True))
            temporary_name = stack.enter_context(
                _create_temporary_file(directory_fd, data, target_name=resolved_path.name)
            )
            os.replace(temporary_name, resolved_path.name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
        os.fsync(directory_fd)


def unlink_file(resolved_path: ResolvedPath) -> None:
    with ExitStack() as stack:
        with resolved_path.translate_os_errors():
            directory_fd = stack.enter_context(resolved_path.open_parent_directory())
            os.unlink(resolved_path.name, dir_fd=directory_fd)
        os.fsync(directory_fd)


@contextmanager
def _create_temporary_file(directory_fd: int, data: bytes, target_name: str) -> Iterator[str]:
    """Write `data` to a synced temporary file with the owner and permissions of `target_name`, and yield its name."""
    temporary_name = TEMPORARY_FILE_PREFIX + secrets.token_hex(8)
    file_descriptor = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory_fd)
    try:
        with os.fdopen(file_descriptor, "wb") as file:
            with suppress(FileNotFoundError):
                target_stat = os.stat(target_name, dir_fd=directory_fd, follow_symlinks=False)
                # A rename needs no permission on the target file, so it would replace a read-only one.
                if not target_stat.st_mode & 0o222:
                    raise PermissionError(0, "the file is marked read-only")
                for user_id, group_id in ((-1, target_stat.st_gid), (target_stat.st_uid, -1)):
                    with suppress(PermissionError):
                        os.fchown(file_descriptor, user_id, group_id)
                os.fchmod(file_descriptor, stat.S_IMODE(target_stat.st_mode) & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file_descriptor)
        yield temporary_name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary_name, dir_fd=directory_fd)
