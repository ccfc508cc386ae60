"""Case-insensitive comparison of group names. Names are stored and displayed as they were entered."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache


def fold_group_name(group_name: str) -> str:
    """Return the form of `group_name` that is equal for all of its spellings."""
    return unicodedata.normalize("NFD", group_name).casefold()


def fold_group_names(group_names: Iterable[str]) -> frozenset[str]:
    return _fold_group_tuple(tuple(group_names))


def has_common_group(group_names: Iterable[str], other_group_names: Iterable[str]) -> bool:
    return not fold_group_names(group_names).isdisjoint(fold_group_names(other_group_names))


def is_same_group(group_name: str, other_group_name: str) -> bool:
    return fold_group_name(group_name) == fold_group_name(other_group_name)


def deduplicate_group_names(group_names: Iterable[str]) -> list[str]:
    """Return the first spelling of each non-empty name in `group_names`, in their order."""
    spellings: dict[str, str] = {}
    for group_name in filter(None, group_names):
        spellings.setdefault(fold_group_name(group_name), group_name)
    return list(spellings.values())


# Cached, because a person may have hundreds of groups, and a page tests them for each of its calls.
@lru_cache(maxsize=10_000)
def _fold_group_tuple(group_names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold_group_name, group_names))
