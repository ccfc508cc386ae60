"""Filters for run and call lists, shared by the pages, the API and the `export` command."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, Self
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import Q
from django.utils import timezone
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from approvals.models import Call, IndexEntry, Person, Role, Run
from approvals.models.call import OPEN_STATUSES
from approvals.search import attention, indexer, terms
from approvals.search.entries import build_person_facet
from approvals.search.paging import ResultSet
from approvals.search.time_ids import build_time_id
from approvals.search.visible_runs import find_few_visible_runs

MAX_QUERY_WORDS = 12


def _build_validation_error(message: str) -> PydanticCustomError:
    return PydanticCustomError("filter", "{message}", {"message": message})


def _validate_search_query(query: str) -> str:
    if query and not (word_count := len(terms.parse_query_terms(query))):
        raise _build_validation_error(f"The search query {query!r} must contain a letter or a digit")
    if query and word_count > MAX_QUERY_WORDS:
        raise _build_validation_error(f"The search query has {word_count} words; the maximum is {MAX_QUERY_WORDS}")
    return query


def _validate_name(name: str) -> str:
    if "\0" in name:
        raise _build_validation_error(f"The filter value {name!r} must not contain U+0000")
    return name


def _parse_date(raw_value: object) -> date:
    try:
        parsed_date = date.fromisoformat(str(raw_value).strip())
    except ValueError:
        raise _build_validation_error(
            f"{str(raw_value)[:40]!r} is not an ISO 8601 date with year, month and day, such as 2026-03-31"
        ) from None
    if not 1970 <= parsed_date.year < 3000:
        raise _build_validation_error(f"The year must be between 1970 and 2999, but is {parsed_date.year}")
    return parsed_date


def _validate_time_zone(name: str) -> str:
    try:
        return name and ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        raise _build_validation_error(f"{name!r} is not an IANA time zone name, such as Asia/Tokyo") from None


NameFilter = Annotated[str, Field(max_length=200), AfterValidator(_validate_name)]
DateFilter = Annotated[date, BeforeValidator(_parse_date)]


class InvalidFiltersError(Exception):
    def __init__(self, problems: dict[str, str]) -> None:
        self.problems = problems


class Filters(BaseModel):
    model_config = {"extra": "forbid", "str_strip_whitespace": True}
    name: ClassVar[str]

    q: Annotated[str, Field(max_length=300), AfterValidator(_validate_search_query)] = Field(
        "", description="Words from a task, arguments, a preview, a result or a comment"
    )
    tool: NameFilter = Field("", description="A tool's name")
    agent: NameFilter = Field("", description="An agent's name")
    person: NameFilter = Field("", description="Somebody who gave the task, decided or otherwise acted")
    submitter: NameFilter = Field("", description="Who gave the task")
    decided_by: NameFilter = Field("", description="Somebody who approved, rejected, edited or resolved a call")
    since: DateFilter | None = Field(None, description="The first day")
    until: DateFilter | None = Field(None, description="The last day")
    zone: Annotated[NameFilter, AfterValidator(_validate_time_zone)] = Field(
        "", description="The time zone of the days, if not UTC"
    )
    attention: bool = Field(False, description="Only what waits for you")

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, raw_filters: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in raw_filters.items() if value not in ("", None)}

    @classmethod
    def parse_query_parameters(cls, raw_filters: Mapping[str, object]) -> Self:
        """Return the validated filters for `raw_filters`. Raises `InvalidFiltersError`."""
        try:
            return cls.model_validate(dict(raw_filters))
        except ValidationError as error:
            custom_messages = {"extra_forbidden": f"There is no such filter for {cls.name}"}
            problems = {
                ".".join(
                    map(str, error_detail["loc"])
                ): f"{custom_messages.get(error_detail['type'], error_detail['msg'])}."
                for error_detail in error.errors()
            }
            raise InvalidFiltersError(problems) from None

    def to_query_parameters(self) -> dict[str, Any]:
        """Return the filters that differ from their defaults, as query parameters."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def build_result_set(self, viewer: Person | None) -> ResultSet:
        """Return the matching rows visible to `viewer`, or all of them if it is None. Raises `IndexNotReadyError`."""
        raise NotImplementedError

    def _build_date_filter(self) -> Q:
        time_zone = ZoneInfo(self.zone) if self.zone else timezone.get_current_timezone()
        dates_by_lookup = {"id__gte": self.since, "id__lt": self.until and self.until + timedelta(days=1)}
        return Q(
            **{
                lookup: build_time_id(datetime.combine(day, time(), time_zone))
                for lookup, day in dates_by_lookup.items()
                if day
            }
        )

    def _build_facets(self, *names: str) -> list[str]:
        return [terms.build_facet(name, str(value)) for name in names if (value := getattr(self, name))]

    def _build_person_facets(self) -> list[str]:
        return [
            build_person_facet(filter_name, username)
            for filter_name in ("person", "decided_by")
            if (username := getattr(self, filter_name))
        ]


