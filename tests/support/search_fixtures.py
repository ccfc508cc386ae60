"""Fixtures for tests of search and history."""

import io

import pytest
from django.core.management import call_command

from approvals.audit import checkpoints


@pytest.fixture
def no_checkpoint_file():
    """Delete the checkpoint file before and after the test, so that a new database is not detected as a restore."""
    checkpoints.get_checkpoint_file_path().unlink(missing_ok=True)
    yield
    checkpoints.get_checkpoint_file_path().unlink(missing_ok=True)


@pytest.fixture
def auditor(app):
    return app.create_person("auditor9", "auditor")


@pytest.fixture
def auditor_api(app, auditor):
    return app.create_api_client(auditor)


@pytest.fixture
def seeded_database(db):
    call_command("seed", runs=200, stdout=io.StringIO())
