"""Detection of duplicate calls (same tool and arguments), such as a second refund of one order."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from approvals.models import Call, Person, Run

DUPLICATE_WINDOW = timedelta(days=30)
MAX_DUPLICATES = 3
EXECUTED_FILTER = Q(status__in=["running", "succeeded", "unknown"]) | Q(may_have_acted=True)
WAITING_FILTER = Q(status__in=["pending", "approved"], may_have_acted=False)


def _filter_recent_calls(duplicate_keys: Sequence[str]) -> QuerySet[Call]:
    # Call ids start with a 48-bit timestamp in milliseconds, so an id range selects by creation time.
    min_call_id = UUID(int=int((timezone.now() - DUPLICATE_WINDOW).timestamp() * 1000) << 80)
    return Call.objects.filter(gated=True, likeness__in=duplicate_keys, id__gte=min_call_id)


def list_duplicate_calls(call: Call, person: Person) -> list[dict[str, Any]]:
    """Return up to `MAX_DUPLICATES` recent duplicates of `call`: executed calls first, then newest first.

    A duplicate in a run that is not visible to `person` has `is_visible=False`, and is displayed without a link.
    It is not omitted, because a reviewer must not repeat a payment that a rule or another group approved.
    """
    other_calls = _filter_recent_calls([call.likeness]).exclude(id=call.id).order_by("-id")
    if not (call.gated and other_calls.exists()):
        return []
    columns = ("id", "status", "run_id", "created_at", "finished_at", "submitter_id", "run__audience")
    rows = [
        row
        for status_filter in (EXECUTED_FILTER, WAITING_FILTER)
        for row in other_calls.filter(status_filter).values(*columns)[:MAX_DUPLICATES]
    ][:MAX_DUPLICATES]
    return [
        row | {"is_visible": Run(submitter_id=row["submitter_id"], audience=row["run__audience"]).is_visible_to(person)}
        for row in map(dict, rows)
    ]


def count_duplicate_calls(calls: Sequence[Call]) -> Counter[str]:
    """Count the recent executed or waiting calls for each duplicate key of `calls`, including `calls` themselves."""
    matching_calls = _filter_recent_calls([call.likeness for call in calls]).filter(EXECUTED_FILTER | WAITING_FILTER)
    return Counter(dict(matching_calls.values_list("likeness").annotate(count=Count("*"))))
