"""Tensors as safetensors, one file for each stage."""

import base64
import errno
import json
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from safetensors import SafetensorError, safe_open

from keepstep._core.checkpoint.codec import TensorCodec, Tensors, stage_prefix
from keepstep._core.errors import DamagedError

MODEL_FILE = "model.safetensors"
# In the file's metadata: for each key of a tied weight, the key under which it is stored.
_TIES = "ties"


class SafetensorsCodec(TensorCodec):
    # What safetensors calls the framework, and its module for that.
    format: ClassVar[str]
    api: ClassVar[Any]

    @abstractmethod
    def _for_saving(self, tensors: Tensors) -> dict[str, Any]:
        """Each on the host, contiguous, and with memory of its own."""

    def write(self, folder: Path, stage: int, tensors: Tensors) -> None:
        first: dict[int, str] = {}
        ties = {
            key: first[id(each)] for key, each in tensors.items() if first.setdefault(id(each), key) != key
        }
        with _as_os_error():
            own = {key: tensors[key] for key in first.values()}
            self.api.save_file(self._for_saving(own), stage_file(folder, stage), {_TIES: json.dumps(ties)})

    def write_model(self, folder: Path, tensors: Tensors) -> None:
        """With a copy of each tied weight, so that any reader finds them all."""
        with _as_os_error():
            self.api.save_file(self._for_saving(tensors), folder / MODEL_FILE, {"format": self.format})

    def read(self, folder: Path, stage: int) -> dict[str, Any]:
        return self.read_file(stage_file(folder, stage))

    def read_file(self, file: Path) -> dict[str, Any]:
        ties, tensors = json.loads(metadata_of(file).get(_TIES, "{}")), self.api.load_file(file)
        return {**tensors, **{key: tensors[stored] for key, stored in ties.items()}}

    def require_files(self, folder: Path, stage: int) -> None:
        if not ((file := stage_file(folder, stage)).is_file() and file.stat().st_size):
            raise DamagedError(f"{file} is missing or empty.")

    def verify(self, folder: Path, stage: int) -> None:
        """The format has no checksums. Its header must account for the file's length."""
        metadata_of(stage_file(folder, stage))

    def dumps(self, tensor: Any) -> Any:
        return base64.b64encode(self.api.save(self._for_saving({"": tensor}))).decode()

    def loads(self, dumped: Any) -> Any:
        return self.api.load(base64.b64decode(dumped))[""]


def stage_file(folder: Path, stage: int) -> Path:
    return folder / f"{stage_prefix(stage)}.safetensors"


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
