"""Tells whether a file of `torch.save` or of safetensors is whole."""

import os
import posixpath
import re
import struct
import zipfile
from collections import deque
from typing import IO, BinaryIO

from keepstep_agent.plain_scripts import pickles

SAFETENSORS = ".safetensors"
_TORCH_SUFFIXES = (".pt", ".pth")
# Lightning, Transformers, timm and Accelerate give these to `torch.save`, and others to other things.
_SHARED_SUFFIXES = (".ckpt", ".bin", ".tar", ".pkl")
SUFFIXES = (SAFETENSORS, *_TORCH_SUFFIXES, *_SHARED_SUFFIXES)

_ZIP = b"PK\x03\x04"
_CLOSING_RECORDS = {"version", "byteorder", ".data/version", ".data/serialization_id"}
# Reading more would take more memory than the agent has. Tensors are outside both pickle and header.
_MAX_INDEX = 32 << 20


def is_tensor_file(path: str, source: BinaryIO, *, was_one: bool = False) -> bool:
    """Whether it is of either format, or is about to be. PyTorch's format from before 1.6 is not."""
    head = source.read(512)
    source.seek(0)
    if path.endswith(SAFETENSORS):
        return True
    if was_one or path.endswith(_TORCH_SUFFIXES):
        return _ZIP.startswith(head[:4])
    return head.startswith(_ZIP) and b"/data.pkl" in head


def is_whole(path: str, source: BinaryIO) -> bool:
    return _is_whole_safetensors(source) if path.endswith(SAFETENSORS) else _is_whole_archive(source)


def open_pickle(archive: zipfile.ZipFile) -> IO[bytes]:
    """Raises `KeyError` if it has none."""
    return archive.open(f"{_top_of(archive)}/data.pkl")


def _top_of(archive: zipfile.ZipFile) -> str:
    return next(iter(archive.namelist()), "").partition("/")[0]


def _is_whole_archive(source: BinaryIO) -> bool:
    """An exception in mid-save still writes the directory, so each storage in the pickle must be found."""
    try:
        with zipfile.ZipFile(source) as archive:
            # A tensor can hold a zip, whose directory would do while the outer one is missing.
            if all(member.header_offset for member in archive.infolist()):
                return False
            top, members = _top_of(archive), set(archive.namelist())
            if f"{top}/data.pkl" not in members:  # the save failed at once, or another program wrote this
                return not {each.partition("/")[2] for each in members} <= _CLOSING_RECORDS
            if archive.getinfo(f"{top}/data.pkl").file_size > _MAX_INDEX:
                return True
            with open_pickle(archive) as pickle:
                return all(posixpath.join(top, "data", key) in members for key in _storages(pickle))
    except (zipfile.BadZipFile, EOFError, ValueError):
        return False


def _storages(pickle: IO[bytes]) -> set[str]:
    """A reference to one ends with its key, its device and its length."""
    keys, latest = set(), deque[object](maxlen=3)
    for value in pickles.values(pickle):
        if value is pickles.REFERENCE and latest:
            keys.add(str(latest[0]))
        latest.append(value)
    return keys


def _is_whole_safetensors(source: BinaryIO) -> bool:
    """Its header says where the last tensor ends. A writer that sets the length first renames its draft."""
    size = source.seek(0, os.SEEK_END)
    source.seek(0)
    (length,) = struct.unpack("<Q", source.read(8).ljust(8, b"\xff"))
    if not 0 < length <= min(size - 8, _MAX_INDEX):
        return False
    ends = re.findall(rb'(?<!\\)"data_offsets"\s*:\s*\[\s*[0-9]+\s*,\s*([0-9]{1,19})', source.read(length))
    return bool(size == 8 + length + max(map(int, ends), default=0))
