"""The manifest, whose existence is what makes a checkpoint one."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import BEST_STEP
from keepstep.protocol.records import Score
from keepstep_agent.storage.errors import NewerFormatError, UnsoundError
from keepstep_agent.storage.files import list_files, stays_inside
from keepstep_agent.storage.layout import bringer_of
from keepstep_agent.storage.scores import parse_score

# Only a manifest with shared files has format 2, so that 0.2.0 opens all others.
FORMAT = 2
# The subfolder for what a script without the library wrote, which may have any names.
MIRROR = "mirror"


@dataclass(frozen=True)
class File:
    path: str
    size: int
    sha256: str
    # Only in MIRROR, since scripts pick their newest file by it.
    mtime: float | None = None
    # Its object's path within the run, if that is not in the checkpoint's folder.
    shared: str | None = None


@dataclass(frozen=True)
class Manifest:
    writer: int
    step: int
    time: float
    resumable: bool
    files: list[File]
    score: Score | None = None
    # Where its files lie within its folder, if it was taken over from another uploader.
    subfolder: str | None = None
    # If another than the leader saved it: an earlier step with the best score, which only the leader saved.
    best_step: int | None = None

    @property
    def id(self) -> CheckpointId:
        return CheckpointId(self.writer, self.step)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def mirrored(self) -> bool:
        return any(file.path.startswith(f"{MIRROR}/") for file in self.files)

    @property
    def shared(self) -> set[str]:
        return {file.shared for file in self.files if file.shared}

    def folder_of_files(self, folder: str) -> str:
        return f"{folder}/{self.subfolder}" if self.subfolder else folder

    def has_sizes_of(self, folder: Path) -> bool:
        sizes = {path: about.st_size for path, about in list_files(folder).items()}
        stored = {file.path: file.size for file in self.files}
        return sizes | {BEST_STEP: 0} == stored | {BEST_STEP: 0}  # only the leader's copy lacks that

    def encode(self) -> bytes:
        fields = asdict(self, dict_factory=lambda items: {k: v for k, v in items if v is not None})
        return json.dumps({"format": FORMAT if self.shared else 1, **fields}, indent=1).encode()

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
                [_file(each) for each in fields["files"]],
                parse_score(json.dumps(fields.get("score"))),
                str(fields["subfolder"]) if "subfolder" in fields else None,
                int(fields["best_step"]) if "best_step" in fields else None,
            )
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise UnsoundError(f"its manifest cannot be read ({error!r})") from error
        for path in (*(file.path for file in manifest.files), *filter(None, [manifest.subfolder])):
            if not stays_inside(path):
                raise UnsoundError(f"its manifest names {path!r}, which is outside the checkpoint")
        if strays := [path for path in manifest.shared if not bringer_of(path)]:
            raise UnsoundError(f"its manifest names {min(strays)!r}, which is no shared file")
        return manifest


def _file(fields: dict[str, Any]) -> File:
    mtime = float(fields["mtime"]) if "mtime" in fields else None
    shared = str(fields["shared"]) if "shared" in fields else None
    return File(str(fields["path"]), int(fields["size"]), str(fields["sha256"]), mtime, shared)
