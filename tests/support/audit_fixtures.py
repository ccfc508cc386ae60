"""Fixtures for tests of the audit trail."""

import pytest

from approvals.audit import keys


@pytest.fixture
def isolated_data_directory(settings, tmp_path):
    """A per-test data directory, so that the next test does not detect the database rollback as a restore."""
    settings.SAYSO_DATA_DIR, keys_directory = tmp_path, settings.SAYSO_KEYS_DIR
    yield
    for rotated_key_path in keys_directory.glob("audit-[2-9].key"):
        rotated_key_path.unlink()
    keys.read_secret.cache_clear()
    keys.derive_signing_key.cache_clear()
    keys.set_active_key_number(1)
