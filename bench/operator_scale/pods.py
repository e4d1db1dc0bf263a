"""Simulated pods, with their scheduler and kubelets. Each agent has a loopback address of its own.

A pod does at once what it is told, so the time that passes is the operator's and the API server's.
"""

import asyncio
import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from ipaddress import IPv4Address
from urllib.parse import parse_qsl

import aiohttp

from keepstep.protocol import names
from keepstep.protocol.records import Action, Activity, Assignment, Outcome, Report, checksum_of
from keepstep.protocol.stamps import opens, outranks, stamp_of, without_stamp
from keepstep_operator.planning.lifecycle.endings import KILLED_CODE
from keepstep_operator.resource.base import Json

WRITERS = 16
_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
PATCH = {"Content-Type": "application/merge-patch+json"}
_TRAINER = {"name": "trainer", "image": "", "imageID": "", "ready": False, "restartCount": 0}
_NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No GPU."}


class SimulatedPod:
    def __init__(self, name: str, ip: str, cluster: "SimulatedPods") -> None:
        self.name, self.ip, self._cluster = name, ip, cluster
        self.report = Report(stored=True)
        self._annotated = self._sent = self._followed = ""
        self._changed = asyncio.Event()

    def annotate(self, text: str) -> None:
        self._annotated = text
        self._follow()

    def end_script(self, outcome: str, code: int) -> None:
        if self.report.outcome is None:
            self._cluster.stopped_at.setdefault(self.report.attempt, time.monotonic())
            self._say(replace(self.report, outcome=outcome, pending_exit_code=code))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 would log each request that is still held when the benchmark ends.
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, target, _ = first.split()
            self._cluster.requests[method] += 1
            query, headers = (
                dict(parse_qsl(target.partition("?")[2])),
                dict(each.split(": ") for each in lines),
            )
            if method == "PUT":
                text = (await reader.readexactly(int(headers["Content-Length"]))).decode()
                if opens(headers[names.KEY_HEADER], self._followed) and outranks(text, self._followed):
                    self._sent = text
                    self._follow()
            with suppress(TimeoutError):
                async with asyncio.timeout(int(query.get("hold", 0)) / 1000):
                    while self.report.milestone == query.get("after"):
                        await self._changed.wait()
            body = json.dumps(vars(self.report)).encode()
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    def _follow(self) -> None:
        text = self._sent if outranks(self._sent, self._annotated) else self._annotated
        if text == self._followed:
            return
        self._followed, told, stamp, report = text, _parse(without_stamp(text)), stamp_of(text), self.report
        if told.action == Action.START and (report.attempt, report.activity) != (
            told.attempt,
            Activity.TRAINING,
        ):
            now = time.time()
            report = Report(activity=Activity.TRAINING, step=1, first_step_time=now, last_step_time=now)
            report = replace(report, resumed_step=0, stored=True, can_wait=True, inexact="")
            self._cluster.note_start(told)
        self._say(
            replace(
                report,
                attempt=told.attempt,
                successor=told.successor,
                ready=told.successor is not None,
                assignment_checksum=checksum_of(text),
                assignment_lock=stamp.lock if stamp else None,
            )
        )
        if told.action == Action.STOP:
            # One worker's vote stops all, and this is how the pod that is leaving hears of it.
            for pod in (self, *self._cluster.leaving):
                pod.end_script(Outcome.STOPPED, names.EXIT_STOPPED)

    def _say(self, report: Report) -> None:
        self.report, changed, self._changed = report, self._changed, asyncio.Event()
        changed.set()


class SimulatedPods:
    """Of one namespace, which has room for so many and never gets more."""

    def __init__(
        self, api: aiohttp.ClientSession, namespace: str, room: int, first_address: IPv4Address
    ) -> None:
        self._api, self._path = api, f"/api/v1/namespaces/{namespace}/pods"
        self._addresses = (str(first_address + number) for number in range(room))
        self.running: dict[str, SimulatedPod] = {}
        self.leaving: list[SimulatedPod] = []
        self.requests = Counter[str]()
        # By attempt: when its first pod stopped.
        self.stopped_at: dict[int | None, float] = {}
        self._started = Counter[int]()
        self._starts = asyncio.Queue[float]()
        self._writers = asyncio.Semaphore(WRITERS)

    async def run(self) -> None:
        seen, version = set(), "0"
        async with asyncio.TaskGroup() as tasks:
            # A busy server ends a watch that falls behind.
            while True:
                query = {"watch": "true", "resourceVersion": version}
                async with self._api.get(
                    self._path, params=query, headers={"Accept": _ONLY_METADATA}
                ) as watch:
                    async for line in watch.content:
                        metadata = json.loads(line)["object"]["metadata"]
                        name, version = metadata["name"], metadata["resourceVersion"]
                        if name not in seen:
                            seen.add(name)
                            tasks.create_task(self._place(name))
                        if (pod := self.running.get(name)) and "deletionTimestamp" not in metadata:
                            pod.annotate(metadata["annotations"][names.ASSIGNMENT_ANNOTATION])

    async def next_start(self) -> float:
        """When the last member of the next attempt had been told to start."""
        return await self._starts.get()

    def note_start(self, told: Assignment) -> None:
        self._started[told.attempt] += 1
        if self._started[told.attempt] == len(told.cluster[names.WORKER]):
            self._starts.put_nowait(time.monotonic())

    async def evict(self, pod: SimulatedPod) -> None:
        self.leaving.append(pod)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        await self._write("POST", f"{pod.name}/eviction", eviction)

    async def kill(self, pod: SimulatedPod) -> None:
        """Its peers miss it at once."""
        for other in self.running.values():
            if other is not pod:
                other.end_script(Outcome.PEER_LOST, names.EXIT_PEER_LOST)
        killed = {**_TRAINER, "state": {"terminated": {"exitCode": KILLED_CODE}}}
        await self._write(
            "PATCH", f"{pod.name}/status", {"status": {"phase": "Failed", "containerStatuses": [killed]}}
        )

    async def remove(self, pod: SimulatedPod) -> None:
        """As its kubelet does once it has ended, unless the operator has been quicker."""
        self.leaving.clear()
        del self.running[pod.name]
        (
            await self._api.delete(f"{self._path}/{pod.name}?gracePeriodSeconds=0", raise_for_status=False)
        ).close()

    async def _place(self, name: str) -> None:
        if (ip := next(self._addresses, None)) is None:
            await self._write("PATCH", f"{name}/status", {"status": {"conditions": [_NO_ROOM]}})
            return
        pod = self.running[name] = SimulatedPod(name, ip, self)
        status = {
            "phase": "Running",
            "podIP": ip,
            "containerStatuses": [{**_TRAINER, "state": {"running": {}}}],
        }
        async with await asyncio.start_server(pod.serve, ip, names.AGENT_PORT) as server:
            await self._write(
                "POST", f"{name}/binding", {"metadata": {"name": name}, "target": {"name": name}}
            )
            await self._write("PATCH", f"{name}/status", {"status": status})
            await server.serve_forever()

    async def _write(self, method: str, path: str, body: Json) -> None:
        headers = PATCH if method == "PATCH" else None
        async with (
            self._writers,
            self._api.request(method, f"{self._path}/{path}", json=body, headers=headers) as answer,
        ):
            await answer.read()


_parse = lru_cache(maxsize=8)(Assignment.from_json)
