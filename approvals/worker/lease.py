"""Renews this worker's lease, and determines which other workers are alive."""

import socket
import time
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from uuid import UUID

import psutil
from django.conf import settings
from django.db.models import Q
from django.db.models.functions import Now

from approvals.db.connections import acquire_connection
from approvals.models import Call, Worker

HEARTBEATS_PER_LEASE = 5
EXPIRED_WORKER_RETENTION = timedelta(days=1)


class WorkerLease:
    def __init__(self, worker_id: UUID) -> None:
        self.worker_id, self.heartbeat_interval_seconds = worker_id, settings.SAYSO_LEASE_SECONDS / HEARTBEATS_PER_LEASE
        self._last_heartbeat_at = self._connected_since = float("-inf")

    def renew_lease(self) -> None:
        """Extend the lease by `SAYSO_LEASE_SECONDS`. Bypasses the connection pool, which may be exhausted."""
        lease_until = Now() + timedelta(seconds=settings.SAYSO_LEASE_SECONDS)
        if not Worker.objects.filter(id=self.worker_id).update(lease_until=lease_until):
            Worker.objects.create(
                id=self.worker_id,
                host=get_host_id(),
                pid=psutil.Process().pid,
                lease_until=lease_until,
                lease_seconds=settings.SAYSO_LEASE_SECONDS,
            )
        if (now := time.monotonic()) - self._last_heartbeat_at > 2 * self.heartbeat_interval_seconds:
            self._connected_since = now
        self._last_heartbeat_at = now

    def release_lease(self) -> None:
        with acquire_connection():
            Worker.objects.filter(id=self.worker_id).delete()

    def get_live_worker_ids(self) -> set[UUID]:
        """Return the ids of the workers whose runs must not be taken over."""
        queried_at = time.monotonic()
        with acquire_connection():
            worker_rows = list(Worker.objects.annotate(is_alive=Q(lease_until__gt=Now())).values_list("id", "is_alive"))
        # After a database outage every lease has expired, so other workers first get time to renew theirs.
        # The outage may have begun and ended during the query above.
        can_trust_expiry = (
            time.monotonic() - self._last_heartbeat_at
            < 2 * self.heartbeat_interval_seconds
            < queried_at - self._connected_since
        )
        return {self.worker_id, *(worker_id for worker_id, is_alive in worker_rows if is_alive or not can_trust_expiry)}


class LeaseMonitor:
    """Ends the leases that outlast their duration because the database's clock was set back."""

    def __init__(self) -> None:
        # The monotonic time by which each `(worker id, lease_until)` must have been renewed.
        self._deadlines: dict[tuple[UUID, datetime], float] = {}

    def poll_leases(self) -> None:
        lease_rows = list(Worker.objects.filter_alive().values_list("id", "lease_until", "lease_seconds"))
        now = time.monotonic()
        self._deadlines = {
            (worker_id, lease_until): self._deadlines.get((worker_id, lease_until), now + lease_seconds)
            for worker_id, lease_until, lease_seconds in lease_rows
        }
        for (worker_id, lease_until), deadline in self._deadlines.items():
            if deadline <= now:
                Worker.objects.filter(id=worker_id, lease_until=lease_until).update(lease_until=Now())


def delete_dead_local_workers() -> None:
    """Delete the workers on this host whose process has exited. A remote worker may merely be suspended."""
    with acquire_connection():
        local_workers = Worker.objects.filter(host=get_host_id()).values_list("id", "pid")
        if dead_worker_ids := [worker_id for worker_id, pid in local_workers if not _is_process_running(pid)]:
            Worker.objects.filter(id__in=dead_worker_ids).delete()


def delete_expired_workers() -> None:
    with acquire_connection():
        referenced_ids = Call.objects.filter(status="unknown", worker_id__isnull=False).values("worker_id")
        Worker.objects.filter(lease_until__lt=Now() - EXPIRED_WORKER_RETENTION).exclude(id__in=referenced_ids).delete()


@cache
def get_host_id() -> str:
    """Return an id that is equal only for processes in one PID namespace. Containers can share a host name."""
    boot_id_path, namespace_path = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    pid_scope = (
        f"{boot_id_path.read_text().strip()} {namespace_path.readlink()}" if psutil.LINUX else int(psutil.boot_time())
    )
    return f"{socket.gethostname()[:200]} {pid_scope}"


def _is_process_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
