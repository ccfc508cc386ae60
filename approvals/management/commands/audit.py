"""The `audit` command: verifies the audit trail, manages its keys, and exports evidence."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any
from uuid import UUID

from django.core.management import CommandError
from tqdm import tqdm

from approvals.actions.runs.evidence import build_evidence_file_name, export_evidence
from approvals.actions.site.installation import is_installed
from approvals.actions.site.keys import adopt_keys, rotate_audit_key
from approvals.audit import keyring, keys
from approvals.audit.actor import Actor
from approvals.audit.verification import AuditTrailVerification
from approvals.management.base import SaysoCommand


class Command(SaysoCommand):
    help = "Verify the audit trail, manage its keys, and export evidence."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subparsers = parser.add_subparsers(dest="subcommand", required=True)
        subparsers.add_parser("verify", help="verify the entire audit trail, and list each damaged run")
        subparsers.add_parser("rotate-key", help="create a new audit key for all later events")
        subparsers.add_parser("adopt-keys", help="register this data directory's django.key and vault.key")
        subparsers.add_parser("public-key", help="print the keys that verify evidence")
        evidence_parser = subparsers.add_parser("evidence", help="export a run as signed evidence")
        evidence_parser.add_argument("run", type=UUID, help="the id of the run")
        evidence_parser.add_argument("--output", "-o", type=Path, help="(default: sayso-evidence-ID.zip)")
        # Registered only for --help: agentsite.cli runs it without loading settings.
        subparsers.add_parser("check", help="verify evidence using only the public key")

    def handle(self, *, subcommand: str, **options: Any) -> None:
        if not is_installed():
            raise CommandError("The database schema is missing or outdated. Check DATABASE_URL, or run `migrate`.")
        if subcommand == "verify":
            self.verify_audit_trail()
        elif subcommand == "rotate-key":
            key_number = rotate_audit_key(actor=Actor.from_command_line())
            self.stdout.write(
                f"The active audit key is {keys.get_key_path(key_number)}. Back it up, and keep the old keys."
            )
        elif subcommand == "adopt-keys":
            adopt_keys(actor=Actor.from_command_line())
            self.stdout.write("Every process needs this data directory's django.key and vault.key. Restart them all.")
        elif subcommand == "public-key":
            self.stdout.write(keyring.export_public_keys())
        else:
            self.write_evidence_file(
                options["run"], options["output"] or Path(build_evidence_file_name(options["run"]))
            )

    def write_evidence_file(self, run_id: UUID, path: Path) -> None:
        evidence_buffer = export_evidence(run_id, actor=Actor.from_command_line())
        try:
            with path.open("xb") as file:
                file.write(evidence_buffer.getbuffer())
        except OSError as error:
            raise CommandError(f"Cannot write the evidence file {path}: {error.strerror}.") from error
        self.stdout.write(str(path))

    def verify_audit_trail(self) -> None:
        finding_count = 0
        with tqdm(unit=" events", unit_scale=True, leave=False, disable=None) as progress_bar:

            def update_progress(verified_count: int, total_count: int) -> None:
                progress_bar.total = total_count
                progress_bar.update(verified_count - progress_bar.n)

            for finding in (verification := AuditTrailVerification(update_progress)):
                finding_count += 1
                progress_bar.clear()
                self.stdout.write(f"run {finding.run_id}: {finding.problem}" if finding.run_id else finding.problem)
        for event in verification.restore_gaps.restore_events:
            self.stdout.write(
                f"The database was restored from a backup (recorded {event.at:%Y-%m-%d %H:%M} UTC). "
                "Events between that backup and the restore are missing from the audit trail."
            )
        counts_text = (
            f"{verification.event_count:,} events, {verification.run_count:,} runs, "
            f"{verification.checkpoint_count:,} checkpoints"
        )
        if finding_count:
            raise CommandError(f"The audit trail is damaged. Findings: {finding_count:,}. Checked: {counts_text}.")
        self.stdout.write(f"The audit trail is intact. Checked: {counts_text}.")
