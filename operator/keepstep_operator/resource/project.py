"""The code that a job runs, and the data that it reads."""

from pydantic import Field

from keepstep.protocol.names import BUCKET_URLS
from keepstep_operator.resource.base import Model
from keepstep_operator.resource.storage import Storage

MAX_INPUTS = 16
MAX_SUBMISSION = 256 * 1024


class Code(Model):
    sha256: str = Field(max_length=64, pattern="^[0-9a-f]{64}$")
    """The checksum of a gzipped tar file, which is unpacked into /workspace. Unless a ConfigMap has it, it is
    _shared/code/<sha256>.tar.gz, beside the namespace's runs in the job's storage."""

    config_map_name: str | None = Field(default=None, min_length=1, max_length=253)
    """A ConfigMap in the job's namespace that has the file as code.tar.gz."""

    requirements: str | None = Field(default=None, min_length=1, max_length=1024)
    """A requirements file of pip's within the code. It is installed once for the run, on top of the image."""

    commit: str | None = Field(default=None, max_length=64, pattern="^[0-9a-f]+$")
    """For the record: the git commit that the code was taken from."""

    modified: bool | None = None
    """For the record: the code differs from that commit."""

    submission: str | None = Field(default=None, max_length=MAX_SUBMISSION)
    """What keepstep submit was given, as JSON, so that the job can be run again."""


class Input(Model):
    name: str = Field(max_length=63, pattern="^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    """Its files appear in /inputs/<name>/, read-only."""

    url: str = Field(max_length=1024, pattern=f"^({'|'.join(BUCKET_URLS)})(/.*)?$")
    """An object or a folder: s3://bucket/path, gs://bucket/path or az://account/container/path."""

    storage: Storage | None = None
    """How to reach url. Without it, as this job's own storage."""
