"""The health check endpoint for load balancers and monitoring."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse

from approvals.models import Worker
from approvals.worker.health import find_problems


@login_not_required
def check_health(request: HttpRequest) -> JsonResponse:
    """Return the number of live workers and any problems, with status 503 if the data directory has one.

    Other problems return 200, because this process still accepts tasks and decisions.
    """
    worker_count = Worker.objects.filter_alive().count()
    if not (problems := {kind: message for kind, message in find_problems(worker_count).items() if message}):
        return JsonResponse({"status": "ok", "workers": worker_count})
    status, status_code = ("failing", 503) if "data_directory" in problems else ("degraded", 200)
    return JsonResponse({"status": status, "workers": worker_count, "problems": problems}, status=status_code)
