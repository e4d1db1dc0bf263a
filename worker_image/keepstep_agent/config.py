"""The agent's configuration, which the operator passes as variables. It holds for all attempts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Goal, Score
from keepstep.protocol.slot import Slot
from keepstep_agent.storage.layout import shared_beside
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.pruning import Retention


@dataclass(frozen=True)
class Config:
    job: str
    namespace: str
    job_uid: str
    slot: Slot
    has_launcher: bool
    host: str
    port: int
    run: Location | None
    keep: Retention
    # The warm start's run, and which checkpoint of it.
    source: Location | None
    source_checkpoint: str
    peer_port: int | None = None
    source_up_to: CheckpointId | None = None
    # That of the job's spec, as a score without metrics.
    objective: Score | None = None
    framework: str = names.TENSORFLOW
    code_sha256: str | None = None
    code_file: Path | None = None
    has_requirements: bool = False
    inputs: Mapping[str, Location] = field(default_factory=dict)
    disk_limit: int | None = None
    job_record: str | None = None

    @property
    def shared(self) -> Location | None:
        """What the namespace's runs have in common."""
        return self.run and replace(self.run, url=shared_beside(self.run.url))

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Config":
        def location(prefix: str) -> Location | None:
            url = environ.get(prefix + names.RUN_URL)
            return Location.from_environment(url, environ, prefix) if url else None

        def of_input(number: int, url: str) -> Location:
            return location(names.input_prefix(number)) or Location.from_environment(url, environ)

        inputs = enumerate(json.loads(environ.get(names.INPUTS, "{}")).items())
        host, _, port = environ.get(names.AGENT_LISTEN, f":{names.AGENT_PORT}").rpartition(":")
        metric, goal = environ.get(names.OBJECTIVE_METRIC), environ.get(names.OBJECTIVE_GOAL, Goal.MINIMIZE)
        return cls(
            job=environ[names.JOB_NAME],
            namespace=environ[names.JOB_NAMESPACE],
            job_uid=environ[names.JOB_UID],
            slot=Slot.from_environment(environ),
            has_launcher=environ[names.HAS_LAUNCHER] == "true",
            host=host,
            port=int(port),
            run=location(""),
            keep=Retention(
                last=int(environ[names.KEEP_LAST]),
                best=int(environ[names.KEEP_BEST]),
                every_steps=int(environ.get(names.KEEP_EVERY_STEPS, 0)) or None,
                unscored=environ.get(names.HAS_EVALUATOR) == "true",
            ),
            source=location(names.SOURCE_PREFIX),
            source_checkpoint=environ.get(names.WARM_START_CHECKPOINT, names.LATEST),
            peer_port=int(environ.get(names.PEER_PORT, 0)) or None,
            source_up_to=CheckpointId.parse(environ.get(names.WARM_START_UP_TO, "")),
            objective=Score({}, metric, goal) if metric else None,
            framework=environ.get(names.FRAMEWORK, names.TENSORFLOW),
            code_sha256=environ.get(names.CODE_SHA256),
            code_file=Path(environ[names.CODE_FILE]) if names.CODE_FILE in environ else None,
            has_requirements=names.REQUIREMENTS in environ,
            inputs={name: of_input(number, url) for number, (name, url) in inputs},
            disk_limit=int(environ.get(names.DISK_LIMIT, 0)) or None,
            job_record=environ.get(names.JOB_RECORD),
        )
