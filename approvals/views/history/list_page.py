"""One page of a filtered list, with the data for its filter form and pagination links."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpRequest
from django.utils import timezone
from django.utils.http import urlencode

from approvals.gate.errors import InvalidInputError
from approvals.search.filters import Filters, InvalidFiltersError
from approvals.views.access import get_request_person

PAGE_SIZE = 50
# The pagination cursors, and the versions that a poll sends.
NON_FILTER_PARAMETERS = ("before", "after", "activity_version", "rows_version")
# Filters that only links set. The form has no fields for them, so they are displayed as removable chips.
CHIP_LABELS = {
    "submitter": "Submitted by",
    "decided_by": "Decided by",
    "decider": "Decided by a",
    "waited": "Time to decision:",
    "run": "Run",
}
WAIT_TIME_LABELS = {
    "minute": "Up to 1 min",
    "10_minutes": "1 to 10 min",
    "hour": "10 min to 1 h",
    "8_hours": "1 to 8 h",
    "day": "8 to 24 h",
    "longer": "Over a day",
}


@dataclass
class ListPage:
    name: str
    raw_filters: dict[str, str]
    filter_errors: dict[str, str] = field(default_factory=dict)
    rows: list[Any] = field(default_factory=list)
    has_newer: bool = False
    has_older: bool = False

    @classmethod
    def load_page(
        cls, request: HttpRequest, filters_class: type[Filters], deferred_fields: tuple[str, ...]
    ) -> ListPage:
        """Load the page that `request` selects with `filters_class`, without the undisplayed `deferred_fields`."""
        list_page = cls(filters_class.name, get_raw_filters(request))
        try:
            result_set = filters_class.parse_query_parameters(list_page.raw_filters).build_result_set(
                get_request_person(request)
            )
        except InvalidFiltersError as error:
            list_page.filter_errors = error.problems
        else:
            list_page._load_rows(
                partial(result_set.get_page, deferred_fields=deferred_fields),
                _parse_cursor(request, "before"),
                _parse_cursor(request, "after"),
            )
        return list_page

    def _load_rows(self, get_page: Callable[..., list[Any]], before_id: UUID | None, after_id: UUID | None) -> None:
        if after_id and len(newer_rows := get_page(after_id, PAGE_SIZE + 1, newest_first=False)) > PAGE_SIZE:
            self.rows, self.has_newer, self.has_older = newer_rows[:PAGE_SIZE][::-1], True, True
            return
        rows = get_page(before_id, PAGE_SIZE + 1, newest_first=True)
        self.rows, self.has_older = rows[:PAGE_SIZE], len(rows) > PAGE_SIZE
        self.has_newer = bool(before_id and get_page(UUID(int=max(0, before_id.int - 1)), 1, newest_first=False))

    def build_query_string(self, **overrides: Any) -> str:
        return "?" + urlencode({name: value for name, value in (self.raw_filters | overrides).items() if value})

    @property
    def links(self) -> dict[str, str]:
        cursor_links = (
            {
                "newer": self.build_query_string(after=self.rows[0].id),
                "older": self.build_query_string(before=self.rows[-1].id),
            }
            if self.rows
            else {}
        )
        return {
            "first": self.build_query_string(),
            "all": self.build_query_string(attention=""),
            "needs_attention": self.build_query_string(attention="true"),
        } | cursor_links

    @property
    def is_filtered(self) -> bool:
        return bool(self.raw_filters.keys() - {"attention", "zone"})

    @property
    def hidden_filters(self) -> list[tuple[str, str]]:
        """Return the filters that the form must submit as hidden inputs."""
        return [
            (name, value) for name, value in self.raw_filters.items() if name in (*CHIP_LABELS, "attention", "zone")
        ]

    @property
    def filter_chips(self) -> list[tuple[str, str, str]]:
        """Return (label, display value, query string without the filter) for each active filter in `CHIP_LABELS`."""
        display_values = {
            name: WAIT_TIME_LABELS.get(value, value) if name == "waited" else value
            for name, value in self.raw_filters.items()
        }
        return [
            (CHIP_LABELS[name], value, self.build_query_string(**{name: ""}))
            for name, value in display_values.items()
            if name in CHIP_LABELS
        ]

    @property
    def time_zone_override(self) -> str:
        return (
            zone_name if (zone_name := self.raw_filters.get("zone", "")) != timezone.get_current_timezone_name() else ""
        )


def get_raw_filters(request: HttpRequest) -> dict[str, str]:
    return {name: str(value) for name, value in request.GET.items() if value and name not in NON_FILTER_PARAMETERS}


def increment_uuid(identifier: UUID) -> UUID:
    return UUID(int=identifier.int + 1)


def _parse_cursor(request: HttpRequest, name: str) -> UUID | None:
    try:
        return UUID(request.GET[name]) if request.GET.get(name) else None
    except ValueError:
        raise InvalidInputError({"": f"The query parameter “{name}” is not a valid UUID."}) from None
