"""The `seed` command: fills an empty database with sample data."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from tqdm import tqdm

from approvals.audit.actor import Actor
from approvals.demo import seed_policy, seed_runs
from approvals.management.base import SaysoCommand, migrate_database
from approvals.management.seeding import tools
from approvals.models import Call


class Command(SaysoCommand):
    help = "Fill an empty database with a year of sample runs, to try Sayso at scale."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--runs", type=int, default=250_000, help="run count, averaging 4 calls each (default: %(default)s)"
        )

    def handle(self, *, runs: int, **_: Any) -> None:
        if runs < 1:
            raise CommandError(f"--runs must be at least 1, not {runs}.")
        migrate_database()
        seed_policy.create_seed_policy(actor=Actor.from_command_line())
        with tqdm(total=runs, unit=" runs", disable=None) as progress_bar:
            for batch_size in seed_runs.generate_runs(runs):
                progress_bar.update(batch_size)
        seed_runs.finalize_seeding()
        call_count, pending_count = Call.objects.count(), Call.objects.filter(status="pending").count()
        self.stdout.write(f"Created {runs:,} runs with {call_count:,} calls, {pending_count:,} of them pending.")
        self.stdout.write(f"For approved calls to run, start Sayso with SAYSO_TOOLS={tools.__name__}")
