"""Whether a checkpoint or an export is still what was written."""

import json
from pathlib import Path

from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.checkpoint.local.checksums import Checksums
from keepstep._core.checkpoint.local.ownership import read_score
from keepstep._core.checkpoint.record import count_stages
from keepstep._core.errors import DamagedError
from keepstep.protocol.folder import MANIFEST, SCORE
from keepstep.protocol.records import Score

_SHARED = (
    "In a bucket, a checkpoint's folder lacks the files that it shares with others: fetch the whole "
    "checkpoint with `keepstep checkpoints pull`."
)


def require_sound(folder: Path, codec: TensorCodec) -> None:
    """Of a checkpoint. It reads every file once, and raises `DamagedError` with the first that is wrong."""
    if checksums := Checksums.read(folder):
        for path in checksums.files:
            checksums.verify(folder, path)
    stages = range(count_stages(folder))
    try:
        for stage in stages:
            codec.require_files(folder, stage)
    except DamagedError as error:
        if (folder / MANIFEST).exists():
            raise DamagedError(f"{error} {_SHARED}") from None
        raise
    if not checksums:
        _check_records(folder)
        for stage in stages:
            codec.verify(folder, stage)


def require_sound_file(file: Path) -> None:
    """Passes any file that the checksums beside it do not list."""
    if (checksums := Checksums.read(file.parent)) and file.name in checksums.files:
        checksums.verify(file.parent, file.name)


def trainers_score(folder: Path) -> Score | None:
    require_sound_file(folder / SCORE)
    if (score := read_score(folder / SCORE)) is None and (folder / SCORE).exists():
        raise DamagedError(f"{folder / SCORE} holds no score.")
    return score


def _check_records(folder: Path) -> None:
    """All that the files themselves can show. A changed digit in JSON goes unseen."""
    trainers_score(folder)
    for file in folder.glob("stage-*.model.json"):
        try:
            json.loads(file.read_bytes())
        except ValueError:
            raise DamagedError(f"{file} is not JSON.") from None
