"""The `audit check` command. Runs before Django setup, so that it neither needs nor creates an installation."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from approvals.audit.evidence_verification import InvalidEvidenceError, parse_public_keys, verify_evidence


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(prog="sayso audit check", description="Verify a run's evidence without a database.")
    parser.add_argument("evidence", type=Path, help="the ZIP file, or the directory that it was extracted to")
    parser.add_argument("--key", type=Path, required=True, help="a file with the output of `audit public-key`")
    options = parser.parse_args(arguments)
    try:
        manifest = verify_evidence(options.evidence, parse_public_keys(options.key.read_bytes()))
    except (InvalidEvidenceError, OSError) as error:
        sys.exit(f"Verification of {options.evidence} failed: {error}")
    print(
        f"The evidence verifies: {manifest['events']:,} events of run {manifest['run']['id']}, "
        f"exported by {manifest['exported_by']} at {manifest['exported_at']}."
    )
