"""The manifest, whose existence is what makes a checkpoint one. docs/checkpoints.md has the format."""

import json
from dataclasses import asdict, dataclass

from keepstep_agent.errors import FatalError, UnsoundError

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

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode()

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        try:
            fields = json.loads(content)
            if fields["format"] > FORMAT:
                # Falling back to an older checkpoint would throw sound work away.
                raise FatalError(
                    f"The latest checkpoint has format {fields['format']}, and this release reads up to "
                    f"{FORMAT}: upgrade Keepstep."
                )
            files = [
                File(str(each["path"]), int(each["size"]), str(each["sha256"])) for each in fields["files"]
            ]
            manifest = cls(
                int(fields["writer"]), int(fields["step"]), float(fields["time"]), fields["resumable"], files
            )
        except (ValueError, KeyError, TypeError) as error:
            raise UnsoundError(f"its manifest cannot be read ({error!r})") from error
        for file in files:
            if "\0" in file.path or {"", ".", ".."} & set(file.path.split("/")):
                raise UnsoundError(f"its manifest names {file.path!r}, which is outside the checkpoint")
        return manifest
