"""The web server: `python -m agentsite.serve HOST PORT PROCESSES`. `up` starts it."""

import gc
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from importlib import import_module
from typing import Any

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

# Each thread keeps one database connection.
THREADS_PER_PROCESS = 12


class WebServer(Granian):  # type: ignore[misc, valid-type]
    def signal_handler_interrupt(self, *args: Any, **kwargs: Any) -> None:
        # Granian's handler takes a lock, so a second signal that interrupts the handler would deadlock the process.
        if not self.interrupt_signal:
            super().signal_handler_interrupt(*args, **kwargs)


def load_application(target: str) -> Callable[..., object]:
    application = import_module(target).application
    import_module("agentsite.urls")
    gc.freeze()
    gc.set_threshold(5000, 2, 10)
    return partial(handle_request, application)


def handle_request(application: Callable[..., Any], *wsgi_arguments: object) -> Iterable[bytes]:
    """Call `application` with `wsgi_arguments`, and return a non-streaming response's body as a list.

    Granian sends a list at once but streams other iterables, which takes a quarter of a small request's time.
    """
    response = application(*wsgi_arguments)
    if getattr(response, "streaming", True):
        return response
    with closing(response):
        return [response.content]


def main(host: str, port: str, process_count: str) -> None:
    server = WebServer(
        "agentsite.wsgi",
        address=host,
        port=int(port),
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=int(process_count),
        blocking_threads=THREADS_PER_PROCESS,
        blocking_threads_idle_timeout=600,
        backpressure_timeout=10_000,
        workers_kill_timeout=10,
        log_level=LogLevels.error,
    )
    server.serve(target_loader=load_application)


if __name__ == "__main__":
    main(*sys.argv[1:])
