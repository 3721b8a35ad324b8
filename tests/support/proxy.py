"""A reverse proxy on loopback, with TLS: the stand-in for Gradio's relay, and for a host's own proxy."""

import socket
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

NAME = "relay.test"
VISITOR = "203.0.113.7"  # only ever written in a header
_PER_CONNECTION = ("connection", "transfer-encoding", "date", "server")


def make_certificate(folder):
    """The file holds the key too."""
    file = folder / "proxy.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", file]
    subject = ["-subj", f"/CN={NAME}", "-addext", f"subjectAltName=DNS:{NAME}"]
    made = subprocess.run(["openssl", "req", "-x509", *key, *subject], check=True, capture_output=True)
    file.write_bytes(file.read_bytes() + made.stdout)
    return file


def resolve_to_loopback(monkeypatch):
    """For Python's clients, as `launch_chromium` arranges for the browser."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1" if host == NAME else host, *rest, **more)
    )


class Proxy(ThreadingHTTPServer):
    """Forwards what is under `prefix` to `target_port`, without the prefix, as soon as each piece arrives."""

    request_queue_size = 64

    def __init__(self, certificate, name, prefix):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url, self.prefix, self.target_port = f"https://{name}:{self.server_port}{prefix}", prefix, None
        self.trust = ssl.create_default_context(cafile=certificate)

    def client(self, **options):
        return httpx.Client(base_url=self.url, verify=self.trust, trust_env=False, timeout=60, **options)

    def handle_error(self, request, client_address):
        """Browsers drop connections as they please."""


class _Forwarding(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if not self.path.startswith(f"{self.server.prefix}/"):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        chain = ", ".join([*self.headers.get_all("x-forwarded-for", []), VISITOR])
        headers = {name.lower(): value for name, value in self.headers.items()}
        headers |= {"x-forwarded-for": chain, "x-forwarded-proto": "https"}
        with closing(HTTPConnection("127.0.0.1", self.server.target_port, timeout=120)) as upstream:
            upstream.request(self.command, self.path.removeprefix(self.server.prefix), body, headers)
            response = upstream.getresponse()
            self.send_response(response.status)
            for name, value in response.getheaders():
                if name.lower() not in _PER_CONNECTION:
                    self.send_header(name, value)
            if response.length is None:
                self.send_header("Connection", "close")
            self.end_headers()
            with suppress(HTTPException):
                while piece := response.read1():
                    self.wfile.write(piece)

    do_POST = do_HEAD = do_OPTIONS = do_GET

    def log_message(self, *unused):
        pass


@contextmanager
def running_proxy(certificate, *, name=NAME, prefix=""):
    with Proxy(certificate, name, prefix) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
