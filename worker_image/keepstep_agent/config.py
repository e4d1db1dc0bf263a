"""The agent's configuration, which the operator passes as variables. It holds for all attempts."""

from collections.abc import Mapping
from dataclasses import dataclass

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Goal, Score
from keepstep.protocol.slot import Slot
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

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Config":
        def location(prefix: str) -> Location | None:
            url = environ.get(prefix + names.RUN_URL)
            return Location.from_environment(url, environ, prefix) if url else None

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
        )
