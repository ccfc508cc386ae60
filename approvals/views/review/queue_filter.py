"""Filtering and ordering of the queue: unknown calls first, then pending calls, each oldest first."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.http import HttpRequest

from approvals.db.compiled_queries import CompiledQuery
from approvals.gate.errors import InvalidInputError
from approvals.models import Call
from approvals.models.audience import Viewer
from approvals.models.call import CallQuerySet
from approvals.search.attention import iterate_awaiting_call_ids
from approvals.views.access import get_request_person
from tools.results import sanitize_text

ColumnFactory = Callable[[], Sequence[Any]]
COLUMN_BY_FILTER = {"tool": "tool", "agent": "agent_name", "submitter": "submitter__username", "run": "run_id"}


class QueueFilter:
    """The queue's filters, parsed from the query string. Links between calls preserve them."""

    page_size = 100

    def __init__(self, request: HttpRequest) -> None:
        self.person = get_request_person(request)
        raw_values = {
            name: sanitize_text(request.GET.get(name, ""))[:200] for name in (*COLUMN_BY_FILTER, "mine", "after")
        }
        self.values = {name: value for name, value in raw_values.items() if value}
        try:
            self.values |= {name: str(UUID(raw_values[name])) for name in ("run", "after") if raw_values[name]}
        except ValueError:
            raise InvalidInputError({"": "The query parameter “run” or “after” is not a valid UUID."}) from None
        # Every input that determines which calls match.
        self.cache_key = (self.query_string, Viewer.from_person(self.person))

    def __hash__(self) -> int:
        return hash(self.cache_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QueueFilter) and self.cache_key == other.cache_key

    @property
    def query_string(self) -> str:
        return f"?{urlencode(self.values)}" if self.values else ""

    def filter_calls(self, status: str) -> CallQuerySet:
        """Return the calls with `status` that match every filter except `mine`, oldest first."""
        lookups = {column: self.values[name] for name, column in COLUMN_BY_FILTER.items() if name in self.values}
        # A range instead of equality keeps `status` in the sort order, which only the status index provides.
        # Otherwise PostgreSQL may scan years of terminal calls in primary key order.
        queryset = Call.objects.filter(status__range=(status, status), is_question=False, **lookups)
        if status == "pending" and "after" in self.values:
            queryset = queryset.filter(id__gt=self.values["after"])
        return queryset.filter_listed_for(self.person).order_by("status", "id")

    def _list_awaiting_call_ids(self, status: str, limit: int) -> list[UUID]:
        return list(islice(iterate_awaiting_call_ids(self.person, self.filter_calls(status)), limit))

    def fetch_page_rows(self, build_columns: ColumnFactory) -> list[Sequence[Any]]:
        """Return one page of rows with the columns from `build_columns`, plus one pending row if a next page exists."""
        row_limits = (("unknown", self.page_size),) * ("after" not in self.values) + (("pending", self.page_size + 1),)
        if "mine" not in self.values:
            return [row for status, limit in row_limits for row in _compile_query(self, status, limit, build_columns)()]
        call_ids = [call_id for status, limit in row_limits for call_id in self._list_awaiting_call_ids(status, limit)]
        # In descending order, "unknown" precedes "pending".
        return list(Call.objects.filter(id__in=call_ids).order_by("-status", "id").values_list(*build_columns()))

    def find_next_call_id(self, decided_call: Call | None = None, status: str = "unknown") -> UUID | None:
        """Return the id of the call after `decided_call`, which was listed under `status`, wrapping to the start."""
        unknown_calls, pending_calls = self.filter_calls("unknown"), self.filter_calls("pending")
        querysets = [unknown_calls, pending_calls]
        if decided_call:
            later_querysets = (
                [unknown_calls.filter(id__gt=decided_call.id), pending_calls]
                if status == "unknown"
                else [pending_calls.filter(id__gt=decided_call.id)]
            )
            querysets = [*later_querysets, *(queryset.exclude(id=decided_call.id) for queryset in querysets)]
        return next((call_id for calls in querysets for call_id in iterate_awaiting_call_ids(self.person, calls)), None)


@lru_cache(maxsize=2000)
def _compile_query(queue_filter: QueueFilter, status: str, limit: int, build_columns: ColumnFactory) -> CompiledQuery:
    """Compile the query for the first `limit` calls with `status` in `queue_filter`, with `build_columns`.

    Cached, because every open queue page polls once a second.
    """
    return CompiledQuery(lambda: queue_filter.filter_calls(status).values_list(*build_columns())[:limit])
