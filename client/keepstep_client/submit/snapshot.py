"""Packs a project's files into one archive, whose bytes depend on nothing but those files."""

import gzip
import hashlib
import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.code import Code

# The first of January 2000. A wheel cannot be built from files that are older than 1980.
_TIME = 946_684_800


@dataclass(frozen=True)
class Snapshot:
    archive: Path
    sha256: str


def pack(code: Code, generated: Mapping[str, bytes], archive: Path) -> Snapshot:
    try:
        with (
            archive.open("wb") as output,
            gzip.GzipFile("", "wb", 4, output, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as tar,
        ):
            for name, content in generated.items():
                _add(tar, name, io.BytesIO(content), is_executable=False)
            for name in code.empty_folders:
                folder = tarfile.TarInfo(name)
                folder.type, folder.mtime, folder.mode = tarfile.DIRTYPE, _TIME, 0o755
                tar.addfile(folder)
            for name, file in code.files.items():
                with file.open("rb") as source:
                    _add(tar, name, source, is_executable=bool(file.stat().st_mode & 0o100))
    except OSError as error:
        raise KeepstepError(
            f"Cannot pack {error.filename or code.root}: {error.strerror or error}."
        ) from None
    return Snapshot(archive, hashlib.sha256(archive.read_bytes()).hexdigest())


def _add(tar: tarfile.TarFile, name: str, source: BinaryIO, *, is_executable: bool) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime, member.mode = (
        source.seek(0, io.SEEK_END),
        _TIME,
        0o755 if is_executable else 0o644,
    )
    source.seek(0)
    tar.addfile(member, source)
