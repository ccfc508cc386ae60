"""The `up` command: starts and supervises the web server and the workers."""

import os
import socket
import threading
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import OperationalError, connection

from agentsite.supervisor import ChildProcess, install_stop_signal_handlers, supervise_children
from approvals.actions.site.installation import is_installed
from approvals.management.base import SaysoCommand, migrate_database
from approvals.management.database_identity import require_sayso_database
from approvals.management.startup import (
    build_welcome_message,
    sign_final_checkpoint,
    start_periodic_jobs,
    validate_installation,
)
from tools import mcp, registry

LOOPBACK_ADDRESS = "127.0.0.1"


class Command(SaysoCommand):
    help = "Run the web server and the workers, migrating first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        process_count = min(4, max(1, (os.cpu_count() or 1) // 2))
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--host", default=LOOPBACK_ADDRESS, help="the address to listen on (default: %(default)s)")
        parser.add_argument("--only", choices=["web", "worker"])
        parser.add_argument("--workers", type=int, default=1, help="worker processes (default: %(default)s)")
        parser.add_argument("--web-processes", type=int, default=process_count, help="(default: %(default)s)")

    def handle(self, *, host: str, port: int, only: str | None, workers: int, web_processes: int, **_: Any) -> None:
        has_web_server, has_workers = only != "worker", only != "web"
        registry.get_local_tools()
        mcp.validate_config()
        if has_web_server:
            require_free_port(host, port)
            store_site_url(port)
        install_stop_signal_handlers(stop_event := threading.Event())
        if not self.wait_for_schema(stop_event, can_migrate=has_web_server):
            return
        validate_installation()
        child_processes = (
            [ChildProcess("web server", "agentsite.serve", host, port, web_processes)] if has_web_server else []
        )
        child_processes += [
            ChildProcess("worker", "agentsite.cli", "work", grace_seconds=settings.SAYSO_GRACE_SECONDS)
            for _ in range(workers if has_workers else 0)
        ]
        if has_web_server and wait_until_listening(host, port, child_processes[0], stop_event):
            self.stdout.write(build_welcome_message())
            self.stdout.flush()
        connection.close()
        start_periodic_jobs()
        supervise_children(child_processes, stop_event)
        sign_final_checkpoint()

    def validate_database(self) -> None:
        """Do nothing: the database may still be starting, so `wait_for_schema` validates it."""

    def wait_for_schema(self, stop_event: threading.Event, *, can_migrate: bool) -> bool:
        last_message = ""
        while not stop_event.is_set():
            try:
                require_sayso_database()
                if can_migrate:
                    migrate_database()
                if can_migrate or is_installed():
                    return True
                message = "Waiting for a web server to migrate the database."
            except OperationalError as error:
                connection.close()
                message = f"Waiting for the database: {error}"
            if message != last_message:
                self.stderr.write(last_message := message)
            stop_event.wait(0.5)
        return False


def require_free_port(host: str, port: int) -> None:
    # The web server would share the port with another Sayso instead of failing.
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}: {error}. Pass a different --port.") from error


def store_site_url(port: int) -> None:
    settings.SAYSO_ADDRESS_FILE.write_text(local_url := f"http://{LOOPBACK_ADDRESS}:{port}")
    settings.SAYSO_URL = (os.environ.get("SAYSO_URL") or local_url).rstrip("/")


def wait_until_listening(host: str, port: int, server: ChildProcess, stop_event: threading.Event) -> bool:
    while server.process.poll() is None and not stop_event.wait(0.1):
        try:
            socket.create_connection((host, port), timeout=1).close()
        except OSError:
            continue
        return True
    return False
