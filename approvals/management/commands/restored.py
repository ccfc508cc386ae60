"""The `restored` command: prevents repeated side effects after a database restore."""

from typing import Any

from approvals.actions.site.restores import recover_after_restore
from approvals.audit.actor import Actor
from approvals.management.base import SaysoCommand, migrate_database


class Command(SaysoCommand):
    help = "Run this after every restore from a backup, before `up`, so that no call executes twice."

    def handle(self, **options: Any) -> None:
        migrate_database()
        recovery = recover_after_restore(actor=Actor.from_command_line())
        self.stdout.write(
            f"Calls that may have run since the backup, now unknown and in the queue: {recovery.call_count:,}"
        )
        self.stdout.write(f"Runs whose further gated calls all require review: {recovery.run_count:,}")
        for run_id in recovery.damaged_run_ids:
            self.stderr.write(f"run {run_id} is damaged, so it will not resume.")
        self.stdout.write("A password that was replaced since the backup needs a new link: `sayso adduser NAME`.")
        self.stdout.write(
            "Sayso is paused, and sign-ins and tokens are suspended. Start it, then sign in as an admin "
            f"through this link to confirm the restore: {recovery.confirmation_link}"
        )
