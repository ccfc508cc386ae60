"""URL routes of the review pages."""

from django.urls import path

from approvals.views.review import batch, call_detail, decisions, queue

urlpatterns = [
    path("queue", queue.show_queue, name="queue"),
    path("queue/changes", queue.poll_queue, name="queue_changes"),
    path("queue/batch", batch.review_batch, name="batch"),
    path("queue/<uuid:call_id>", call_detail.show_call, name="call"),
    path("queue/<uuid:call_id>/changes", call_detail.poll_call, name="call_changes"),
    path("queue/<uuid:call_id>/decision", decisions.submit_decision, name="call_decision"),
    path("queue/<uuid:call_id>/edit", decisions.edit_call, name="call_edit"),
    path("queue/<uuid:call_id>/resolution", decisions.submit_resolution, name="call_resolution"),
    path("queue/<uuid:call_id>/answer", decisions.submit_answer, name="call_answer"),
]
