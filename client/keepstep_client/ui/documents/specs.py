"""What in a job's spec may explain why two runs differ."""

from keepstep.protocol.names import WORKER
from keepstep_client.kubectl import Json
from keepstep_client.views.runs import made_with


def declared(spec: Json) -> Json:
    """As `keepstep runs compare` has it, but for the command, which may hold a password."""
    worker = spec["roles"][WORKER]
    least = f"{worker['minReplicas']} to " if "minReplicas" in worker else ""
    settings = {
        "Workers": f"{least}{worker['replicas']}",
        **({"GPUs per worker": str(worker["gpus"])} if worker.get("gpus") else {}),
        **{name: value for name, value in made_with(spec) if name != "Command"},
    }
    return {"parameters": spec.get("parameters", {}), "settings": settings}
