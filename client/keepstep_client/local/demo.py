"""`keepstep demo`: a job on the local cluster loses a node, takes it back, and ends as a calm run."""

import copy
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import NamedTuple

import yaml
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from keepstep.protocol import names
from keepstep.protocol.records import Report
from keepstep.protocol.status import JobPhase
from keepstep_client import assets
from keepstep_client.errors import CommandError, KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.local import commands, lifecycle
from keepstep_client.manifests import eviction
from keepstep_client.status import JobStatus, pod_of
from keepstep_client.text import some

MANIFEST = "examples/fashion-elastic.yaml"
JOB, CALM_JOB = "fashion", "fashion-calm"
OURS = f"{names.GROUP}/demo=true"
PODS = "/api/v1/namespaces/default/pods"
# For this share of its steps the job trains before it loses the node, and again before that returns.
SHARE = 0.1
POLL_SECONDS = 0.5
STALL_SECONDS = 300


class _Step(NamedTuple):
    job: JobStatus
    number: int
    total: int
    workers: int


def run_demo(*, keep: bool) -> None:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    # A cluster that the user started holds their work, so only the demo's jobs are removed from it.
    was_up = lifecycle.is_up()
    demo = None
    try:
        demo = _Demo(lifecycle.up(console.print), console)
        console.print(summary(demo.train(), demo.checksum(JOB), demo.checksum(CALM_JOB)), style="bold")
    finally:
        if keep and demo:
            command = shlex.quote(sys.argv[0])  # under `make demo` it is not on the PATH
            console.print(f'To reach the cluster: eval "$({command} local env)"')
            console.print(f"Then, to see the jobs in a browser: {command} ui")
            console.print(f"To remove it: {command} local down")
        elif not was_up:
            lifecycle.down()
        elif demo:
            demo.delete_jobs()


def summary(job: JobStatus, checksum: str, calm_checksum: str) -> str:
    trained = [each for each in job.attempts if each.first_step_time]
    sizes = " → ".join(str(workers) for workers, _ in groupby(each.workers for each in trained))
    if not sizes.endswith("2 → 1 → 2"):
        raise KeepstepError(f"Training ended before a node had left and returned. Its workers were {sizes}.")
    if checksum != calm_checksum:
        raise KeepstepError(f"The weights have the checksum {checksum}, but the calm run's {calm_checksum}.")
    gaps = ((before.last_step_time, after.first_step_time) for before, after in pairwise(trained))
    pauses = ", ".join(f"{(end - start).total_seconds():.1f} s" for start, end in gaps if start and end)
    return "\n".join(
        [
            f"Test accuracy  {job.metrics['val_accuracy']:.4f}",
            f"Steps lost     {sum(each.lost_steps or 0 for each in trained)}",
            f"Pauses         {pauses}",
            f"Workers        {sizes}",
            f"Checksum       {checksum}",
            f"Calm run       {calm_checksum}, on one worker",
            f"Checkpoint     {job.raw['status']['checkpoint']['url']}",
        ]
    )


def calm_twin(job: Json) -> Json:
    """The same script on one worker, at full speed, which nothing disturbs."""
    twin = copy.deepcopy(job)
    twin["metadata"]["name"] = CALM_JOB
    template = twin["spec"]["roles"]["worker"]["template"]
    del template["spec"]["affinity"], twin["spec"]["parameters"]
    twin["spec"]["roles"]["worker"] = {"replicas": 1, "template": template}
    return twin


