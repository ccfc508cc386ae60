"""The `get_items` filter. In a template, `mapping.items` resolves to the key "items", which arguments often have."""

from collections.abc import Iterable, Mapping

from django import template

register = template.Library()


@register.filter
def get_items(mapping: Mapping[str, object]) -> Iterable[tuple[str, object]]:
    return mapping.items()
