"""An HTTP proxy on loopback that spoils the requests it is told to."""

import http.client
import socket
import struct
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("reset", "stall", "403", "503", "cut request", "cut answer", "lost answer")
_CODES = {"403": "AccessDenied", "503": "SlowDown", "507": "XMinioStorageFull"}


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` names what happens to a request. A stall lasts until `heal`, and then passes."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.spoiled, self.healed = [], threading.Event()
        self.fault = lambda method, path: None

    def spoil(self, fault, method=None, containing=""):
        self.healed = threading.Event()
        self.fault = lambda verb, path: fault if method in (None, verb) and containing in path else None

    def heal(self):
        self.fault = lambda method, path: None
        self.healed.set()

    def handle_error(self, request, client_address):
        """Clients hang up on us all the time."""


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        healed = self.server.healed
        if fault := self.server.fault(self.command, self.path):
            self.server.spoiled.append(fault)
        if fault == "stall":
            healed.wait()
        if fault in _CODES:
            error = f'<?xml version="1.0"?><Error><Code>{_CODES[fault]}</Code><Message>no</Message></Error>'
            self._answer(int(fault), [("Content-Type", "application/xml")], error.encode())
        elif fault == "web page":
            self._answer(200, [("Content-Type", "text/html")], b"<html><body>Welcome</body></html>")
        elif fault == "reset":
            self._reset()
        else:
            self._forward(body, fault)

    do_GET = do_PUT = do_POST = do_DELETE = do_HEAD = _serve  # noqa: N815

    def _forward(self, body, fault):
        with closing(http.client.HTTPConnection(self.server.upstream, timeout=60)) as upstream:
            cut = fault == "cut request"
            upstream.request(
                self.command, self.path, body[: len(body) // 2] if cut else body, dict(self.headers)
            )
            if cut:
                return self._reset()
            answer = upstream.getresponse()
            content = answer.read()
        if fault == "lost answer":
            return self._reset()
        headers = [
            each for each in answer.getheaders() if each[0] not in ("Content-Length", "Transfer-Encoding")
        ]
        return self._answer(answer.status, headers, content, cut=fault == "cut answer")

    def _answer(self, status, headers, content, cut=False):
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", len(content)), ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)

    def _reset(self):
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *_):
        pass


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
