"""A crash-safe variant of Celery's filesystem broker.

Workers also poll the database, so a dropped message only delays a run.
"""

from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual


class Channel(filesystem.Channel):
    # Fanout stores its routes in a file, which a killed process can leave permanently corrupt.
    supports_fanout = False
    get_table = virtual.Channel.get_table

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> Any:
        # Each read sorts the whole directory, so consuming a backlog would take quadratic time.
        self._purge(queue)
        return super().basic_consume(queue, *args, **kwargs)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        try:
            return super()._get(queue)
        except ValueError:  # a partially written message, which the read has already deleted
            raise Empty from None


class Transport(filesystem.Transport):
    Channel = Channel
