"""Writes a large state in pieces, and links those that have not changed instead of writing them again.

A piece is unchanged only if its file holds the very bytes that its tensors have now. Nothing else shows that:
a script may assign a frozen weight, and `.data` or an array that shares its memory changes it without a
trace. What the script has frozen only decides which tensors go together.
"""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from io import FileIO
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keepstep._core.checkpoint.codec import Snapshot, TensorCodec, Tensors
from keepstep._core.checkpoint.host_copy import THREADS
from keepstep._core.checkpoint.links import link
from keepstep.protocol.folder import mark_lasting

# A tensor is never split, so a piece may be larger.
MOST_BYTES = 64 << 20
# Less is not worth a file, and is written with the rest.
LEAST_BYTES = 4 << 20
# Smaller tensors go with the rest too. Batch normalization's statistics change amid frozen weights.
SMALL_BYTES = 64 << 10
# Larger ones are kept apart from smaller ones, as the matrices of a model from their adapters.
LARGE_BYTES = 1 << 20
# A piece that changes all the time is kept for a comparison only at its 1st, 4th, 16th ... write in a row.
BACKOFF = 4
COMPARED_BYTES = 1 << 20


class Member(NamedTuple):
    # Several if weights are tied.
    keys: tuple[str, ...]
    type_and_shape: str
    # Such a tensor was found finite before it was written.
    is_learned: bool


class Piece(NamedTuple):
    members: tuple[Member, ...]
    is_frozen: bool

    @property
    def keys(self) -> list[str]:
        return [key for each in self.members for key in each.keys]


class Plan(NamedTuple):
    """For one save. It holds no tensor, since the next step would have to copy that."""

    pieces: list[Piece]
    unchanged: set[Piece]

    def changed(self, snapshot: Snapshot) -> Snapshot:
        """What is to be written."""
        return snapshot.without({key for each in self.unchanged for key in each.keys})


@dataclass(frozen=True)
class _Kept:
    files: list[Path]
    # The one of them with the tensors' bytes, and where in it each key's begin.
    data: Path
    offsets: dict[str, int]


class Pieces:
    def __init__(self, codec: TensorCodec, folder: Path) -> None:
        """It keeps files in `folder`, which is on the file system of the checkpoints."""
        self._codec, self._folder = codec, folder
        self._kept: dict[Piece, _Kept] = {}
        self._writes_in_a_row: Counter[Piece] = Counter()

    def plan(self, snapshot: Snapshot) -> Plan:
        pieces = list(_cut(snapshot, self._codec))
        kept = [each for each in pieces if each in self._kept]
        verdicts = _side_by_side([partial(self._is_unchanged, each, snapshot.tensors) for each in kept])
        return Plan(pieces, set(compress(kept, verdicts)))

    def write(self, folder: Path, stage: int, plan: Plan, changed: Tensors) -> None:
        for stale in self._kept.keys() - plan.unchanged:
            for file in self._kept.pop(stale).files:
                file.unlink(missing_ok=True)
        prefixes, rest = [folder / f"piece-{number}" for number in range(len(plan.pieces))], dict(changed)
        writes = []
        for piece, prefix in zip(plan.pieces, prefixes, strict=True):
            if piece in plan.unchanged:
                self._link(piece, prefix)
            else:
                writes.append(partial(self._write, piece, prefix, {key: rest.pop(key) for key in piece.keys}))
        _side_by_side(writes)
        self._codec.write(folder, stage, rest, prefixes)

    def _link(self, piece: Piece, prefix: Path) -> None:
        self._writes_in_a_row[piece] = 0
        for file in self._kept[piece].files:
            mark_lasting(file)
            link(file, prefix.with_suffix(file.suffix))

    def _write(self, piece: Piece, prefix: Path, tensors: Tensors) -> None:
        data, offsets = self._codec.write_piece(prefix, tensors)
        self._writes_in_a_row[piece] += 1
        if _is_power(writes := self._writes_in_a_row[piece], BACKOFF):
            own, files = self._folder / uuid.uuid4().hex, list(prefix.parent.glob(f"{prefix.name}.*"))
            for file in files:
                if piece.is_frozen and writes == 1:
                    mark_lasting(file)
                link(file, own.with_suffix(file.suffix))
            links = [own.with_suffix(file.suffix) for file in files]
            self._kept[piece] = _Kept(links, own.with_suffix(data.suffix), offsets)

    def _is_unchanged(self, piece: Piece, tensors: Tensors) -> bool:
        kept, keys = self._kept[piece], (each.keys[0] for each in piece.members)
        try:
            with kept.data.open("rb", buffering=0) as file:
                return all(_holds(file, kept.offsets[key], self._codec.raw(tensors[key])) for key in keys)
        except OSError:
            return False


def _side_by_side(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """Only while training waits. Beside it they would take more of its cores."""
    # No thread can start once the script has ended, which is when the state at a `break` is saved.
    if threading.current_thread() is not threading.main_thread() or not threading.main_thread().is_alive():
        return [each() for each in calls]
    with ThreadPoolExecutor(THREADS, "keepstep-pieces") as pool:
        return list(pool.map(lambda each: each(), calls))


def _cut(snapshot: Snapshot, codec: TensorCodec) -> Iterator[Piece]:
    """By the state's form alone, so that every process writes the same files."""
    tied: dict[int, list[str]] = {}
    for key, tensor in snapshot.tensors.items():
        tied.setdefault(id(tensor), []).append(key)
    kinds: dict[tuple[bool, str, bool], list[tuple[Member, int]]] = {}
    for keys in tied.values():
        if (size := codec.size(tensor := snapshot.tensors[keys[0]])) >= SMALL_BYTES:
            member = Member(tuple(keys), codec.describe(tensor), any(key in snapshot.learned for key in keys))
            kind = keys[0] in snapshot.frozen, keys[0].partition("/")[0], size >= LARGE_BYTES
            kinds.setdefault(kind, []).append((member, size))
    for (is_frozen, *_), sized in kinds.items():
        members: list[Member] = []
        filled = 0
        for member, size in sized:
            if filled >= LEAST_BYTES and filled + size > MOST_BYTES:
                yield Piece(tuple(members), is_frozen)
                members, filled = [], 0
            members.append(member)
            filled += size
        if filled >= LEAST_BYTES:
            yield Piece(tuple(members), is_frozen)


def _holds(file: FileIO, offset: int, content: Any) -> bool:
    """It stops at the first difference. As numbers, 0.0 would equal -0.0, and NaN nothing."""
    buffer = np.empty(min(COMPARED_BYTES, len(content)), np.uint8)
    file.seek(offset)
    for start in range(0, len(content), COMPARED_BYTES):
        now = content[start : start + COMPARED_BYTES]
        stored, word = buffer[: len(now)], np.uint8 if len(now) % 8 else np.uint64
        if file.readinto(stored.data) != len(now) or not np.array_equal(stored.view(word), now.view(word)):
            return False
    return True


def _is_power(number: int, base: int) -> bool:
    return number == 1 or (number % base == 0 and _is_power(number // base, base))
