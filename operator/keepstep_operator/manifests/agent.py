"""The agent's container, a native sidecar."""

import math

from keepstep.protocol.names import AGENT_CONTAINER, POD_VOLUME
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.quantity import amount_or_zero, amounts_of
from keepstep_operator.resource.status import AgentOptions, Status

IMAGE_USER = 65532

# A command, since Istio points an httpGet probe at its proxy, and a classic one starts only after this has
# passed. Spelt out, since a job keeps the agent's image that it began with.
_PROBE = """\
import socket, sys
agent = socket.socket()
if agent.connect_ex(("127.0.0.1", int(sys.argv[1]))):
    sys.exit("The agent is starting.")
agent.sendall(b"GET /ready HTTP/1.0\\r\\n\\r\\n")
if b" 200 " not in agent.makefile("rb").readline():
    sys.exit("The agent waits for the checkpoint, or for the other pods.")
"""

_COMPUTE = ("cpu", "memory")
DISK = "ephemeral-storage"
_REQUESTS = {"cpu": "50m", "memory": "96Mi"}
_LIMITS = {"cpu": "2", "memory": "512Mi"}
# No whole core, which the kubelet's static policy would set aside for an agent that mostly waits.
_GUARANTEED = {**_LIMITS, "cpu": "500m"}


def build_agent(job: TrainingJob, spec: Json, trainer: Json, port: int) -> Json:
    """All but its variables, mounts and ports."""
    return {
        "name": AGENT_CONTAINER,
        "image": job.status.agent_image,
        "command": ["python", "-m", "keepstep_agent"],
        "restartPolicy": "Always",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        # It holds the trainer back for as long as the peers and the restore may take.
        "startupProbe": {
            "exec": {"command": ["python", "-IS", "-c", _PROBE, str(port)]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 7 * 24 * 3600,
        },
        "resources": _resources(spec, job.status),
        "securityContext": {
            "runAsNonRoot": True,
            **_user(spec, trainer),
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _user(spec: Json, trainer: Json) -> Json:
    """The trainer's, so that the agent can read whatever it writes, but never root.

    Where the template names none, neither does this: OpenShift assigns one, and refuses any other.
    """
    in_pod = spec.get("securityContext", {}).get("runAsUser")
    user = trainer.get("securityContext", {}).get("runAsUser", in_pod)
    return {} if user is None else {"runAsUser": user or IMAGE_USER}


def _resources(spec: Json, status: Status) -> Json:
    """They keep the QoS class of the template, whose `spec` this is."""
    options, keeps_qos = status.agent or AgentOptions(), not status.has_first_layout
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    requests, limits = {**_REQUESTS, **options.requests}, {**_LIMITS, **options.limits}
    is_best_effort = not any(map(_asks_for_compute, containers))
    is_configured = any(name in options.requests or name in options.limits for name in _COMPUTE)
    # A pod's own resources are shared by its containers, and the API server refuses any that exceed them.
    if keeps_qos and (_asks_for_compute(spec) or (is_best_effort and not is_configured)):
        for name in _COMPUTE:
            del requests[name], limits[name]
    elif keeps_qos and all(map(_is_guaranteed, containers)):
        for name in _COMPUTE:
            enough = max(_GUARANTEED[name], requests[name], key=amount_or_zero)
            requests[name] = limits[name] = options.limits.get(name, enough)
    if size := staging_size(spec):
        requests[DISK] = size
        limits.pop(DISK, None)
        # The kubelet holds a pod to the sum of its containers' limits, so a first one would cap them all.
        if DISK in options.limits or any(DISK in amounts_of(each, "limits") for each in containers):
            limits[DISK] = size
    return {kind: amounts for kind, amounts in (("requests", requests), ("limits", limits)) if amounts}


def staging_size(spec: Json) -> str | None:
    staging: Json = next((each for each in spec.get("volumes", []) if each["name"] == POD_VOLUME), {})
    size = staging.get("emptyDir", {}).get("sizeLimit")
    return str(size) if amount_or_zero(size) else None


def _asks_for_compute(holder: Json) -> bool:
    return any(amounts_of(holder, kind).get(name) for kind in ("requests", "limits") for name in _COMPUTE)


def _is_guaranteed(container: Json) -> bool:
    limits = amounts_of(container, "limits")
    requests = limits | amounts_of(container, "requests")
    amounts = ((limits.get(name, 0), requests.get(name, 0)) for name in _COMPUTE)
    return all(limit > 0 and math.isclose(limit, request, rel_tol=1e-12) for limit, request in amounts)
