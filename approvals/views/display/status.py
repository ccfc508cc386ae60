"""Rendering of a run or call status as a badge."""

from django.utils.html import format_html
from django.utils.safestring import SafeString

_STATUSES_BY_CSS_CLASS = {
    "success": ("succeeded", "completed"),
    "warning": ("pending", "waiting", "stopped"),
    "danger": ("failed", "rejected", "denied", "unknown", "damaged"),
    "info": ("approved", "running", "queued"),
}
_CSS_CLASS_BY_STATUS = {
    status: css_class for css_class, statuses in _STATUSES_BY_CSS_CLASS.items() for status in statuses
}


def render_status_badge(status: str) -> SafeString:
    return format_html('<span class="badge status {}">{}</span>', _CSS_CLASS_BY_STATUS.get(status, ""), status)
