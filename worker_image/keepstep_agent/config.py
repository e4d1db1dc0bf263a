"""The agent's configuration, which the operator passes as variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from keepstep.protocol import names


@dataclass(frozen=True)
class StoreConfig:
    url: str
    endpoint: str | None
    region: str | None
    access_key: str
    secret_key: str = field(repr=False)


@dataclass(frozen=True)
class Config:
    job: str
    namespace: str
    job_uid: str
    attempt: int
    role: str
    index: int
    is_leader: bool
    has_launcher: bool
    host: str
    port: int
    store: StoreConfig | None

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Config":
        store = None
        if names.RUN_URL in environ:
            store = StoreConfig(
                url=environ[names.RUN_URL],
                endpoint=environ.get(names.STORAGE_ENDPOINT),
                region=environ.get(names.STORAGE_REGION),
                # `echo key | base64` leaves a newline in many a Secret.
                access_key=environ[names.ACCESS_KEY].strip(),
                secret_key=environ[names.SECRET_KEY].strip(),
            )
        host, _, port = environ.get(names.AGENT_LISTEN, f":{names.AGENT_PORT}").rpartition(":")
        return cls(
            job=environ[names.JOB_NAME],
            namespace=environ[names.JOB_NAMESPACE],
            job_uid=environ[names.JOB_UID],
            attempt=int(environ[names.ATTEMPT]),
            role=environ[names.ROLE],
            index=int(environ[names.INDEX]),
            is_leader=environ[names.IS_LEADER] == "true",
            has_launcher=environ[names.HAS_LAUNCHER] == "true",
            host=host,
            port=int(port),
            store=store,
        )
