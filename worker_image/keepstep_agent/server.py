"""The agent's read-only routes: /metrics, /status, and /ready for the startup probe."""

import socket
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, read_assignment
from keepstep_agent.config import Config
from keepstep_agent.metrics import WorkerCollector

Answer = tuple[HTTPStatus, str, bytes]


def make_server(config: Config, folder: AttemptFolder) -> ThreadingHTTPServer:
    registry = CollectorRegistry()
    registry.register(WorkerCollector(config, folder))

    def ready() -> Answer:
        # A launcher does its own waiting, and starts the script sooner than a probe would.
        is_ready = config.has_launcher or (
            folder.report().resumed_step is not None and (config.role == names.EVALUATOR or _peers_resolve())
        )
        return HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", b""

    return _Server(
        config.host,
        config.port,
        {
            "/metrics": lambda: (HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)),
            "/status": lambda: (HTTPStatus.OK, "application/json", folder.report().to_json().encode()),
            "/ready": ready,
        },
    )


def _peers_resolve() -> bool:
    """TensorFlow backs off for seconds from a name that did not resolve at its first try."""
    assignment = read_assignment()
    if assignment is None or not assignment.cluster:
        return False
    try:
        for address in (each for addresses in assignment.cluster.values() for each in addresses):
            socket.getaddrinfo(*address.rsplit(":", 1))  # type: ignore[arg-type]
    except OSError:
        return False
    return True


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, routes: Mapping[str, Callable[[], Answer]]) -> None:
        self.routes = routes
        super().__init__((host, port), _Handler, bind_and_activate=False)
        self.socket.close()
        both = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self.socket = socket.create_server((host, port), family=family, dualstack_ipv6=both)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        status, content_type, body = route() if route else (HTTPStatus.NOT_FOUND, "text/plain", b"")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""
