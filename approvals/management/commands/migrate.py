"""Django's `migrate` command, which as a `SaysoCommand` refuses another application's database."""

from typing import Any

from django.core.management.commands import migrate

from approvals.management.base import SaysoCommand


class Command(SaysoCommand, migrate.Command):
    requires_system_checks = migrate.Command.requires_system_checks

    def handle(self, *args: Any, **options: Any) -> None:
        # Django records a migration after committing its tables, so an interrupted first one may be unrecorded.
        super().handle(*args, **options | {"fake_initial": True})
