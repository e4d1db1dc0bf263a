"""How a framework's tensors are inspected, written and read."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Tensors = Mapping[str, Any]


def stage_prefix(stage: int) -> str:
    """How the names of a stage's files begin."""
    return f"stage-{stage}"


class TensorCodec(ABC):
    @abstractmethod
    def write(self, folder: Path, stage: int, tensors: Tensors, pieces: Sequence[Path] = ()) -> None:
        """The stage's files also take in those of the pieces with these prefixes, which are renamed."""

    @abstractmethod
    def write_piece(self, prefix: Path, tensors: Tensors) -> tuple[Path, dict[str, int]]:
        """Some of a stage's tensors, each with a `layout`, into files named by the prefix and one suffix.

        Returns the file that holds their `raw` bytes, and where in it each begins.
        """

    @abstractmethod
    def read(self, folder: Path, stage: int) -> dict[str, Any]:
        """Raises `FileNotFoundError` if the files go away meanwhile."""

    def mark_latest(self, folder: Path, stage: int) -> None:  # noqa: B027
        """For the framework's own tools, which know nothing of stages."""

    @abstractmethod
    def require_files(self, folder: Path, stage: int) -> None:
        """Raises `DamagedError` if one is missing or empty."""

    @abstractmethod
    def verify(self, folder: Path, stage: int) -> None:
        """Reads the files, and raises `DamagedError` if they show that they have changed."""

    @abstractmethod
    def is_tensor(self, value: Any) -> bool:
        """One of the framework's own that has a value, and can be stored."""

    @abstractmethod
    def on_host(self, value: Any) -> Any:
        """A tensor or an array as a tensor in the host's memory. It may share that of an array."""

    def is_on_device(self, tensor: Any) -> bool:
        """Whether a tensor among plain values must be put back there."""
        return False

    def on_device(self, tensor: Any) -> Any:
        return tensor

    def refill(self, own: Any, stored: Any) -> bool:
        """Returns whether the script's own array or tensor could take the stored values in place."""
        are_arrays = isinstance(own, np.ndarray) and isinstance(stored, np.ndarray)
        if (
            fits := are_arrays
            and own.flags.writeable
            and (own.shape, own.dtype) == (stored.shape, stored.dtype)
        ):
            np.copyto(own, stored)
        return bool(fits)

    def lasting(self, tensors: Tensors) -> Tensors:
        """Copies, if the framework may change or free them in place."""
        return tensors

    def copy_into(self, array: Any, tensor: Any) -> Any:
        """Returns the array, which has the tensor's `layout`, as a tensor."""
        np.copyto(array, np.asarray(tensor))
        return self.on_host(array)

    @abstractmethod
    def layout(self, tensor: Any) -> tuple[tuple[int, ...], Any] | None:
        """Its shape and NumPy dtype. None for text, which has no fixed size."""

    def size(self, tensor: Any) -> int:
        """In bytes. 0 for text."""
        layout = self.layout(tensor)
        return math.prod(layout[0]) * np.dtype(layout[1]).itemsize if layout else 0

    def raw(self, tensor: Any) -> Any:
        """The bytes of one with a `layout`, as a flat array on the host."""
        return np.asarray(self.on_host(tensor)).ravel().view(np.uint8)

    def checksum(self, tensors: Iterable[Any]) -> int:
        total = 0
        for each in tensors:
            if self.layout(each):
                total = zlib.crc32(self.raw(each).data, total)
            else:
                total = zlib.crc32(repr(self.dumps(each)).encode(), total)
        return total

    @abstractmethod
    def describe(self, tensor: Any) -> str:
        """Its type and shape, or a variable's, such as "float32[3, 4]"."""

    @abstractmethod
    def is_finite(self, tensor: Any) -> bool: ...

    @abstractmethod
    def dumps(self, tensor: Any) -> Any:
        """One tensor as a value for JSON."""

    @abstractmethod
    def loads(self, dumped: Any) -> Any: ...


class Snapshot(NamedTuple):
    """A stage's tensors at one moment."""

    tensors: Tensors
    # The keys of those that must be finite, each with its name for the user.
    learned: Mapping[str, str]
    # The keys of those that are not expected to change. They still may.
    frozen: Collection[str] = ()

    def without(self, keys: Collection[str]) -> "Snapshot":
        tensors = {key: each for key, each in self.tensors.items() if key not in keys}
        return Snapshot(tensors, {key: name for key, name in self.learned.items() if key not in keys})

    def require_finite(self, codec: TensorCodec, step: int) -> None:
        for key, name in self.learned.items():
            if not codec.is_finite(self.tensors[key]):
                raise FloatingPointError(
                    f"Training has diverged by step {step}: {name} holds NaN or infinity, and is not saved. "
                    "Check the data, or lower the learning rate."
                )
