"""Who is in the job, and which of them this process is. It is read from TF_CONFIG."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace

from keepstep.protocol import names

_ROLES = (names.CHIEF, names.WORKER, names.PS, names.EVALUATOR)
# In a worker of several processes, which one this is, as "1/4".
PROCESS = "KEEPSTEP_PROCESS"


@dataclass(frozen=True)
class Membership:
    role: str = names.WORKER
    index: int = 0
    cluster: dict[str, list[str]] = field(default_factory=dict)
    # It warms up alone, and is told its peers later.
    is_newcomer: bool = False
    # Which of its worker's processes this is. All but the first are followers.
    process: int = 0
    processes: int = 1

    @classmethod
    def from_environment(cls) -> Membership:
        process, processes = map(int, os.environ.get(PROCESS, "0/1").split("/"))
        if names.STANDBY in os.environ:
            return cls(index=1, is_newcomer=True, process=process, processes=processes)
        return replace(cls.parse(os.environ.get(names.TF_CONFIG)), process=process, processes=processes)

    @classmethod
    def parse(cls, tf_config: str | None) -> Membership:
        try:
            config = json.loads(tf_config or "{}")
            cluster = {role: list(hosts) for role, hosts in config.get("cluster", {}).items() if hosts}
            task = config["task"] if cluster else config.get("task", {})
            membership = cls(task.get("type", names.WORKER), int(task.get("index", 0)), cluster)
            membership._check()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"Cannot use {names.TF_CONFIG}={tf_config}: {error}") from error
        return membership

    @property
    def trainers(self) -> list[str]:
        """Their addresses, the leader's first."""
        return [*self.cluster.get(names.CHIEF, []), *self.cluster.get(names.WORKER, [])]

    @property
    def is_evaluator(self) -> bool:
        return self.role == names.EVALUATOR

    @property
    def asynchronous(self) -> bool:
        return names.PS in self.cluster and not self.is_evaluator

    @property
    def rank(self) -> int:
        worker = self.index + (self.role == names.WORKER and names.CHIEF in self.cluster)
        return worker * self.processes + self.process

    @property
    def size(self) -> int:
        """How many processes train. A newcomer takes itself for the second worker of two."""
        return (len(self.trainers) or 1 + self.is_newcomer) * self.processes

    @property
    def name(self) -> str:
        """Sets the process apart from the job's others."""
        return f"{self.role}-{self.index}{self.suffix}"

    @property
    def suffix(self) -> str:
        return f".{self.process}" if self.process else ""

    @property
    def is_leader(self) -> bool:
        return self.role in (names.CHIEF, names.WORKER) and self.rank == 0

    def _check(self) -> None:
        if unknown := {self.role, *self.cluster} - set(_ROLES):
            raise ValueError(f"{', '.join(sorted(unknown))} is none of the roles {', '.join(_ROLES)}")
        if len(self.cluster.get(names.CHIEF, [])) > 1:
            raise ValueError("it lists more than one chief")
        listed = 0 <= self.index < len(self.cluster.get(self.role, []))
        if self.cluster and not listed and not self.is_evaluator:
            raise ValueError(f"it does not list {self.role} {self.index}")
        if self.asynchronous and len(self.trainers) < 2:
            raise ValueError("with parameter servers the leader only coordinates, so add a worker")
