"""Audiences: which reviewers could decide a call, or any call of a run.

An audience is "" for nobody, `ANY_REVIEWER`, or the sorted keys of groups, separated by spaces. It names groups and
not people, so a change of membership takes effect without a write.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from django.db.models import Q

from approvals.models.groups import fold_group_name
from approvals.models.person import Person, Role

ANY_REVIEWER = "any"
# Audiences are indexed, and an index entry on PostgreSQL holds at most 2,704 bytes.
MAX_AUDIENCE_GROUPS = 100


@dataclass(frozen=True)
class Viewer:
    """A cache key for queries on what `person` sees. It changes with their roles and groups."""

    person: Person = field(compare=False)
    identity: tuple[object, ...]

    @classmethod
    def from_person(cls, person: Person) -> Viewer:
        return cls(person, (person.pk, person.has_role(Role.AUDITOR), _get_audience_keys(person)))


def build_audience(group_names: Iterable[str]) -> str:
    """Return the audience of the reviewers in any of `group_names`. The name "" stands for every reviewer."""
    return merge_audiences(map(_compute_group_key, group_names))


def merge_audiences(audiences: Iterable[str]) -> str:
    keys = {key for audience in audiences for key in audience.split()}
    return ANY_REVIEWER if ANY_REVIEWER in keys else " ".join(sorted(keys)[:MAX_AUDIENCE_GROUPS])


def is_in_audience(person: Person, audience: str) -> bool:
    return not _get_audience_keys(person).isdisjoint(audience.split())


def build_audience_filter(person: Person) -> Q:
    """Return `is_in_audience` for `person` as a filter on the `audience` column."""
    keys = sorted(_get_audience_keys(person))
    audience_filter = Q(audience__in=keys)
    if group_keys := [key for key in keys if key != ANY_REVIEWER]:
        # Only the few audiences of several groups need the slower pattern.
        audience_filter |= Q(audience__contains=" ") & Q(audience__regex=f"(^| )({'|'.join(group_keys)})")
    return audience_filter


def build_visibility_filter(person: Person) -> Q:
    """Return `Run.is_visible_to` for `person` as a filter on the `submitter` and `audience` columns."""
    if person.has_role(Role.AUDITOR):
        return Q()
    return Q(submitter=person.pk) | build_audience_filter(person)


def _get_audience_keys(person: Person) -> frozenset[str]:
    return _compute_reviewer_keys(tuple(person.groups)) if person.has_role(Role.REVIEWER) else frozenset()


@lru_cache(maxsize=2000)
def _compute_reviewer_keys(group_names: tuple[str, ...]) -> frozenset[str]:
    return frozenset({ANY_REVIEWER, *map(_compute_group_key, group_names)})


def _compute_group_key(group_name: str) -> str:
    """Return a hash of `group_name`, which has a fixed length and needs no escaping. It is stored."""
    if not group_name:
        return ANY_REVIEWER
    return hashlib.sha256(fold_group_name(group_name).encode(errors="surrogatepass")).hexdigest()[:16]
