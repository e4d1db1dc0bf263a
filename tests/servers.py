"""Real servers for integration tests, on free loopback ports. They need no root."""

import http.client
import os
import secrets
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from keepstep_client.local import clients, programs
from keepstep_client.local.commands import succeeds, tail, wait_until
from keepstep_client.local.native.api_server import LOOPBACK, configure


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def _serving(command: list[str], folder: Path, ready: Callable[[], bool], env=None) -> Iterator[None]:
    name, log = command[0], folder / f"{command[0]}.log"
    with log.open("a") as output:
        process = subprocess.Popen(
            command,
            env={"PATH": str(programs.SERVERS.install()), "HOME": str(folder), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def started() -> bool:
        assert process.poll() is None, f"{name} exited:\n{tail(log.read_text())}"
        return ready()

    try:
        wait_until(started, seconds=120, otherwise=f"{name} did not start; see {log}")
        yield
    finally:
        process.kill()
        process.wait()


@dataclass(frozen=True)
class ApiServer:
    kubeconfig: Path
    env: dict[str, str]  # the whole environment, with an administrator's kubectl and helm


@contextmanager
def api_server(folder: Path) -> Iterator[ApiServer]:
    """etcd and kube-apiserver with RBAC. Nothing schedules or runs pods, or collects garbage."""
    programs.CLIENTS.install()
    port, etcd_port, peer_port = free_ports(3)
    server = configure(folder, LOOPBACK, port, (etcd_port, peer_port))
    admin = server.authority.issue("admin", group="system:masters")
    kubeconfig = server.authority.kubeconfig(clients.kubeconfig(folder), server.url, admin)
    env = {**os.environ, **clients.environment(folder)}
    command = [
        *server.command,
        "--disable-admission-plugins=ServiceAccount",  # no controller makes a namespace's default account
        "--endpoint-reconciler-type=none",  # a loopback address is no valid endpoint
    ]

    def ready() -> bool:
        paths = ("/readyz", "/api/v1/namespaces/default")
        return all(succeeds("kubectl", "get", "--raw", path, env=env) for path in paths)

    with _serving(server.etcd_command, folder, lambda: True), _serving(command, folder, ready):
        yield ApiServer(kubeconfig, env)


class MinioServer:
    """Keeps its port, keys and data from `stop` to the next `start`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (self._port,) = free_ports(1)
        self._running = ExitStack()
        self.endpoint = f"http://{LOOPBACK}:{self._port}"
        self.access_key = secrets.token_hex(8)
        self.secret_key = secrets.token_hex(16)

    def start(self) -> None:
        self.stop()
        command = ["minio", "server", f"--address={LOOPBACK}:{self._port}", str(self._folder / "data")]
        env = {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self._running.enter_context(_serving(command, self._folder, self._ready, env))

    def stop(self) -> None:
        self._running.close()

    def _ready(self) -> bool:
        with closing(http.client.HTTPConnection(LOOPBACK, self._port, timeout=5)) as connection:
            try:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == http.client.OK
            except OSError:
                return False


@contextmanager
def minio_server(folder: Path) -> Iterator[MinioServer]:
    """A MinIO without buckets."""
    folder.mkdir(parents=True, exist_ok=True)
    server = MinioServer(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()
