"""Django settings for tests: Sayso's own, with temporary stores and the mock API."""

import os

from tests import environment as test_environment

os.environ.update(
    SAYSO_DATA_DIR=str(test_environment.TEMP_DIRECTORY / "data"),
    SAYSO_TOOLS="tests.support.probe_tools",
    SAYSO_URL="http://127.0.0.1:8000",
    ANTHROPIC_API_KEY="mock-api-key",
    ANTHROPIC_BASE_URL=f"http://127.0.0.1:{test_environment.MOCK_API_PORT}",
    DATABASE_URL=test_environment.get_postgres_url() if test_environment.USE_SERVERS else "",
    # Set to empty strings so that a developer's `.env` cannot point the tests at real services.
    REDIS_URL="",
    EMAIL_URL="",
    SAYSO_MCP_CONFIG="",
)

from agentsite.settings import *  # noqa: F403

if not test_environment.USE_SERVERS:
    # A file, as in production: an in-memory database locks differently.
    DATABASES["default"]["TEST"] = {"NAME": str(test_environment.TEMP_DIRECTORY / "test.sqlite3")}  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
