"""The `pause` command: stops gated calls from starting."""

from argparse import ArgumentParser
from typing import Any

from approvals.actions.site.pause import set_pause_state
from approvals.audit.actor import Actor
from approvals.management.base import SaysoCommand, migrate_database


class Command(SaysoCommand):
    help = "Prevent gated calls from starting until `resume`. Decisions are still accepted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--reason", default="", help="shown on every page")

    def handle(self, *, reason: str, **options: Any) -> None:
        migrate_database()
        has_changed = set_pause_state(True, reason, actor=Actor.from_command_line())
        self.stdout.write(
            f"Sayso is {'now' if has_changed else 'already'} paused: no gated call starts until `resume`."
        )
