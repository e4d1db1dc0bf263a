"""What a PyTorchJob says about torchrun, and what its templates say about the peers."""

import re
from collections.abc import Mapping

from keepstep.protocol import names
from keepstep.protocol.frameworks import group_variables
from keepstep_client.convert.findings import Field
from keepstep_client.kubectl import Json

_PROCESSES = "PET_NPROC_PER_NODE"
_OURS = {*group_variables(names.PYTORCH, "", 0, 1), "PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT"}
_FIXED = "the job has as many workers as its replicas say. Only a script that uses the library can be resized"
_STATIC = "torchrun meets its peers at the leader's address, which is new in each attempt"
_ELASTIC = {
    **dict.fromkeys(("minReplicas", "maxReplicas", "metrics"), _FIXED),
    **dict.fromkeys(("rdzvBackend", "rdzvPort", "rdzvHost", "rdzvId", "rdzvConf", "standalone"), _STATIC),
    "maxRestarts": "all pods restart together, as often as spec.backoffLimit says",
}
_OWN_PEERS = re.compile(
    r"--(rdzv[-_]endpoint|master[-_](addr|port)|node[-_]rank)[= ](?![\"']?\$)"
    r"|\bMASTER_(ADDR|PORT)=(?![\"']?\$)"
    r"|\$[({]?PET_RDZV_"
)
# Such a back end ignores the leader's address, and the elasticPolicy's endpoint is gone.
_DYNAMIC = re.compile(r"--rdzv[-_]backend[= ](?![\"']?static)")
_ENDPOINT = re.compile(r"--rdzv[-_]endpoint")


def convert_torchrun(fields: Mapping[str, Field], roles: Json) -> None:
    """`fields` are the spec's."""
    processes = fields.get("nprocPerNode")
    elastic = fields["elasticPolicy"].fields((*_ELASTIC, "nProcPerNode")) if "elasticPolicy" in fields else ()
    for name, field in elastic:
        if name in _ELASTIC:
            field.dropped(_ELASTIC[name])
        elif processes:
            field.dropped(f"{processes.path} is set too")
        else:
            processes = field
    if processes is None:
        return
    value = processes.value if processes.value in ("auto", "cpu", "gpu") else str(processes.whole(least=1))
    processes.changed(f"is the trainer's variable {_PROCESSES}; without torchrun, WORLD_SIZE counts the pods")
    for role in roles.values():
        trainer = names.find_trainer(role["template"]["spec"]["containers"])
        others = (each for each in trainer.get("env", []) if each.get("name") != _PROCESSES)
        trainer["env"] = [{"name": _PROCESSES, "value": value}, *others]


def without_peers(trainer: Field) -> list[Json]:
    """Its variables, but for those that Keepstep sets."""
    variables: list[Json] = trainer.value.get("env", [])
    if taken := [each["name"] for each in variables if each.get("name") in _OURS]:
        trainer["env"].dropped(f"{', '.join(taken)}: Keepstep tells the pods where to meet in each attempt")
    words = " ".join([*trainer.value.get("command", []), *trainer.value.get("args", [])])
    if _OWN_PEERS.search(words):
        trainer["command"].check("names its peers or its rank itself: remove that, and torchrun finds them")
    elif _DYNAMIC.search(words) and not _ENDPOINT.search(words):
        trainer["command"].check("names its peers' --rdzv-backend: remove that, or the pods never meet")
    return [each for each in variables if each.get("name") not in _OURS]
