"""URL patterns for the run and call lists, their exports and the overview."""

from django.urls import path

from approvals.search.filters import CallFilters, RunFilters
from approvals.views.history import lists, overview

urlpatterns = [
    path("runs", lists.list_runs, name="runs"),
    path("runs/changes", lists.poll_run_list, name="runs_changes"),
    path("runs/export", lists.export_filtered_rows, {"filters_class": RunFilters}, name="export_runs"),
    path("calls", lists.list_calls, name="calls"),
    path("calls/export", lists.export_filtered_rows, {"filters_class": CallFilters}, name="export_calls"),
    path("overview", overview.show_overview, name="overview"),
]
