"""The API's rate limits as one worker knows them. Each applies to one model, and workers share them in the database."""

import time
from datetime import timedelta
from functools import partial
from typing import Any

from django.utils import timezone

from approvals.db.compiled_queries import CompiledQuery
from approvals.gate.run_transaction import RunTransaction
from approvals.models import ModelRateLimit

_rate_limits_query = CompiledQuery(lambda: ModelRateLimit.objects.values_list("model", "expires_at", "duration"))


class RateLimits:
    def __init__(self) -> None:
        # Monotonic times by model, so that setting the clock back extends no limit.
        self.deadlines: dict[str, float] = {}
        self._loaded_rows: set[tuple[Any, ...]] = set()

    def get_remaining_seconds(self, model: str) -> float:
        return max(0, self.deadlines.get(model, 0) - time.monotonic())

    def record_rate_limit(self, run_transaction: RunTransaction, duration: timedelta) -> None:
        """Limit the run's model for `duration`: on this worker at once, and on the others after the commit."""
        rate_limit = ModelRateLimit(run_transaction.run.model, run_transaction.now + duration, duration)
        self._extend_deadline(rate_limit.model, duration)
        run_transaction.extra_writes["rate_limit"] = partial(_store_rate_limit, rate_limit)

    def load_rate_limits(self) -> None:
        """Apply the limits that other workers have stored. Each row is compared with the clock only once."""
        rows = set(map(tuple, _rate_limits_query()))
        for model, expires_at, duration in rows - self._loaded_rows:
            self._extend_deadline(model, min(expires_at - timezone.now(), duration))
        self._loaded_rows = rows

    def _extend_deadline(self, model: str, duration: timedelta) -> None:
        self.deadlines[model] = max(self.deadlines.get(model, 0), time.monotonic() + duration.total_seconds())


def _store_rate_limit(rate_limit: ModelRateLimit) -> None:
    ModelRateLimit.objects.bulk_create([rate_limit], ignore_conflicts=True)
    ModelRateLimit.objects.filter(model=rate_limit.model, expires_at__lt=rate_limit.expires_at).update(
        expires_at=rate_limit.expires_at, duration=rate_limit.duration
    )
