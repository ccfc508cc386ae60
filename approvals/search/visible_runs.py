"""An indexed lookup for a reviewer who sees few runs. An ordered scan would read the whole table for one page."""

from django.db import connection
from django.db.models import Q, QuerySet

from approvals.models import Person, Role, Run
from approvals.models.audience import is_in_audience

# Above this, visible rows are frequent enough for an ordered scan, and too many to sort.
MAX_SORTED_RUNS = 4000
# A skip scan of the index `run_by_audience`: one seek for each distinct value.
# SQLite uses a partial index only if the query repeats its condition.
DISTINCT_AUDIENCES_SQL = """
    WITH RECURSIVE audiences (audience) AS (
        SELECT min(audience) FROM approvals_run WHERE audience > ''
        UNION ALL
        SELECT (SELECT min(audience) FROM approvals_run WHERE audience > '' AND audience > audiences.audience)
        FROM audiences WHERE audience IS NOT NULL)
    SELECT audience FROM audiences WHERE audience IS NOT NULL"""


def find_few_visible_runs(viewer: Person | None) -> QuerySet[Run] | None:
    """Return the runs visible to `viewer` if that is a reviewer who sees at most `MAX_SORTED_RUNS`, else None."""
    if not viewer or viewer.has_role(Role.AUDITOR) or not viewer.has_role(Role.REVIEWER):
        return None
    with connection.cursor() as cursor:
        cursor.execute(DISTINCT_AUDIENCES_SQL)
        audiences = [audience for [audience] in cursor.fetchall() if is_in_audience(viewer, audience)]
    runs = Run.objects.filter(Q(submitter=viewer.pk) | Q(audience__gt="", audience__in=audiences))
    return None if runs[MAX_SORTED_RUNS:].exists() else runs
