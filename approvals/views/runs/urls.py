"""URL routes of the run pages."""

from django.urls import path

from approvals.views.runs import run_actions, run_detail, task

urlpatterns = [
    path("new", task.create_task, name="new_task"),
    path("new/abilities", task.show_agent_capabilities, name="agent_capabilities"),
    path("runs/<uuid:run_id>", run_detail.show_run, name="run"),
    path("runs/<uuid:run_id>/changes", run_detail.poll_run, name="run_changes"),
    path("runs/<uuid:run_id>/before/<int:seq>", run_detail.show_earlier_turns, name="run_earlier_turns"),
    path("queue/<uuid:call_id>/in-place", run_detail.show_inline_call, name="inline_call"),
    path("runs/<uuid:run_id>/files/<path:path>", run_detail.download_workspace_file, name="run_file"),
    path("runs/<uuid:run_id>/cancel", run_actions.cancel_run, name="run_cancel"),
    path("runs/<uuid:run_id>/follow-up", run_actions.submit_follow_up, name="run_follow_up"),
    path("runs/<uuid:run_id>/go-on", run_actions.continue_run, name="run_continue"),
    path("runs/<uuid:run_id>/resume-auto-approval", run_actions.resume_auto_approval, name="run_resume_auto_approval"),
]
