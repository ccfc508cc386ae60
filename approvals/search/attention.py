"""Applies `is_awaiting_person` to querysets. Even a long queue has few distinct states, so each is evaluated once."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import QuerySet, TextField, Value
from django.db.models.functions import Concat

from approvals.models import Call, Person, Role
from approvals.models.call import CallQuerySet
from approvals.rules.awaiting import AWAITING_FIELDS, is_awaiting_person

# The number of rows that `iterate_awaiting_call_ids` reads before it reads all the others.
FIRST_QUERY_ROW_COUNT = 300


def filter_awaiting_calls(person: Person | None, calls: CallQuerySet) -> CallQuerySet:
    """Return the `calls` that wait for `person` or, if `person` is None, for anybody."""
    calls = calls.filter(status__in=["pending", "unknown"])
    if not person:
        return calls
    state_key = Concat(
        *(part for field_name in AWAITING_FIELDS for part in (field_name, Value(" "))), output_field=TextField()
    )
    calls, is_awaiting = calls.filter_listed_for(person), _build_state_predicate(person)
    states = calls.order_by().values_list(state_key, *AWAITING_FIELDS).distinct()
    return calls.alias(state_key=state_key).filter(state_key__in=[key for key, *state in states if is_awaiting(*state)])


def iterate_awaiting_call_ids(person: Person, calls: QuerySet[Call]) -> Iterator[UUID]:
    """Yield the ids of the `calls` that wait for `person`. `calls` must be in ascending order of id.

    Unlike `filter_awaiting_calls`, it finds the first few without reading the whole queue.
    """
    if not person.has_role(Role.REVIEWER):
        calls = calls.filter(is_question=True)
    rows, is_awaiting = calls.values_list("id", *AWAITING_FIELDS), _build_state_predicate(person)
    first_rows = list(rows[:FIRST_QUERY_ROW_COUNT])
    yield from (call_id for call_id, *state in first_rows if is_awaiting(*state))
    if len(first_rows) == FIRST_QUERY_ROW_COUNT:
        yield from (call_id for call_id, *state in rows.filter(id__gt=first_rows[-1][0]) if is_awaiting(*state))


def _build_state_predicate(person: Person) -> Callable[..., bool]:
    """Return a memoized `is_awaiting_person` for `person` that takes the values of `AWAITING_FIELDS`."""
    people: dict[int, Person] = {}

    @cache
    def is_awaiting(*state: Any) -> bool:
        call = Call(**dict(zip(AWAITING_FIELDS, state, strict=True)))
        people.update(Person.objects.in_bulk({approval["person"] for approval in call.approvals} - people.keys()))
        return is_awaiting_person(person, call, people)

    return is_awaiting
