"""The kinds of Kubeflow's jobs that are read, and how they differ."""

from collections.abc import Mapping
from dataclasses import dataclass

from keepstep.protocol.names import CHIEF, EVALUATOR, PS, WORKER


@dataclass(frozen=True)
class Kind:
    name: str
    # The spec's field with the replicas, and its fields that only this kind has.
    replicas: str
    own_fields: tuple[str, ...]
    # Ours by its names in lower case, and those as a message lists them.
    roles: Mapping[str, str]
    role_names: str
    # The names of the container that trains, and of its port.
    container: str
    port: str

    def __str__(self) -> str:
        return self.name


TFJOB = Kind(
    "TFJob",
    "tfReplicaSpecs",
    (),
    {WORKER: WORKER, CHIEF: CHIEF, "master": CHIEF, PS: PS, EVALUATOR: EVALUATOR, "eval": EVALUATOR},
    "Chief, Master, Worker, PS and Evaluator",
    "tensorflow",
    "tfjob-port",
)
PYTORCHJOB = Kind(
    "PyTorchJob",
    "pytorchReplicaSpecs",
    ("nprocPerNode", "elasticPolicy"),
    {WORKER: WORKER, "master": CHIEF},
    "Master and Worker",
    "pytorch",
    "pytorchjob-port",
)
KINDS = {each.name.lower(): each for each in (TFJOB, PYTORCHJOB)}
