"""Has the indexer rewrite the entries of the denied calls that release 0.1.0 indexed with their preview."""

from typing import Any

from django.db import migrations


def invalidate_index_entries(apps: Any, editor: Any) -> None:
    denied_calls = apps.get_model("approvals", "Call").objects.filter(status="denied").exclude(preview_json="")
    indexed_runs = apps.get_model("approvals", "IndexedRun").objects.filter(id__in=denied_calls.values("run_id"))
    if indexed_runs.update(seq=0, open_turn=0):
        # The indexer finds outdated runs through the checkpoints that list them.
        apps.get_model("approvals", "IndexProgress").objects.update(checkpoint=0)


class Migration(migrations.Migration):
    dependencies = [("approvals", "0011_audiences")]

    operations = [migrations.RunPython(invalidate_index_entries)]
