"""A mail server and an HTTP server on loopback that record what they receive."""

import email
import email.policy
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from tests.support.processes import find_free_port


class Inbox:
    def __init__(self):
        self.emails, self.port, self.smtp_response = [], find_free_port(), "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("absent"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.smtp_response == "250 OK":
            message_bytes = envelope.content.replace(b"\r\n", b"\n")
            self.emails.append(email.message_from_bytes(message_bytes, policy=email.policy.default))
        return self.smtp_response

    def pop_subjects(self):
        """Clear `emails` and return their sorted (recipient's local part, subject) pairs."""
        emails, self.emails = self.emails, []
        return sorted(
            (message["To"].partition("@")[0], message["Subject"].removeprefix("[Sayso] ")) for message in emails
        )


@contextmanager
def run_mail_server():
    inbox = Inbox()
    controller = Controller(inbox, hostname="127.0.0.1", port=inbox.port, ready_timeout=30)
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()


class RecordingRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=dict(self.headers), body=body))
        if self.path == "/hang":
            self.server.unblock_event.wait(30)
        status, headers = self.server.responses.pop(0) if self.server.responses else (200, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        # Echo the path, as many servers do on an error page.
        self.wfile.write(self.path.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def run_http_receiver():
    """Yield an HTTP server that appends each POST request to `server.requests`.

    It responds with the next (status, headers) pair in `server.responses`, or with 200 if there is none. A
    request to `/hang` blocks until `server.unblock_event` is set.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingRequestHandler) as server:
        server.requests, server.responses, server.unblock_event = [], [], threading.Event()
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.unblock_event.set()
        server.shutdown()
