"""Tensors as safetensors, in one file for each stage, or in several if it is large."""

import base64
import errno
import json
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from safetensors import SafetensorError, safe_open

from keepstep._core.checkpoint.codec import TensorCodec, Tensors, stage_prefix
from keepstep._core.errors import DamagedError

MODEL_FILE = "model.safetensors"
# In the file's metadata: for each key of a tied weight, the key under which it is stored.
_TIES = "ties"
_SUFFIX = ".safetensors"


class SafetensorsCodec(TensorCodec):
    # What safetensors calls the framework, and its module for that.
    format: ClassVar[str]
    api: ClassVar[Any]

    @abstractmethod
    def _for_saving(self, tensors: Tensors) -> dict[str, Any]:
        """Each on the host, contiguous, and with memory of its own."""

    def write(self, folder: Path, stage: int, tensors: Tensors, pieces: Sequence[Path] = ()) -> None:
        first, *others = _stage_files(folder, stage, 1 + len(pieces))
        self._write(first, tensors)
        for prefix, file in zip(pieces, others, strict=True):
            prefix.with_suffix(_SUFFIX).rename(file)

    def write_piece(self, prefix: Path, tensors: Tensors) -> tuple[Path, dict[str, int]]:
        self._write(file := prefix.with_suffix(_SUFFIX), tensors)
        with file.open("rb") as opened:
            header = json.loads(opened.read(int.from_bytes(opened.read(8), "little")))
            start = opened.tell()
        return file, {key: start + header[key]["data_offsets"][0] for key in tensors if key in header}

    def _write(self, file: Path, tensors: Tensors) -> None:
        first: dict[int, str] = {}
        ties = {
            key: first[id(each)] for key, each in tensors.items() if first.setdefault(id(each), key) != key
        }
        with _as_os_error():
            own = {key: tensors[key] for key in first.values()}
            self.api.save_file(self._for_saving(own), file, {_TIES: json.dumps(ties)})

    def write_model(self, folder: Path, tensors: Tensors) -> None:
        """With a copy of each tied weight, so that any reader finds them all."""
        with _as_os_error():
            self.api.save_file(self._for_saving(tensors), folder / MODEL_FILE, {"format": self.format})

    def read(self, folder: Path, stage: int) -> dict[str, Any]:
        return {key: x for file in _found_files(folder, stage) for key, x in self.read_file(file).items()}

    def read_file(self, file: Path) -> dict[str, Any]:
        ties, tensors = json.loads(metadata_of(file).get(_TIES, "{}")), self.api.load_file(file)
        return {**tensors, **{key: tensors[stored] for key, stored in ties.items()}}

    def require_files(self, folder: Path, stage: int) -> None:
        for file in _found_files(folder, stage):
            if not (file.is_file() and file.stat().st_size):
                raise DamagedError(f"{file} is missing or empty.")

    def verify(self, folder: Path, stage: int) -> None:
        """The format has no checksums. Its header must account for the file's length."""
        for file in _found_files(folder, stage):
            metadata_of(file)

    def dumps(self, tensor: Any) -> Any:
        return base64.b64encode(self.api.save(self._for_saving({"": tensor}))).decode()

    def loads(self, dumped: Any) -> Any:
        return self.api.load(base64.b64decode(dumped))[""]


def _stage_files(folder: Path, stage: int, total: int) -> list[Path]:
    places = [f".{number:05}-of-{total:05}" for number in range(total)] if total > 1 else [""]
    return [folder / f"{stage_prefix(stage)}{place}{_SUFFIX}" for place in places]


def _found_files(folder: Path, stage: int) -> list[Path]:
    """Those that the stage should have, by the name of any that is there."""
    one = next(folder.glob(f"{stage_prefix(stage)}.?????-of-{'[0-9]' * 5}{_SUFFIX}"), None)
    return _stage_files(folder, stage, int(one.stem[-5:]) if one else 1)


def metadata_of(file: Path) -> dict[str, str]:
    try:
        with safe_open(file, "numpy") as opened:
            return opened.metadata() or {}
    except SafetensorError as error:
        raise DamagedError(f"{file} cannot be read: {error}.") from None


@contextmanager
def _as_os_error() -> Iterator[None]:
    """The launcher tells a full disk by its words, and a rescue a failed write by its class."""
    try:
        yield
    except SafetensorError as error:
        raise OSError(
            errno.ENOSPC if os.strerror(errno.ENOSPC) in str(error) else errno.EIO, str(error)
        ) from None
