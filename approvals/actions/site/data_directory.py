"""Checks that the data directory exists, belongs to the database, and can store files."""

import errno
import logging
import shutil
import tempfile
import time
from pathlib import Path

from django.conf import settings
from django.db import connection

from approvals.audit import keys
from approvals.gate.policy import get_current_policy

logger = logging.getLogger(__name__)
CHECK_INTERVAL_SECONDS = 2
MIN_FREE_BYTES = 2**20
PROBE_BYTES = 4096
# /healthz shows these without a token, so they contain no path.
MISSING_MESSAGE = "The data directory (SAYSO_DATA_DIR) is missing, or its keys or its database were deleted."
MISMATCH_MESSAGE = "The data directory (SAYSO_DATA_DIR) is not the one that belongs to the database."
FULL_MESSAGE = "The data directory (SAYSO_DATA_DIR) is full."


class DataDirectoryMonitor:
    """Caches `find_data_directory_problem` for `CHECK_INTERVAL_SECONDS`, because every open page polls it."""

    def __init__(self) -> None:
        self.next_check_at = 0.0
        self._problem: str | None = None

    def find_problem(self) -> str | None:
        if (now := time.monotonic()) >= self.next_check_at:
            # Set first, so that other threads do not also wait for a slow file system.
            self.next_check_at = now + CHECK_INTERVAL_SECONDS
            previous_problem, self._problem = self._problem, find_data_directory_problem()
            if self._problem and self._problem != previous_problem:
                logger.error("%s Its path is %s.", self._problem, settings.SAYSO_DATA_DIR)
        return self._problem


data_directory_monitor = DataDirectoryMonitor()


def find_data_directory_problem() -> str | None:
    if problem := find_file_system_problem():
        return problem
    try:
        get_current_policy()  # Loading a policy compares the audit keys with the database.
    except keys.KeyMismatchError:
        return MISMATCH_MESSAGE
    return None


def find_file_system_problem() -> str | None:
    """Return a problem that can be found without the database, and that may be why the database is unavailable."""
    try:
        if not _has_loaded_keys():
            return MISMATCH_MESSAGE
        if connection.vendor == "sqlite":
            Path(connection.settings_dict["NAME"]).stat()  # Open connections would keep writing to a deleted file.
        # Free space alone would not show a quota, exhausted inodes or a read-only mount.
        with tempfile.TemporaryFile(dir=settings.SAYSO_DATA_DIR) as probe_file:
            probe_file.write(bytes(PROBE_BYTES))
        return FULL_MESSAGE if shutil.disk_usage(settings.SAYSO_DATA_DIR).free < MIN_FREE_BYTES else None
    except FileNotFoundError, NotADirectoryError:
        return MISSING_MESSAGE
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return FULL_MESSAGE
        return f"The data directory (SAYSO_DATA_DIR) cannot be used: {error.strerror}."


def _has_loaded_keys() -> bool:
    """Return True if the key files still contain the secrets that this process has loaded."""
    key_number = keys.get_active_key_number()
    try:
        secrets_by_path = {
            settings.SAYSO_KEYS_DIR / "django.key": settings.SECRET_KEY,
            settings.SAYSO_KEYS_DIR / "vault.key": settings.SAYSO_VAULT_KEY,
            keys.get_key_path(key_number): keys.read_secret(key_number).hex(),
        }
        return all(path.read_text().strip() == secret for path, secret in secrets_by_path.items())
    except ValueError:
        return False
