"""The manifest, whose existence is what makes a checkpoint one. docs/checkpoints.md has the format."""

import json
from dataclasses import asdict, dataclass

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Score
from keepstep_agent.storage.errors import NewerFormatError, UnsoundError
from keepstep_agent.storage.scores import parse_score

FORMAT = 1
NAME = "manifest.json"


@dataclass(frozen=True)
class File:
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    writer: int
    step: int
    time: float
    resumable: bool
    files: list[File]
    score: Score | None = None

    @property
    def id(self) -> CheckpointId:
        return CheckpointId(self.writer, self.step)

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode()

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        try:
            fields = json.loads(content)
            if fields["format"] > FORMAT:
                raise NewerFormatError(
                    f"The checkpoint has format {fields['format']}, and this release reads up to "
                    f"{FORMAT}: upgrade Keepstep."
                )
            manifest = cls(
                int(fields["writer"]),
                int(fields["step"]),
                float(fields["time"]),
                fields["resumable"],
                [File(str(each["path"]), int(each["size"]), str(each["sha256"])) for each in fields["files"]],
                parse_score(json.dumps(fields.get("score"))),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise UnsoundError(f"its manifest cannot be read ({error!r})") from error
        for file in manifest.files:
            if "\0" in file.path or {"", ".", ".."} & set(file.path.split("/")):
                raise UnsoundError(f"its manifest names {file.path!r}, which is outside the checkpoint")
        return manifest
