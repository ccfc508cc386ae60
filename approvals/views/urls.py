"""URL routes of all pages."""

from django.urls import include, path

from approvals.views import health, home

urlpatterns = [
    path("healthz", health.check_health),
    path("", home.redirect_to_landing_page, name="home"),
    path("pulse", home.poll_site_status, name="site_status"),
    path("", include("approvals.views.review.urls")),
    path("", include("approvals.views.runs.urls")),
    path("", include("approvals.views.history.urls")),
    path("", include("approvals.views.audit.urls")),
    path("", include("approvals.views.admin.urls")),
    path("", include("approvals.views.accounts.urls")),
]
