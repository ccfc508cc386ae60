"""The `sayso` command, which is also `manage.py`."""

import os
import sys

from django.core.management import execute_from_command_line

lazy from approvals.management import evidence_cli


def main() -> None:
    if sys.argv[1:3] == ["audit", "check"]:
        # Loading the settings would create a data directory and keys.
        evidence_cli.main(sys.argv[3:])
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agentsite.settings")
    execute_from_command_line()


if __name__ == "__main__":
    main()