class CallFilters(Filters):
    name = "calls"

    status: Call.Status | None = None
    run: UUID | None = None
    decider: Call.Decider | None = Field(None, description="Whether a person or a rule decided")
    waited: Literal["minute", "10_minutes", "hour", "8_hours", "day", "longer"] | None = Field(
        None, description="A person's decision took up to this long, and longer than the choice before"
    )

    def build_result_set(self, viewer: Person | None) -> ResultSet:
        is_selective = self.run or self.attention or self.status in OPEN_STATUSES
        few_runs = None if is_selective else find_few_visible_runs(viewer)
        if self.attention:
            calls = attention.filter_awaiting_calls(viewer, Call.objects.all())
        elif few_runs is not None:
            calls = Call.objects.filter(run__in=few_runs.values("id"))
        else:
            calls = Call.objects.filter_visible_to(viewer) if viewer else Call.objects.all()
        column_filters = {
            name: value for name in ("status", "run", "tool", "decider") if (value := getattr(self, name))
        }
        calls = calls.filter(self._build_date_filter(), **column_filters)
        required_terms = [
            *chain(*terms.parse_query_terms(self.q)),
            *self._build_facets("agent", "submitter", "waited"),
            *self._build_person_facets(),
        ]
        if not required_terms and few_runs is not None:
            return ResultSet(calls, has_few_rows=True)
        # Table indexes cover one filter column each, and none covers the submitter, as more would slow every write.
        if not required_terms and (is_selective or (len(column_filters) < 2 and not _build_owner_facets(viewer))):
            return ResultSet(calls, has_only_recent_rows=self.attention)
        indexer.refresh_index_for_read()
        # These facets narrow the search before any row is read. The index misses a quarantine's status changes.
        required_terms += _build_owner_facets(viewer) + self._build_facets("tool", "decider")
        required_terms += self._build_facets("status") if self.status not in ("unknown", "cancelled") else []
        calls = calls.filter(
            id__in=IndexEntry.objects.filter(terms__contains_terms=required_terms).values("subject_id")
        )
        return ResultSet(
            calls,
            candidate_rows=Call.objects.filter(self._build_date_filter()),
            has_only_recent_rows=self.attention,
            has_few_rows=few_runs is not None,
        )


class RunFilters(Filters):
    name = "runs"

    status: Run.Status | None = None

    def build_result_set(self, viewer: Person | None) -> ResultSet:
        runs = None if self.attention else find_few_visible_runs(viewer)
        has_few_rows = runs is not None
        if runs is None:
            runs = Run.objects.filter_visible_to(viewer) if viewer else Run.objects.all()
        runs = runs.filter(self._build_date_filter(), **({"status": self.status} if self.status else {}))
        if self.attention:
            runs = runs.filter(id__in=attention.filter_awaiting_calls(viewer, Call.objects.all()).values("run_id"))
        # Each term group may match a different entry of the run. Every entry of the run has the `run_facets`.
        term_groups = [
            *terms.parse_query_terms(self.q),
            *([facet] for facet in self._build_person_facets() + self._build_facets("tool")),
        ]
        if not (run_facets := self._build_facets("agent", "submitter")) and not term_groups:
            return ResultSet(runs, has_only_recent_rows=self.attention, has_few_rows=has_few_rows)
        indexer.refresh_index_for_read()
        for term_group in term_groups or [[]]:
            entries = IndexEntry.objects.filter(
                terms__contains_terms=[*term_group, *run_facets, *_build_owner_facets(viewer)]
            )
            runs = runs.filter(id__in=entries.values("run_id"))
        return ResultSet(
            runs,
            candidate_rows=Run.objects.filter(self._build_date_filter()),
            has_only_recent_rows=self.attention,
            has_few_rows=has_few_rows,
        )


def _build_owner_facets(viewer: Person | None) -> list[str]:
    """Return a list with the owner facet if `viewer` may view only their own runs, otherwise an empty list."""
    return (
        [terms.build_facet("owner", str(viewer.pk))]
        if viewer and not viewer.has_role(Role.REVIEWER, Role.AUDITOR)
        else []
    )
