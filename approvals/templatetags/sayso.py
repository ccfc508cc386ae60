"""Template tags and filters shared by all pages: `{% load sayso %}`."""

from typing import Any

from django import template
from django.forms import BoundField
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from approvals.models import Person
from approvals.views.display import markdown, previews, status, text, units, values
from approvals.views.site_status import SiteStatus

register = template.Library()

register.filter(status.render_status_badge)
register.filter(units.render_timestamp)
register.filter(units.render_relative_time)
register.filter(units.format_duration)
register.filter(units.format_dollars)
register.filter(text.escape_hidden_characters)
register.filter(text.has_hidden_characters)
register.filter(markdown.render_markdown)
register.filter(values.render_value)
register.filter(previews.render_diff)
register.filter(previews.render_row_changes)
register.filter(values.render_fields)
register.filter(values.render_table)


@register.filter
def render_text(value: object) -> SafeString:
    return text.render_bidi_text(str(value))


@register.filter
def has_role(person: object, roles: str) -> bool:
    return isinstance(person, Person) and person.has_role(*roles.split())


@register.inclusion_tag("partials/field.html")
def render_field(bound_field: BoundField) -> dict[str, Any]:
    return {"field": bound_field}


@register.simple_tag(takes_context=True)
def get_site_status(context: template.Context) -> SiteStatus | None:
    """Return the site status for the request in `context`, or None without a query if the request is anonymous."""
    person = getattr(context.get("request"), "user", None)
    return SiteStatus.load_status(person) if isinstance(person, Person) else None


@register.simple_tag(takes_context=True)
def render_nav_link(context: template.Context, url_name: str, label: str) -> str:
    url = reverse(url_name)
    aria_current = SafeString(' aria-current="page"') if context["request"].path.startswith(url) else ""
    return format_html('<a href="{}"{}>{}</a>', url, aria_current, label)