@contextmanager
def page(environment: Mapping[str, str]) -> Iterator[str]:
    """Runs `keepstep ui` with the cluster's own kubectl. Gives its address, or "" if it did not start."""
    command = [sys.argv[0], "ui", JOB, "--namespace=default", "--no-browser"]
    with subprocess.Popen(
        command,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process.stdout.readline().strip() if process.stdout else ""
        finally:
            process.terminate()


class _Demo:
    def __init__(self, environment: Mapping[str, str], console: Console) -> None:
        self._environment, self._console = environment, console
        self._last_line = ""

    def delete_jobs(self) -> None:
        self._kubectl("delete", "trainingjobs", "--selector", OURS, "--cascade=foreground")

    def train(self) -> JobStatus:
        self.delete_jobs()
        for name in (JOB, CALM_JOB):
            if self._kubectl("get", "trainingjob", name, "--ignore-not-found").strip():
                raise KeepstepError(
                    f"The demo needs the name {name}, which a job of yours has: delete that first."
                )
        self._console.print(f"kubectl apply -f {MANIFEST}")
        self._kubectl("apply", "-f", str(assets.path(MANIFEST)))
        self._kubectl("label", "trainingjob", JOB, OURS)
        self._console.print(f"Beside it, {CALM_JOB} trains the same model undisturbed, on one worker")
        twin = calm_twin(yaml.safe_load(assets.path(MANIFEST).read_text()))
        self._kubectl("create", "-f", "-", stdin=json.dumps(twin))
        self._kubectl("label", "trainingjob", CALM_JOB, OURS)
        columns = (TextColumn("{task.description:<10}"), BarColumn(), MofNCompleteColumn())
        live = self._console.is_terminal
        with page(self._environment) as address:
            if address:
                self._console.print(f"To watch it in a browser: {address}", style="bold")
            with Progress(
                *columns, TextColumn("{task.fields[news]}"), console=self._console, disable=not live
            ) as bar:
                self._disturb(self._steps(bar))
            self._wait_for(CALM_JOB)
        self._console.print(f"kubectl get trainingjobs\n{self._kubectl('get', 'trainingjobs')}")
        return self._status(JOB)

    def checksum(self, job: str) -> str:
        """Of the weights, as the script has printed it."""
        log = self._kubectl("logs", pod_of(self._status(job), "worker-0"))
        if not (found := re.search(r"^Checksum (\w+)", log, re.M)):
            raise KeepstepError(f"{job} has printed no checksum:\n{commands.tail(log)}")
        return found[1]

    def _disturb(self, steps: Iterator[_Step]) -> None:
        """Returns when the job has ended, which may be before all of this has happened."""

        def after_a_while_on(workers: int) -> _Step | None:
            sized = (each for each in steps if each.workers == workers)
            first = next(sized, None)
            return first and next((x for x in sized if x.number >= first.number + SHARE * x.total), None)

        if full := after_a_while_on(2):
            with self._without_node_of(pod_of(full.job, "worker-1"), full.number):
                after_a_while_on(1)
        deque(steps, maxlen=0)

    @contextmanager
    def _without_node_of(self, pod: str, step: int) -> Iterator[None]:
        """As a drain, but it spares the node's other pods, which may be the user's."""
        node = self._kubectl("get", "pod", pod, "--output=jsonpath={.spec.nodeName}")
        self._console.print(f"Evicting {pod} at step {step}: {node} goes away, and no other node has room")
        try:
            self._kubectl("cordon", node)
            route = f"{PODS}/{pod}/eviction"
            self._kubectl("create", "--raw", route, "-f", "-", stdin=json.dumps(eviction(pod)))
            yield
        finally:
            self._kubectl("uncordon", node)
        self._console.print(f"{node} is back")

    def _steps(self, bar: Progress) -> Iterator[_Step]:
        """Shows the job's progress, until it has succeeded."""
        task = bar.add_task("Pending", total=None, news="")
        step, moved_at = -1, time.monotonic()
        while (status := self._status(JOB)).phase != JobPhase.SUCCEEDED:
            if status.phase == JobPhase.FAILED or time.monotonic() - moved_at > STALL_SECONDS:
                raise KeepstepError(_trouble(status))
            bar.update(task, description=status.phase)
            report = self._ask_agent(status) if status.phase == JobPhase.RUNNING else None
            if report and report.step and report.total_steps:
                if report.step != step:
                    step, moved_at = report.step, time.monotonic()
                total, workers = report.total_steps, status.workers_now
                news = f"loss {float(report.metrics.get('loss', 'nan')):.4f}  {some(workers, 'worker')}"
                bar.update(task, completed=step, total=total, news=news)
                self._log(f"{step * 10 // total} {workers}", f"step {step}/{total}  {news}")
                yield _Step(status, step, total, workers)
            elif status.phase != JobPhase.RUNNING:
                self._log(status.phase, status.phase)
            time.sleep(POLL_SECONDS)
        bar.update(task, description=status.phase, completed=status.step)

    def _wait_for(self, name: str) -> None:
        give_up_at = time.monotonic() + STALL_SECONDS
        while (status := self._status(name)).phase != JobPhase.SUCCEEDED:
            if status.is_over or time.monotonic() > give_up_at:
                raise KeepstepError(_trouble(status))
            time.sleep(POLL_SECONDS)

    def _status(self, name: str) -> JobStatus:
        return JobStatus(json.loads(self._kubectl("get", "trainingjob", name, "-o", "json")))

    def _ask_agent(self, status: JobStatus) -> Report | None:
        """Straight from the agent, since the job's status lags by seconds."""
        route = f"{PODS}/{pod_of(status, 'worker-0')}:{names.AGENT_PORT}/proxy{names.STATUS_ROUTE}"
        try:
            return Report.from_json(self._kubectl("get", "--raw", route))
        except CommandError:
            return None  # it has just ended

    def _log(self, topic: str, line: str) -> None:
        """In place of the bar when the output is piped: one line for each topic."""
        if not self._console.is_terminal and topic != self._last_line:
            self._last_line = topic
            self._console.print(line)

    def _kubectl(self, *arguments: str, stdin: str = "") -> str:
        return commands.run("kubectl", "--namespace=default", *arguments, env=self._environment, stdin=stdin)


def _trouble(job: JobStatus) -> str:
    what = "failed" if job.phase == JobPhase.FAILED else f"made no progress for {STALL_SECONDS} s"
    said = [each.message for each in job.conditions.values() if each.holds is False]
    tails = [each.log_tail for each in job.attempts if each.log_tail is not None]
    return "\n".join([f"The job {job.name} {what}.", *said, *tails[-1:]])
