"""`make picture`: the page for the README, of a job that loses a node's workers and gets them back."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.page.browser import chromium, keepstep_ui
from keepstep.protocol import names
from keepstep_client.following import Moment, follow
from keepstep_client.handles import Job
from keepstep_client.kubectl import Json, Kubectl
from keepstep_client.manifests import eviction
from keepstep_client.status import pod_of

NAME, WORKERS = "fashion", 4
PARAMETERS = {"learning_rate": "0.0003", "units": "128", "steps": "1000", "wait_seconds": "0.08"}


def manifest(name: str, workers: int, parameters: dict[str, str]) -> Json:
    trainer = {
        "name": "trainer",
        "image": "keepstep/worker:dev",
        "command": ["python", "-c", Path(__file__).with_name("fashion.py").read_text()],
        "env": [{"name": "PYTHONPATH", "value": "/opt/keepstep/examples"}],
    }
    pod = {"containers": [trainer], "terminationGracePeriodSeconds": 10}
    worker = {"replicas": workers, "minReplicas": 1, "gpus": 1, "template": {"spec": pod}}
    checkpoints = {"everySteps": 100, "keep": {"last": 20}}
    spec = {"parameters": parameters, "checkpoints": checkpoints, "roles": {names.WORKER: worker}}
    return {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND, "metadata": {"name": name}, "spec": spec}


@contextmanager
def disturbed_job(kubectl: Kubectl) -> Iterator[Job]:
    """Near its end, and at its full size again."""
    kubectl.create(manifest(NAME, WORKERS, PARAMETERS))
    moments = follow(job := Job(kubectl, NAME))

    def after(steps: int, workers: int) -> Moment:
        def first(holds: Callable[[Moment], bool]) -> Moment:
            return next(
                each for each in moments if each.pace and each.job.workers_now == workers and holds(each)
            )

        began = first(lambda _: True).step or 0
        return first(lambda each: (each.step or 0) >= began + steps)

    try:
        status = after(150, WORKERS).job
        pods = [pod_of(status, f"{names.WORKER}-{index}") for index in range(WORKERS)]
        nodes = {pod: kubectl.get("pod", pod)["spec"]["nodeName"] for pod in pods}
        kubectl.run("cordon", node := nodes[pods[-1]])
        try:
            for lost, pod in enumerate((each for each in pods if nodes[each] == node), 1):
                route = f"/api/v1/namespaces/{kubectl.namespace}/pods/{pod}/eviction"
                kubectl.run("create", "--raw", route, "--filename=-", stdin=eviction(pod))
                after(60, WORKERS - lost)
        finally:
            kubectl.run("uncordon", node)
        after(150, WORKERS)
        yield job
    finally:
        job.delete()


def draw(target: Path) -> None:
    with chromium() as browser, keepstep_ui(NAME) as ui:
        page = browser.new_page(viewport={"width": 1240, "height": 1200}, device_scale_factor=1.5)
        page.goto(ui.address)
        page.get_by_role("img", name="The best checkpoint").wait_for()
        height = page.get_by_role("region", name="Training").evaluate(
            "(it) => it.offsetTop + it.offsetHeight"
        )
        page.screenshot(path=target, clip={"x": 0, "y": 0, "width": 1240, "height": height + 14})


if __name__ == "__main__":
    with disturbed_job(Kubectl()):
        draw(Path(sys.argv[1]))
