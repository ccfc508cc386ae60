"""The `export` command: writes filtered calls or runs to standard output."""

import os
import sys
from argparse import ArgumentParser
from typing import Any, get_args

from approvals.audit.actor import Actor
from approvals.gate.errors import InvalidInputError
from approvals.management.base import SaysoCommand
from approvals.search import export, indexer
from approvals.search.filters import CallFilters, Filters, InvalidFiltersError, RunFilters

FILTER_CLASSES: dict[str, type[Filters]] = {"calls": CallFilters, "runs": RunFilters}
# The `attention` filter depends on the signed-in person, and a command has none.
FILTER_OPTIONS = {
    name: field
    for filter_class in FILTER_CLASSES.values()
    for name, field in filter_class.model_fields.items()
    if name != "attention"
}


class Command(SaysoCommand):
    help = "Write the calls or runs that match to standard output. The export is recorded in the audit trail."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("list", choices=FILTER_CLASSES)
        parser.add_argument("--format", choices=get_args(export.ExportFormat), default="csv")
        for name, field in FILTER_OPTIONS.items():
            parser.add_argument(f"--{name.replace('_', '-')}", help=field.description)

    def handle(self, **options: Any) -> None:
        try:
            filters = FILTER_CLASSES[options["list"]].parse_query_parameters(
                {name: options[name] for name in FILTER_OPTIONS}
            )
        except InvalidFiltersError as error:
            raise InvalidInputError(error.problems) from None
        indexer.index_pending_changes()
        try:
            sys.stdout.buffer.writelines(
                export.stream_export(filters, options["format"], actor=Actor.from_command_line())
            )
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Python's flush at exit would raise again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
