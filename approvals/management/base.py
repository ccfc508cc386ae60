"""The base class and migration helper of Sayso's management commands."""

import fcntl
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError

from approvals.actions.site.installation import is_installed
from approvals.audit.keys import KeyMismatchError
from approvals.gate.errors import ActionError
from approvals.management.database_identity import require_sayso_database
from tools.errors import ToolLoadError
from tools.secrets import redact_secrets


class SaysoCommand(BaseCommand):
    """A command that refuses another application's database, and reports user-correctable errors as one line."""

    # System checks would import every view module.
    requires_system_checks: Any = []

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            self.validate_database()
            return super().execute(*args, **options)
        except (ActionError, ToolLoadError, KeyMismatchError) as error:
            raise CommandError(error) from error
        except OperationalError as error:
            raise CommandError(redact_secrets(f"The database is unavailable: {error}")) from error

    def validate_database(self) -> None:
        require_sayso_database()


def migrate_database() -> None:
    """Migrate the database if needed. A file lock serializes processes that start concurrently."""
    with (settings.SAYSO_DATA_DIR / "migrate.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not is_installed():
            call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
