"""A release of the chart, whose operators are processes with its settings and its service account."""

import base64
import json
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from secrets import token_hex
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from bench.servers import free_ports
from keepstep_client import assets
from keepstep_client.local.commands import run
from tests.integration.operator.admin import Admin
from tests.integration.operator.agents import TRAINING, Agent
from tests.integration.operator.api_proxy import ApiProxy
from tests.proxy import serving
from tests.waiting import eventually


class Site(Admin):
    """As kubectl, it is an administrator's, set to the release's namespace. There is no kubelet."""

    def __init__(self, admin, folder, namespace, *values):
        config = json.loads(Path(admin.env["KUBECONFIG"]).read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        (folder / "kubeconfig").write_text(json.dumps(config))
        super().__init__({**admin.env, "KUBECONFIG": str(folder / "kubeconfig")}, namespace)
        self._config, self._folder, self._running = config, folder, ExitStack()
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        values = ("installCRD=false", f"namespaces={{{namespace}}}", *values)
        chart = assets.path("charts/keepstep")
        run("helm", "install", "keepstep", chart, *(f"--set={each}" for each in values), env=self.env)
        operator = self.request("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments/keepstep-operator")
        (container,) = operator["spec"]["template"]["spec"]["containers"]
        self._settings = {each["name"]: each["value"] for each in container["env"]}
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/keepstep-operator"
        self._token = self.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]

    def kubeconfig(self, proxy=None):
        """The operator's."""
        cluster = self._config["clusters"][0]
        config = {
            **self._config,
            "clusters": [{**cluster, "cluster": {"server": proxy.endpoint}} if proxy else cluster],
            "users": [{**self._config["users"][0], "user": {"token": self._token}}],
        }
        kubeconfig = self._folder / f"{token_hex(4)}.kubeconfig"
        kubeconfig.write_text(json.dumps(config))
        return kubeconfig

    def operator(self, proxy=None, **settings):
        kubeconfig = self.kubeconfig(proxy)
        env = {**self.env, **self._settings, "KUBECONFIG": str(kubeconfig)}
        env |= {f"KEEPSTEP_{name.upper()}": value for name, value in settings.items()}
        operator = Operator(env, kubeconfig.with_suffix(".log"))
        operator.start()
        self._running.callback(operator.close)
        return operator

    def proxy(self):
        cluster = self._config["clusters"][0]["cluster"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        proxy = self._running.enter_context(serving(ApiProxy(cluster["server"], authority)))
        self._running.callback(proxy.heal)
        return proxy

    def agent(self, answer=TRAINING):
        return self._running.enter_context(serving(Agent(answer)))

    def close(self):
        self._running.close()
        self("delete", "trainingsweeps,trainingjobs", "--all", "--wait=false")

    def run_pods(self, job, attempt=1, replicas=2, agent=None, last_agent=None):
        """Plays the kubelet until the attempt has started. Returns the agent that answers for its pods.

        `last_agent` answers for the last one instead.
        """
        agent = agent or self.agent()
        names = [f"{job}-worker-{index}-{attempt}" for index in range(replicas)]
        eventually(lambda: set(names) <= set(self.pods(job)), explain=lambda: self.status(job))
        for name in names:
            ip = last_agent.ip if last_agent and name == names[-1] else agent.ip
            self.set_status("pod", name, phase="Running", podIP=ip, containerStatuses=[trainer()])
        self.until(job, lambda status: "startTime" in status["attempts"][-1], seconds=60)
        return agent

    def reasons(self, job):
        return [event["reason"] for event in self.events(job)]


def trainer(state=None):
    state = state or {"running": {}}
    return {"name": "trainer", "state": state, "image": "", "imageID": "", "ready": True, "restartCount": 0}


class Operator:
    def __init__(self, env, log=None):
        self.health_port, self.metrics_port = free_ports(2)
        self._log = log
        self._env = {
            "KEEPSTEP_AGENT_IMAGE": "keepstep/operator:dev",
            **{name: value for name, value in env.items() if name != "KUBERNETES_SERVICE_HOST"},
            "KEEPSTEP_LISTEN_HOST": "127.0.0.1",
            "KEEPSTEP_HEALTH_PORT": str(self.health_port),
            "KEEPSTEP_METRICS_PORT": str(self.metrics_port),
        }

    def start(self):
        with self._log.open("a") if self._log else nullcontext() as output:
            command = [sys.executable, "-m", "keepstep_operator"]
            self.process = subprocess.Popen(command, env=self._env, stdout=output, stderr=output)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        print(self.log())  # for pytest to show, should the test have failed

    def log(self):
        return self._log.read_text() if self._log else ""

    def records(self, **fields):
        records = map(json.loads, self.log().splitlines())
        return [record for record in records if fields.items() <= record.items()]

    def probe(self, path):
        """The status code, or None while nothing listens."""
        return self._get(self.health_port, path)[0]

    def metrics(self):
        return self._get(self.metrics_port, "/metrics")[1]

    def metric(self, name, /, **labels):
        samples = (
            each for family in text_string_to_metric_families(self.metrics()) for each in family.samples
        )
        found = (each for each in samples if each.name == name and labels.items() <= each.labels.items())
        return next((each.value for each in found), None)

    def leads(self):
        return self.metric("keepstep_operator_leader") == 1

    def _get(self, port, path):
        assert self.process.poll() is None, self.log()
        try:
            with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except URLError:
            return None, ""
