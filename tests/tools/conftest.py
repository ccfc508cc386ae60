"""Fixtures for tool tests: a tool context, a TLS certificate and local HTTP servers."""

import datetime
import ipaddress
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tools import ToolContext


@pytest.fixture
def tool_context(tmp_path):
    workspace = tmp_path / "workspace" / "1"
    workspace.mkdir(parents=True)
    return ToolContext(workspace, "key-1")


@pytest.fixture(scope="session")
def tls_certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1 and api.example.com."""
    private_key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject_name, one_day = x509.Name.from_rfc4514_string("CN=Sayso tests"), datetime.timedelta(days=1)
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("api.example.com")]
    builder = x509.CertificateBuilder(
        subject_name, subject_name, private_key.public_key(), 1, now - one_day, now + one_day
    )
    alternative_names = x509.SubjectAlternativeName(hosts)
    signed_certificate = builder.add_extension(alternative_names, critical=False).sign(private_key, hashes.SHA256())
    pem_encoding, pem_path = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "server.pem"
    private_key_pem = private_key.private_bytes(
        pem_encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    pem_path.write_bytes(signed_certificate.public_bytes(pem_encoding) + private_key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_path)
    return SimpleNamespace(path=str(pem_path), server_context=context)


class RoutingRequestHandler(BaseHTTPRequestHandler):
    def dispatch_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        route = self.server.routes.get(self.path.partition("?")[0], (404, {}, b"No such page"))
        if response := route(self) if callable(route) else route:
            status, headers, body = response
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = dispatch_request

    def log_message(self, *arguments):
        pass


@pytest.fixture
def http_server_factory():
    """A function that starts an HTTP server for `routes`.

    A route is (status, headers, body), or a function of the request that returns such a tuple or None.
    """
    servers = []

    def start_server(routes, tls_context=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), RoutingRequestHandler)
        server.socket = tls_context.wrap_socket(server.socket, server_side=True) if tls_context else server.socket
        server.routes, server.requests, server.host = routes, [], f"127.0.0.1:{server.server_port}"
        server.url = f"http{'s' * bool(tls_context)}://{server.host}"
        server.handle_error = lambda *request: None
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        servers.append(server)
        return server

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
