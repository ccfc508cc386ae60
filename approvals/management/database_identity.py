"""The check that keeps commands from writing to another application's database."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.management import CommandError
from django.db import connection

MIGRATIONS_TABLE = "django_migrations"
# These apps can be migrated before Sayso's first migration.
INDEPENDENT_APP_LABELS = ("auth", "contenttypes", "sessions")
MAX_LISTED_NAMES = 3
# Includes the schemas outside the search path, but not the tables of extensions such as PostGIS.
POSTGRES_TABLES_QUERY = """
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')"""


def require_sayso_database() -> None:
    """Raise CommandError unless the database is Sayso's, is empty, or has only a part of Sayso's own schema."""
    read_connection = connection.copy()
    # The command would switch a SQLite file to WAL mode, which is a write.
    read_connection.settings_dict["OPTIONS"].pop("init_command", None)
    with closing(read_connection), read_connection.cursor() as cursor:
        foreign_objects = _list_foreign_objects(cursor)
    if not foreign_objects:
        return
    summary = ", ".join(foreign_objects[:MAX_LISTED_NAMES])
    if omitted_count := len(foreign_objects[MAX_LISTED_NAMES:]):
        summary += f" and {omitted_count:,} more"
    setting_name = "DATABASE_URL" if os.environ.get("DATABASE_URL") else "SAYSO_DATA_DIR"
    raise CommandError(
        f"{setting_name} selects the database {connection.settings_dict['NAME']}, which is not Sayso's: "
        f"it has {summary}. Nothing was written to it. Set DATABASE_URL to an empty database, "
        f"in the environment or in {Path('.env').absolute()}."
    )


def _list_foreign_objects(cursor: Any) -> list[str]:
    """Describe the tables and migration records that show that the database of `cursor` is not Sayso's."""
    if cursor.db.vendor == "postgresql":
        cursor.execute(POSTGRES_TABLES_QUERY)
        table_names = {table_name for [table_name] in cursor.fetchall()}
    else:
        table_names = set(cursor.db.introspection.table_names(cursor))
    if _has_sayso_schema(cursor, table_names):
        return []
    if foreign_table_names := table_names - _get_independent_table_names():
        return [f"the table {table_name}" for table_name in sorted(foreign_table_names)]
    if MIGRATIONS_TABLE not in table_names:
        return []
    cursor.execute(f"SELECT DISTINCT app FROM {MIGRATIONS_TABLE} ORDER BY app")
    return [f"migrations of the app {label}" for [label] in cursor.fetchall() if label not in apps.app_configs]


def _has_sayso_schema(cursor: Any, table_names: set[str]) -> bool:
    # A migration record would not do: another Django project may have an app named `approvals`.
    if not {"approvals_site", "approvals_run", "approvals_call"} <= table_names:
        return False
    site_columns = cursor.db.introspection.get_table_description(cursor, "approvals_site")
    return any(column.name == "policy_version" for column in site_columns)


def _get_independent_table_names() -> set[str]:
    return {
        MIGRATIONS_TABLE,
        str(settings.CACHES["default"]["LOCATION"]),
        *(
            model._meta.db_table
            for label in INDEPENDENT_APP_LABELS
            for model in apps.get_app_config(label).get_models(include_auto_created=True)
        ),
    }
