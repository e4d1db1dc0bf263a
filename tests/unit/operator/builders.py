"""Jobs and pods as the API server would return them, and a world in which to plan over them."""

import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from keepstep.protocol import names
from keepstep.protocol.records import Assignment, Report
from keepstep_operator.manifests.naming import LAST_ATTEMPT_ANNOTATION, RELEASED_ANNOTATION
from keepstep_operator.planning.observed.pods import read_pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.planner import plan
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.storage import Storage
from keepstep_operator.settings import Settings

STORAGE = Storage(url="s3://bucket/prefix", endpoint="http://minio:9000", secret_name="s3")
SETTINGS = Settings(agent_image="operator:1", default_storage=STORAGE)
START = datetime(2026, 1, 1, tzinfo=UTC)


def job(replicas=2, container=None, pod_spec=None, role=None, others=None, **spec):
    """`others` gives the fields of further roles, which share the workers' template."""
    trainer = {"name": "trainer", "image": "tf", "command": ["python", "train.py"], **(container or {})}
    template = {"spec": {"containers": [trainer], **(pod_spec or {})}}
    return TrainingJob.model_validate(
        {
            "metadata": {
                "name": "demo",
                "namespace": "ns",
                "uid": "12345678-a",
                "generation": 1,
                "resourceVersion": "1",
                "creationTimestamp": START,
            },
            "spec": {
                "roles": {
                    "worker": {"replicas": replicas, "template": template, **(role or {})},
                    **{name: {"template": template, **fields} for name, fields in (others or {}).items()},
                },
                **spec,
            },
        }
    )


