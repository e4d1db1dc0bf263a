"""The operator's configuration, which the chart passes as variables."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from keepstep.protocol.names import DEFAULT_STORAGE
from keepstep_operator.resource.storage import Storage


class SettingsError(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    agent_image: str
    default_storage: Storage | None = None
    listen_host: str = "0.0.0.0"
    health_port: int = 8080
    metrics_port: int = 9090

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Settings":
        def required(name: str) -> str:
            if not environ.get(name):
                raise SettingsError(f"{name} is not set; the Helm chart sets it.")
            return environ[name]

        try:
            text = environ.get(DEFAULT_STORAGE)
            storage = Storage.model_validate_json(text) if text else None
        except ValidationError as error:
            raise SettingsError(f"{DEFAULT_STORAGE} is not a job's checkpoints.storage: {error}") from None
        return cls(
            agent_image=required("KEEPSTEP_AGENT_IMAGE"),
            default_storage=storage,
            listen_host=environ.get("KEEPSTEP_LISTEN_HOST", cls.listen_host),
            health_port=int(environ.get("KEEPSTEP_HEALTH_PORT", cls.health_port)),
            metrics_port=int(environ.get("KEEPSTEP_METRICS_PORT", cls.metrics_port)),
        )
