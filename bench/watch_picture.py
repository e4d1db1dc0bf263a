"""`make picture`: draws `keepstep watch` for the README, from the example on its way through an eviction."""

import io
import re
import sys
from pathlib import Path

from rich.console import Console

from keepstep_client import Client, assets, local
from keepstep_client.diagnose.restarts import restarts_of
from keepstep_client.following import follow
from keepstep_client.kubectl import Kubectl
from keepstep_client.status import pod_of
from keepstep_client.views.watching import picture

NAME, EPOCHS, WIDTH = "fashion", 40, 100
EVICT_AT, DRAW_AT = 0.15, 0.7


def draw(kubeconfig: str) -> str:
    script = assets.path("examples/fashion_mnist.py")
    client, kubectl = Client(kubeconfig=kubeconfig), Kubectl(kubeconfig=kubeconfig)
    job = client.submit(
        script, image="keepstep/worker:dev", name=NAME, workers=2, parameters={"epochs": EPOCHS}
    )
    evicted = False
    try:
        for moment in follow(job):
            share = (moment.step or 0) / (moment.total_steps or 1)
            if share >= EVICT_AT and not evicted:
                pod, evicted = pod_of(moment.job, "worker-1"), True
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
                kubectl.run(
                    "create",
                    "--raw",
                    f"/api/v1/namespaces/default/pods/{pod}/eviction",
                    "-f-",
                    stdin=eviction,
                )
            if share >= DRAW_AT and any(each.pause for each in restarts_of(moment.job)):
                break
    finally:
        job.delete()
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_terminal=True)
    console.print(picture(moment, WIDTH))
    # The font would be fetched from another site.
    return re.sub(
        r"@font-face \{.*?\}\s*", "", console.export_svg(title=f"keepstep watch {NAME}"), flags=re.S
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(draw(local.environment()["KUBECONFIG"]))
