"""The implementation of the SQL tools. Every process imports this module, so it imports no database driver."""

import os

DATABASE_SETTING_PREFIX = "SAYSO_SQL_"


def get_database_urls() -> dict[str, str]:
    """Return the URL of each database that can be granted to an agent, keyed by database name."""
    setting_names = sorted(
        name for name in os.environ if name.startswith(DATABASE_SETTING_PREFIX) and name != DATABASE_SETTING_PREFIX
    )
    return {
        name.removeprefix(DATABASE_SETTING_PREFIX).lower(): url
        for name in setting_names
        if (url := os.environ[name].strip())
    }
