"""The variables that tell a script who it is among its peers."""

from __future__ import annotations

import json

from keepstep.protocol import names
from keepstep.protocol.frameworks import group_variables


def peer_variables(
    cluster: dict[str, list[str]], role: str, index: int, framework: str | None = None
) -> dict[str, str]:
    chiefs = cluster.get(names.CHIEF, [])
    trainers = [*chiefs, *cluster.get(names.WORKER, [])]
    rank = index + len(chiefs) * (role == names.WORKER)
    # An evaluator must not join the trainers. Whoever knows its port makes it a group of one.
    group = {} if role == names.EVALUATOR else group_variables(framework, trainers[0], rank, len(trainers))
    return {
        names.TF_CONFIG: json.dumps({"cluster": cluster, "task": {"type": role, "index": index}}),
        names.RANK: str(rank),
        names.WORLD_SIZE: str(len(trainers)),
        names.LEADER_ADDRESS: trainers[0],
        **group,
    }
