"""kubectl, as the tests use it."""

import json
import subprocess

from tests.waiting import eventually

TEST_LABEL = "keepstep.dev/test"


class Kubectl:
    def __init__(self, env):
        self.env = env

    def attempt(self, *arguments, stdin=None):
        text = stdin if isinstance(stdin, str | None) else json.dumps(stdin)
        command = ["kubectl", *arguments]
        return subprocess.run(command, env=self.env, input=text, capture_output=True, text=True, timeout=180)

    def __call__(self, *arguments, stdin=None):
        result = self.attempt(*arguments, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, *arguments):
        return json.loads(self("get", *arguments, "-o", "json"))

    def apply(self, manifest):
        self("apply", "-f", "-", stdin=manifest)

    def status(self, job):
        return self.get("trainingjob", job).get("status", {})

    def pods(self, job):
        items = self.get("pods", "-l", f"keepstep.dev/job={job}")["items"]
        return {pod["metadata"]["name"]: pod for pod in items}

    def events(self, job):
        uid = self.get("trainingjob", job)["metadata"]["uid"]
        return self.get("events", f"--field-selector=involvedObject.uid={uid}")["items"]

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self("create", "--raw", f"/api/v1/namespaces/default/pods/{pod}/eviction", "-f", "-", stdin=eviction)

    def until(self, job, holds, seconds=240):
        """The job's status, once it satisfies `holds`. A job that ends without doing so fails at once."""

        def explain():
            logs = self.attempt(
                "logs", "-l", f"keepstep.dev/job={job}", "--all-containers", "--prefix", "--tail=30"
            )
            return f"{json.dumps(self.status(job), indent=1)}\n{logs.stdout}"

        def probe():
            status = self.status(job)
            if status and holds(status):
                return status
            assert status.get("phase") not in ("Succeeded", "Failed"), explain()
            return None

        return eventually(probe, seconds=seconds, every=0.5, explain=explain)

    def until_phase(self, job, phase):
        return self.until(job, lambda status: status["phase"] == phase)


def condition(status, kind):
    return next((each for each in status["conditions"] if each["type"] == kind), {})


def training_job(name, container=None, role=None, pod=None, **spec):
    trainer = {"name": "trainer", "image": "keepstep/worker:dev", "command": ["python"], **(container or {})}
    worker = {"replicas": 2, "template": {"spec": {"containers": [trainer], **(pod or {})}}, **(role or {})}
    return {
        "apiVersion": "keepstep.dev/v1",
        "kind": "TrainingJob",
        "metadata": {"name": name, "labels": {TEST_LABEL: "true"}},
        "spec": {"roles": {"worker": worker}, **spec},
    }