class World:
    """Plays API server and kubelet for the planner, on raw pods."""

    def __init__(self, training_job=None, settings=SETTINGS):
        self.job, self.settings = training_job or job(), settings
        self.now = START
        self.pods, self.gone, self.reports, self.events = {}, [], {}, []
        self.refusal = self.source = None
        self.created, self.states = [], []
        # Further fields of `Observed`.
        self.known = {}
        # The worlds of the cluster's other jobs.
        self.others = []
        self.lost_nodes = set()

    @property
    def status(self):
        return self.job.status

    @property
    def trainers(self):
        return [name for name in self.pods if "evaluator" not in name]

    def condition(self, kind):
        return next((each for each in self.status.conditions if each.type == kind), None)

    def edit(self, **fields):
        self.job.metadata.generation += 1
        for name, value in fields.items():
            setattr(self.job.spec, name, value)
        return self.step()

    def assignment(self, name):
        return Assignment.from_json(self.pods[name]["metadata"]["annotations"][names.ASSIGNMENT_ANNOTATION])

    def observe(self):
        pods = [
            *map(read_pod, self.pods.values()),
            *(replace(read_pod(each), gone=True) for each in self.gone),
        ]
        pods = [replace(pod, node_lost=True) if pod.node in self.lost_nodes else pod for pod in pods]
        return Observed(self.job, pods, self.reports, self.refusal, self.source, **self.known)

    def plan(self):
        others = [other.observe() for other in self.others]
        return plan(replace(self.observe(), others=others), self.settings, self.now)

    def step(self, writes=None):
        """One pass. With `writes`, the operator dies after that many and loses what it had in memory."""
        decision = self.plan()
        actions = [lambda p=pod: self._record_attempt(p) for pod in decision.record_attempt]
        actions += [lambda: self._write(decision)] if decision.status else []
        actions += [
            lambda p=pod, a=assignment: self._assign(p.name, a) for pod, assignment in decision.assign
        ]
        actions += [lambda p=pod: self.delete(p.name) for pod in decision.delete]
        actions += [
            lambda p=pod: self.pods[p.name]["spec"].update(activeDeadlineSeconds=1) for pod in decision.halt
        ]
        actions += [lambda p=pod: self._release(p.name) for pod in decision.release]
        actions += [lambda m=manifest: self._create(m) for manifest in decision.create if not self.refusal]
        for action in actions[:writes]:
            action()
        self.gone = []
        return decision

    def start(self):
        """Bring the current attempt up, once the previous one's pods have gone."""
        self.step()
        for name in [name for name in self.trainers if not name.endswith(f"-{self.status.attempt}")]:
            self.remove(name)
        self.wait(400)
        for name in self.trainers:
            self.run(name)
        self.step()
        self.wait(15)
        assert self.status.phase == "Running"
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.step()

    def place(self, name, node="node"):
        self.pods[name]["spec"]["nodeName"] = node

    def unschedulable(self, *names, why="Insufficient nvidia.com/gpu."):
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        for name in names:
            self.pods[name]["status"] = {"conditions": [{**condition, "message": why}]}

    def run(self, name, node="node"):
        self.place(name, node)
        self.pods[name]["status"] = {
            "phase": "Running",
            "podIP": f"10.0.0.{self.created.index(name) + 1}",
            "conditions": [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")],
            "containerStatuses": [{"name": "trainer", "state": {"running": {}}}],
        }

    def exit(self, name, code, outcome=None, reason="Error", message=None, agent=None, **report):
        if outcome:
            message = Report(outcome=outcome, ended_at=self.now.timestamp(), **report).to_json()
        ended = {
            "exitCode": code,
            "reason": reason,
            "finishedAt": self.now.isoformat(),
            "message": message or "",
        }
        status = self.pods[name]["status"]
        status["phase"] = "Failed" if code else "Succeeded"
        status["containerStatuses"] = [{"name": "trainer", "state": {"terminated": ended}}]
        if agent:
            state = {"terminated": {"exitCode": 0, "message": agent.to_json()}}
            status["initContainerStatuses"] = [{"name": "keepstep-agent", "state": state}]

    def obey(self):
        """The pods that were told to stop do so."""
        for name, pod in self.pods.items():
            if pod["status"].get("phase") == "Running" and self.assignment(name).action == "Stop":
                self.exit(name, 75, "Stopped")
        return self.step()

    def delete(self, name, disruption=None):
        pod = self.pods[name]
        pod["metadata"]["deletionTimestamp"] = (self.now + timedelta(seconds=30)).isoformat()
        if disruption:
            self.disrupt(name, disruption)

    def disrupt(self, name, reason):
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        self.pods[name]["status"].setdefault("conditions", []).append(condition)

    def remove(self, name, seen=True):
        pod = self.pods.pop(name)
        self.gone += [pod] * seen

    def _write(self, decision):
        # Through JSON, as the API server would keep it.
        status = type(self.status).model_validate(decision.status.to_api())
        self.job = self.job.model_copy(update={"status": status})
        self.events += decision.events
        self.states[-1:] = decision.states

    def _assign(self, name, assignment):
        self.pods[name]["metadata"]["annotations"][names.ASSIGNMENT_ANNOTATION] = assignment.to_json()

    def _record_attempt(self, pod):
        self.pods[pod.name]["metadata"]["annotations"][LAST_ATTEMPT_ANNOTATION] = str(pod.attempt)

    def _release(self, name):
        self.pods[name]["spec"]["activeDeadlineSeconds"] = 1
        self.pods[name]["metadata"]["annotations"][RELEASED_ANNOTATION] = "true"

    def _create(self, manifest):
        name = manifest["metadata"]["name"]
        assert name not in self.pods
        self.pods[name] = {**copy.deepcopy(manifest), "status": {}}
        self.pods[name]["metadata"]["uid"] = name
        self.created.append(name)


def rival(replicas=1, why="Too many pods.", **options):
    """Another job, none of whose pods has found a place."""
    world = World(job(replicas, **options))
    world.job.metadata.name, world.job.metadata.uid = "rival", "87654321-b"
    world.step()
    world.unschedulable(*world.pods, why=why)
    return world
