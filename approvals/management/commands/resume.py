"""The `resume` command: ends a pause."""

from typing import Any

from approvals.actions.site.pause import set_pause_state
from approvals.actions.site.restores import detect_restore
from approvals.audit.actor import Actor
from approvals.management.base import SaysoCommand, migrate_database


class Command(SaysoCommand):
    help = "End a pause, so that approved calls run."

    def handle(self, **options: Any) -> None:
        migrate_database()
        detect_restore()
        has_changed = set_pause_state(False, actor=Actor.from_command_line())
        self.stdout.write("Resumed: approved calls run again." if has_changed else "Sayso is not paused.")
