"""The agent's routes. /metrics, /status and /ready only read; /assignment takes the operator's key."""

import errno
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.clipping import status_answer
from keepstep.protocol.folder import (
    SENT_ASSIGNMENT,
    AttemptFolder,
    assignment_text,
    read_assignment,
    read_record,
    write_text,
)
from keepstep.protocol.names import JOB_METRIC_LABELS
from keepstep.protocol.records import (
    STEP_DURATION_BOUNDS,
    Assignment,
    Progress,
    StoreState,
    checksum_of,
    origin_of,
)
from keepstep.protocol.stamps import opens, outranks, stamp_of
from keepstep_agent.config import Config
from keepstep_agent.status import Status

Answer = tuple[HTTPStatus, str, bytes]
Route = Callable[[Mapping[str, str]], Answer]

LONGEST_HOLD_SECONDS = 60
# All of a pod's annotations together may have no more.
ASSIGNMENT_BYTES = 256 * 1024
HOLD_POLL_SECONDS = 0.025
LABELS = [*JOB_METRIC_LABELS, "role", "index"]


def make_server(config: Config, current: Callable[[], Status]) -> ThreadingHTTPServer:
    registry = CollectorRegistry()
    registry.register(_WorkerCollector(config, lambda: current().folder))

    def ready(_: Mapping[str, str]) -> Answer:
        # A launcher does its own waiting, and starts the script sooner than a probe would.
        if config.has_launcher:
            is_ready = current().folder.path.exists()
        else:
            report = current().report(live=True)
            is_restored = report.resumed_step is not None and not report.preparing
            is_ready = is_restored and (config.slot.role == names.EVALUATOR or _peers_resolve())
        return HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", b""

    def status(query: Mapping[str, str]) -> Answer:
        """With `after` and `hold`, the answer waits so many milliseconds for another milestone than that."""
        hold = query.get("hold", "")
        seconds = min(int(hold[:9]) / 1000, LONGEST_HOLD_SECONDS) if hold.isdecimal() else 0
        give_up_at = time.monotonic() + seconds
        report = current().report(live=True)
        while report.milestone == query.get("after") and time.monotonic() < give_up_at:
            time.sleep(HOLD_POLL_SECONDS)
            report = current().report(live=True)
        report, told = replace(report, origin=origin_of(config.job_uid, *config.slot)), assignment_text()
        if told:
            stamp = stamp_of(told)
            report = replace(
                report, assignment_checksum=checksum_of(told), assignment_lock=stamp.lock if stamp else None
            )
        return HTTPStatus.OK, "application/json", status_answer(report).encode()

    def metrics(_: Mapping[str, str]) -> Answer:
        return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)

    routes: dict[str, Route] = {"/metrics": metrics, names.STATUS_ROUTE: status, "/ready": ready}
    return _Server(config.host, config.port, routes)


def taken_port(config: Config) -> int | None:
    """One of the pod's ports that something else listens on, as can happen on the host's network."""
    for port in filter(None, (config.port, config.peer_port)):
        try:
            _listen(config.host, port).close()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return port
    return None


def _listen(host: str, port: int) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=both)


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
    def __init__(self, host: str, port: int, routes: Mapping[str, Route]) -> None:
        self.routes, self.assigning = routes, threading.Lock()
        super().__init__((host, port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = _listen(host, port)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # the operator does not wait for an answer that it no longer needs
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        route = self.server.routes.get(path, lambda _: (HTTPStatus.NOT_FOUND, "text/plain", b""))
        self._answer(*route(dict(parse_qsl(query))))

    def do_PUT(self) -> None:
        """Answers as /status does, whose checksum tells whether the assignment is the one that counts."""
        path, _, query = self.path.partition("?")
        if refusal := self._take_assignment() if path == names.ASSIGNMENT_ROUTE else HTTPStatus.NOT_FOUND:
            self._answer(refusal, "text/plain", b"")
        else:
            self._answer(*self.server.routes[names.STATUS_ROUTE](dict(parse_qsl(query))))

    def _take_assignment(self) -> HTTPStatus | None:
        size = self.headers.get("Content-Length", "")[:9]
        if not size.isdecimal() or int(size) > ASSIGNMENT_BYTES:
            return HTTPStatus.BAD_REQUEST
        body = self.rfile.read(int(size))
        if not opens(self.headers.get(names.KEY_HEADER, ""), assignment_text()):
            return HTTPStatus.FORBIDDEN
        try:
            Assignment.from_json(text := body.decode())
        except (ValueError, TypeError, AttributeError):
            return HTTPStatus.BAD_REQUEST
        # On a full disk the operator sees the old checksum, and sets the annotation.
        with self.server.assigning, suppress(OSError):
            if outranks(text, assignment_text()):
                write_text(Path(os.environ[names.POD_DIR], SENT_ASSIGNMENT), text)
        return None

    def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""


class _WorkerCollector(Collector):
    """Reads the pod's folder at each scrape."""

    def __init__(self, config: Config, current: Callable[[], AttemptFolder]) -> None:
        self._current = current
        self._labels = [config.job, config.namespace, *map(str, config.slot)]

    def collect(self) -> Iterator[Metric]:
        # A value that is not known yet has no series: a step of 0 would look like a restart from scratch.
        folder = self._current()
        progress = read_record(folder.progress, Progress)
        if progress and progress.step is not None:
            yield self._gauge("keepstep_step", "Steps finished.", progress.step)
            yield from self._training(progress)
        store = read_record(folder.store_state, StoreState) or StoreState()
        yield self._gauge("keepstep_storage_error", "1 while storing or restoring fails.", bool(store.error))
        yield self._counter(
            "keepstep_checkpoints_skipped", "Superseded before the store could take them.", store.skipped
        )
        if (checkpoint := CheckpointId.parse(store.checkpoint or "")) and store.checkpoint_time:
            about = "the latest checkpoint that this pod committed or restored."
            yield self._gauge("keepstep_checkpoint_step", f"The step of {about}", checkpoint.step)
            yield self._gauge(
                "keepstep_checkpoint_timestamp_seconds", f"The commit time of {about}", store.checkpoint_time
            )

    def _training(self, progress: Progress) -> Iterator[Metric]:
        yield self._counter("keepstep_examples", "Examples that this pod trained on.", progress.examples)
        yield self._counter(
            "keepstep_step_wait_seconds", "The part of the steps' time in all-reduces.", progress.wait_seconds
        )

        durations = HistogramMetricFamily("keepstep_step_duration_seconds", "Time per step.", labels=LABELS)
        bounds = [*map(floatToGoString, STEP_DURATION_BOUNDS), "+Inf"]
        buckets = list(zip(bounds, accumulate(progress.duration_counts), strict=True))
        durations.add_metric(self._labels, buckets, progress.duration_sum)
        yield durations

        logged = GaugeMetricFamily("keepstep_metric", "The latest logged value.", labels=[*LABELS, "name"])
        for name, value in progress.metrics.items():
            logged.add_metric([*self._labels, name], float(value))
        yield logged

    def _gauge(self, name: str, documentation: str, value: float) -> Metric:
        gauge = GaugeMetricFamily(name, documentation, labels=LABELS)
        gauge.add_metric(self._labels, value)
        return gauge

    def _counter(self, name: str, documentation: str, value: float) -> Metric:
        counter = CounterMetricFamily(name, documentation, labels=LABELS)
        counter.add_metric(self._labels, value)
        return counter
