"""The data directory and servers of a test session. TEST_STORES=servers selects PostgreSQL and Redis."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from tests.support.processes import find_free_port, has_server_binaries, start_postgres

USE_SERVERS = os.environ.get("TEST_STORES") == "servers"
MOCK_API_PORT = find_free_port()
TEMP_DIRECTORY = Path(tempfile.mkdtemp(prefix="sayso-tests-"))
atexit.register(shutil.rmtree, TEMP_DIRECTORY, ignore_errors=True)


@cache
def get_postgres_url():
    process, database_url = start_postgres(TEMP_DIRECTORY, durable=False)
    atexit.register(process.kill_process_tree)
    return database_url


if __name__ == "__main__":
    raise SystemExit(not has_server_binaries())
