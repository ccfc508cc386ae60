"""The site status in every page header: the queue length, the pause switch, worker liveness and storage."""

from dataclasses import dataclass, field
from functools import lru_cache
from zlib import crc32

from django.db import models

from approvals.actions.site.data_directory import data_directory_monitor
from approvals.db.compiled_queries import CompiledQuery
from approvals.gate.policy import get_current_policy
from approvals.models import Call, Person, Role, Site, Worker
from approvals.models.audience import Viewer

# Every open tab polls the count, so the query stops counting above this value.
MAX_QUEUE_COUNT = 999


class _RowCount(models.Subquery):
    template = "(SELECT count(*) FROM (%(subquery)s) counted)"
    output_field = models.IntegerField()


@lru_cache(maxsize=1000)
def _compile_status_query(viewer: Viewer) -> CompiledQuery:
    waiting_calls = Call.objects.filter_in_queue().filter_listed_for(viewer.person)
    # The order of the index `call_in_queue`. Without it, PostgreSQL may scan the table until it reaches the limit.
    queue_count = _RowCount(waiting_calls.order_by("tool").values("tool")[: MAX_QUEUE_COUNT + 1])
    return CompiledQuery(
        lambda: Site.objects.values_list(
            "policy_version",
            queue_count if viewer.person.has_role(Role.REVIEWER, Role.AUDITOR) else models.Value(0),
            models.Exists(Worker.objects.filter_alive()),
        )
    )


@dataclass(frozen=True)
class SiteStatus:
    # Display text, such as "12" or "999+". Empty if the queue is empty or the person may not see it.
    queue_count_label: str
    is_paused: bool
    pause_reason: str
    has_worker: bool
    data_directory_problem: str | None = field(default_factory=data_directory_monitor.find_problem)

    @classmethod
    def load_status(cls, person: Person) -> SiteStatus:
        [[policy_version, queue_count, has_worker]] = _compile_status_query(Viewer.from_person(person))()
        policy = get_current_policy(policy_version)
        count_label = f"{MAX_QUEUE_COUNT}+" if queue_count > MAX_QUEUE_COUNT else str(queue_count or "")
        return cls(count_label, policy.is_paused, policy.pause_reason, has_worker)

    @property
    def version(self) -> str:
        return str(crc32(ascii(self).encode()))
