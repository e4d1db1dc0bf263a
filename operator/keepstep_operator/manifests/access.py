"""What lets the agent into a store. Keys and tokens go to its container only."""

from dataclasses import dataclass, field

from keepstep.protocol import names
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.storage import Storage

# Azure's webhook gives an identity only to pods with this label.
AZURE_IDENTITY = {"azure.workload.identity/use": "true"}


@dataclass
class Access:
    variables: Json = field(default_factory=dict)
    secret_variables: list[Json] = field(default_factory=list)
    volumes: list[Json] = field(default_factory=list)
    mounts: list[Json] = field(default_factory=list)
    labels: Json = field(default_factory=dict)

    def mount(self, name: str, source: Json) -> str:
        self.volumes.append({"name": name, **source})
        self.mounts.append({"name": name, "mountPath": f"/{name}", "readOnly": True})
        return f"/{name}"

    def grant(self, storage: Storage, url: str, name: str, prefix: str) -> None:
        variables = {
            names.RUN_URL: url,
            names.STORAGE_ENDPOINT: storage.endpoint,
            names.STORAGE_REGION: storage.region,
            names.STORAGE_ADDRESSING: storage.addressing,
            names.STORAGE_IDENTITY: storage.identity,
        }
        if storage.identity and storage.scheme == "az":
            self.labels |= AZURE_IDENTITY
        if storage.volume_name:
            self.mounts.append(
                {"name": storage.volume_name, "mountPath": f"/{name}", "readOnly": bool(prefix)}
            )
            variables[names.STORAGE_MOUNT] = f"/{name}"
        # These volumes are optional, since a pod's status does not say which volume it waits for. It does
        # name a variable's missing Secret, and the agent names a missing CA.
        if secret := storage.secret_name:
            keys = {"secret": {"secretName": secret, "optional": True}}
            variables[names.KEYS_DIR] = self.mount(f"{name}-keys", keys)
            self.secret_variables += [
                {"name": prefix + key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
                for key in names.SECRET_KEYS[storage.scheme]
            ]
        if storage.ca_config_map_name:
            config_map = {"configMap": {"name": storage.ca_config_map_name, "optional": True}}
            variables[names.CA_FILE] = self.mount(f"{name}-ca", config_map) + "/ca.crt"
        if identity := storage.web_identity:
            token = {"serviceAccountToken": {"audience": identity.audience, "path": "token"}}
            projected = {"projected": {"sources": [token]}}
            variables[names.TOKEN_FILE] = self.mount(f"{name}-token", projected) + "/token"
            variables[names.ROLE_ARN] = identity.role_arn
            variables[names.STS_ENDPOINT] = identity.endpoint
        self.variables |= {prefix + key: value for key, value in variables.items()}


def access_for(job: TrainingJob, *, warm_start: bool) -> Access:
    access = Access()
    if job.status.storage and job.run_url:
        access.grant(job.status.storage, job.run_url, "keepstep-storage", "")
    if warm_start and (source := job.status.warm_start_source):
        access.grant(source.storage, source.url, "keepstep-source", names.SOURCE_PREFIX)
        access.variables[names.WARM_START_CHECKPOINT] = source.checkpoint
        access.variables[names.WARM_START_UP_TO] = source.up_to
    return access
