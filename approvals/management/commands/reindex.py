"""The `reindex` command: rebuilds the search index."""

from typing import Any

from approvals.management.base import SaysoCommand
from approvals.models import IndexedRun
from approvals.search import indexer


class Command(SaysoCommand):
    help = "Rebuild the search index and the overview's statistics from the audit trail."

    def handle(self, **_: Any) -> None:
        indexer.rebuild_index()
        self.stdout.write(f"Indexed {IndexedRun.objects.count():,} runs.")
