"""Where a run is, and how to get in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from keepstep.protocol import names


@dataclass(frozen=True)
class Location:
    # s3://bucket/path, volume://name/path, or a folder.
    url: str
    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = None
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    keys_dir: str | None = None
    role_arn: str | None = None
    token_file: str | None = None
    sts_endpoint: str | None = None
    ca_file: str | None = None
    addressing: str | None = None
    # Where the volume is mounted.
    mount: str | None = None

    @classmethod
    def from_environment(cls, url: str, environ: Mapping[str, str], prefix: str = "") -> "Location":
        def get(name: str) -> str | None:
            # `echo key | base64` leaves a newline in many a Secret.
            return environ.get(prefix + name, "").strip() or None

        return cls(
            url=url,
            endpoint=get(names.STORAGE_ENDPOINT),
            region=get(names.STORAGE_REGION),
            access_key=get(names.ACCESS_KEY),
            secret_key=get(names.SECRET_KEY),
            session_token=get(names.SESSION_TOKEN),
            keys_dir=get(names.KEYS_DIR),
            role_arn=get(names.ROLE_ARN),
            token_file=get(names.TOKEN_FILE),
            sts_endpoint=get(names.STS_ENDPOINT),
            ca_file=get(names.CA_FILE),
            addressing=get(names.STORAGE_ADDRESSING),
            mount=get(names.STORAGE_MOUNT),
        )
