"""URL patterns for timelines, verification results, evidence and the site log."""

from django.urls import path

from approvals.views.audit import evidence, site_log, timeline

urlpatterns = [
    path("runs/<uuid:run_id>/timeline", timeline.show_timeline, name="timeline"),
    path("runs/<uuid:run_id>/verdict", timeline.show_verification_result, name="verification_result"),
    path("runs/<uuid:run_id>/evidence", evidence.show_or_download_evidence, name="evidence"),
    path("public-key", evidence.download_public_key, name="public_key"),
    path("log", site_log.show_site_log, name="site_log"),
]
