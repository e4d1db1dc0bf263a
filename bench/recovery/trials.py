"""One job on the local cluster, from its creation to its removal."""

import json
import os
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from bench.recovery import manifests
from bench.recovery.manifests import DESK, LABEL, MACHINE, SHARED, Json, Workload
from bench.recovery.timeline import Step
from keepstep_client import local
from keepstep_client.errors import CommandError, KeepstepError
from keepstep_client.local.commands import run
from keepstep_client.manifests import eviction

STOCK = "stock"
PATIENCE_SECONDS = 240
_KINDS = "trainingjobs,jobs,services,pods,configmaps"


class Cluster:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = {**os.environ, **env}
        self.node = self("get", "nodes", "--output=jsonpath={.items[-1].metadata.name}")

    def __call__(self, *arguments: str, stdin: Json | None = None) -> str:
        return run("kubectl", *arguments, env=self.env, stdin=json.dumps(stdin) if stdin else "")

    def create(self, *items: Json) -> None:
        self("create", "--filename=-", stdin={"apiVersion": "v1", "kind": "List", "items": items})

    def offer(self, machines: int | None) -> None:
        """So many workers with shards have room from now on. Those that run already are not affected."""
        amount = {MACHINE: None if machines is None else str(machines)}
        status = json.dumps({"status": {"capacity": amount, "allocatable": amount}})
        self("patch", "node", self.node, "--subresource=status", f"--patch={status}")

    def remove(self, selector: str) -> None:
        """Without a grace period, in which the workers would save once more."""
        self("delete", _KINDS, f"--selector={selector}", "--grace-period=1")
        self("delete", "pods", f"--selector={selector}", "--grace-period=1")


@contextmanager
def local_cluster(*, torch: bool = False) -> Iterator[Cluster]:
    was_up = local.is_up()
    try:
        cluster = Cluster(local.up(lambda _: None, torch=torch))
        cluster.remove(LABEL)
        try:
            cluster.create(manifests.scripts(), manifests.desk(cluster.node))
            cluster("wait", "--for=condition=Ready", f"pod/{DESK}", "--timeout=120s")
            yield cluster
        finally:
            cluster.remove(LABEL)
            cluster.offer(None)
    finally:
        if not was_up:
            local.down()


class Trial:
    def __init__(self, cluster: Cluster, side: str) -> None:
        self._cluster, self._side = cluster, side
        self.name = f"bench-{side}-{uuid.uuid4().hex[:6]}"
        self.steps: list[Step] = []

    def until(self, holds: Callable[[list[Step]], object]) -> None:
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        while not (self.steps and holds(self.steps)):
            if time.monotonic() > give_up_at:
                logs = self._cluster("logs", f"--selector={LABEL}={self.name}", "--prefix", "--tail=20")
                raise KeepstepError(f"{self.name} is stuck after {len(self.steps)} steps:\n{logs}")
            time.sleep(0.1)

    def evict(self, index: int) -> None:
        """Does nothing while that worker has no pod."""
        label = "batch.kubernetes.io/job-completion-index" if self._side == STOCK else "keepstep.dev/index"
        for pod in self.placed_pods(f"{label}={index}"):
            self.evict_pod(pod)

    def evict_pod(self, pod: str) -> None:
        route = f"/api/v1/namespaces/default/pods/{pod}/eviction"
        try:
            self._cluster("create", "--raw", route, "--filename=-", stdin=eviction(pod))
        except CommandError as error:
            if "NotFound" not in str(error):
                raise

    def placed_pods(self, *labels: str) -> list[str]:
        """Those that have a node, and are not on their way out."""
        selector = ",".join((f"{LABEL}={self.name}", *labels))
        return [
            pod["metadata"]["name"]
            for pod in json.loads(self._cluster("get", "pods", f"--selector={selector}", "-ojson"))["items"]
            if pod["spec"].get("nodeName")
            and pod["status"]["phase"] in ("Pending", "Running")
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def in_folder(self, program: str, file: str) -> str:
        """Runs a program on a file of the folder that the workers share."""
        return self._cluster("exec", DESK, "--", program, f"{SHARED}/{self.name}/{file}")


@contextmanager
def started(cluster: Cluster, side: str, workload: Workload) -> Iterator[Trial]:
    trial = Trial(cluster, side)
    folder, in_desk = f"{SHARED}/{trial.name}", ("exec", DESK, "--")
    cluster(*in_desk, "install", "-d", "--mode=777", folder)
    cluster(*in_desk, "install", "--mode=666", "/dev/null", f"{folder}/timeline")
    follow = ("kubectl", *in_desk, "tail", "--follow=name", "--lines=+1", f"{folder}/timeline")
    quiet = subprocess.DEVNULL
    with subprocess.Popen(follow, env=cluster.env, stdout=subprocess.PIPE, stderr=quiet, text=True) as tail:

        def read() -> None:
            for number, at, process, workers in map(str.split, tail.stdout or ()):
                trial.steps.append(Step(int(number), float(at), process, int(workers)))

        (reader := threading.Thread(target=read)).start()
        try:
            build = manifests.indexed_job if side == STOCK else manifests.training_job
            cluster.create(*build(trial.name, workload, cluster.node))
            yield trial
        finally:
            tail.kill()
            reader.join()
            cluster.remove(f"{LABEL}={trial.name}")
            cluster(*in_desk, "rm", "-rf", folder)
