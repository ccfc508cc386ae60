"""Measure `search_files` over a shared folder of small files, with and without rules on `read_file`.

    python -m benchmarks.file_search

Times are seconds of processor time, the best of three searches that match nothing.
"""

import os
import tempfile
import time
import uuid
from pathlib import Path

import django

from tools import Grants, ToolContext
from tools.builtin.files import search_files
lazy from approvals.actions.accounts.people import create_person
lazy from approvals.actions.config import rules
lazy from approvals.actions.runs.submission import Task, build_run
lazy from approvals.audit.actor import Actor
lazy from approvals.gate.file_rules import build_file_rules
lazy from approvals.gate.policy import get_current_policy
lazy from approvals.gate.run_transaction import RunTransaction
lazy from approvals.management.base import migrate_database
lazy from approvals.models import Call

FILE_COUNTS, RULE_COUNTS, ROUND_COUNT = (1000, 10_000), (0, 1, 10), 3


def main():
    with tempfile.TemporaryDirectory() as data_directory, tempfile.TemporaryDirectory() as shared_directory:
        os.environ.update(SAYSO_DATA_DIR=data_directory, DATABASE_URL="", DJANGO_SETTINGS_MODULE="agentsite.settings")
        os.environ["SAYSO_FOLDER_DOCS"] = shared_directory
        django.setup()
        migrate_database()
        for file_count in FILE_COUNTS:
            create_files(Path(shared_directory, str(file_count)), file_count)
        actor = Actor.from_command_line()
        person = create_person("submitter1", ["submitter"], [], actor=actor)
        for rule_count in range(max(RULE_COUNTS) + 1):
            if rule_count in RULE_COUNTS:
                for file_count in FILE_COUNTS:
                    seconds = measure_search_seconds(person, f"docs/{file_count}")
                    print(f"{rule_count:>2} rules {file_count:>6,} files {seconds:.2f} s")
            condition = f'input.path.contains("/private{rule_count}/")'
            rules.create_rule(
                {"name": "Private", "tool": "read_file", "action": "deny", "when": condition}, actor=actor
            )


def create_files(directory, file_count):
    directory.mkdir()
    for index in range(file_count):
        (directory / f"{index}.txt").write_text("One line of an ordinary report.\n" * 64)


def measure_search_seconds(person, path):
    policy, call = get_current_policy(), Call(id=uuid.uuid7(), tool="search_files", status="running")
    run = build_run(Task("Search."), "Search.", person, policy)
    run_transaction = RunTransaction(run, [], policy)
    run_transaction.calls.append(call)
    file_rules = build_file_rules(run_transaction, call.id)
    context = ToolContext(run.workspace, "key", Grants(folders=("docs",)), file_rules=file_rules)
    durations = []
    for _ in range(ROUND_COUNT):
        start_time = time.process_time()
        assert search_files(context, "absent", path) == "0 matches for 'absent'.\n"
        durations.append(time.process_time() - start_time)
    return min(durations)


if __name__ == "__main__":
    main()
