"""A copy of the state in the host's memory, from which a save can go on while training changes the state.

Merely holding on to the tensors would make the next step copy each of them, and on a GPU into its memory.
"""

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from keepstep._core.checkpoint.codec import TensorCodec, Tensors
from keepstep.protocol.memory import bytes_at, usable_bytes

# A framework takes an array over without copying it only at such an address.
ALIGNMENT = 64
THREADS = 4
PROC = Path("/proc")


class HostCopy:
    """Its memory is used again for each save, since faulting pages in takes far longer than the copy."""

    def __init__(self, codec: TensorCodec, reserved: int) -> None:
        """`reserved` bytes stay free for the next attempt's process, which may start at any time."""
        self._codec, self._reserved = codec, reserved
        self._block: mmap.mmap | None = None
        self._training_peak = self._largest_block = 0

    def bytes_for(self, tensors: Tensors) -> int:
        return sum(map(self._codec.size, _distinct(tensors).values()))

    def take(self, tensors: Tensors) -> dict[str, Any] | None:
        """None where it does not fit. It overwrites the copy before."""
        block = self._block_of(self.bytes_for(tensors) + ALIGNMENT * len(tensors))
        if block is None:
            return None
        arrays, start, distinct = {}, 0, _distinct(tensors)
        for which, tensor in distinct.items():
            if (layout := self._codec.layout(tensor)) and (size := self._codec.size(tensor)):
                arrays[which] = np.ndarray(*layout, block, start)
                start += size + -size % ALIGNMENT
        with ThreadPoolExecutor(THREADS, "keepstep-copy") as pool:
            made = pool.map(self._codec.copy_into, arrays.values(), map(distinct.get, arrays))
            copies = dict(zip(arrays, made, strict=True))
        return {
            key: copies[id(x)] if id(x) in copies else self._codec.on_host(x) for key, x in tensors.items()
        }

    def release(self) -> None:
        """Until the next copy, the kernel takes the pages back whenever it needs them."""
        _advise(self._block, "MADV_FREE")

    def _block_of(self, size: int) -> mmap.mmap | None:
        try:
            if not self._fits(size):
                self._block = None
            elif self._block is None or len(self._block) < size:
                self._block = mmap.mmap(-1, size + size // 100, mmap.MAP_PRIVATE)  # callbacks' state may grow
                self._largest_block = max(self._largest_block, size)
                _advise(self._block, "MADV_HUGEPAGE")
                _advise(self._block, "MADV_DONTFORK")
        except OSError:  # no /proc, or no address space
            self._block = None
        return self._block

    def _fits(self, size: int) -> bool:
        """With its file, whose pages count until they are on the disk."""
        available, own = bytes_at(PROC / "meminfo", "MemAvailable"), bytes_at(PROC / "self/status", "VmRSS")
        peak = bytes_at(PROC / "self/status", "VmHWM")
        self._training_peak = max(self._training_peak, peak - self._largest_block)
        room = min(available + min(own, self._training_peak), usable_bytes() - _held_by_other_processes())
        return self._training_peak + 2 * size + self._reserved <= room


def _distinct(tensors: Tensors) -> dict[int, Any]:
    """Tied weights are one tensor under several keys."""
    return {id(each): each for each in tensors.values()}


def _advise(block: mmap.mmap | None, advice: str) -> None:
    if block is not None and hasattr(mmap, advice):
        with contextlib.suppress(OSError):  # a kernel without it
            block.madvise(getattr(mmap, advice))


def _held_by_other_processes() -> int:
    """A container sees only its own."""
    total = 0
    for status in PROC.glob("[0-9]*/status"):
        if status.parent.name != str(os.getpid()):
            with contextlib.suppress(OSError):  # it has ended
                total += bytes_at(status, "RssAnon") + bytes_at(status, "RssShmem")
    return total
