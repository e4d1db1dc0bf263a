"""Tells from the files themselves whether a script has finished writing a checkpoint.

No container can see whether another has a file open, and a process that is killed closes its files too. So
only formats that record their own completion count. For one that an exception closed, see `truncation`.
"""

import json
import os
import posixpath
import re
import struct
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO

from keepstep_agent.plain_scripts import tensor_files
from keepstep_agent.storage.files import open_file

Files = Mapping[str, os.stat_result]
Version = tuple[str, int, int, int]

STATE_FILE = "checkpoint"
# Each ends a save, and names or vouches for its other files.
LAST_FILES = (STATE_FILE, ".metadata", "trainer_state.json", "_CHECKPOINT_METADATA")
ORBAX_DRAFT = re.compile(r"\.orbax-checkpoint-tmp(-[0-9]+)?")
# Those of Orbax, of safetensors and of a script, and the Trainer's mark during a save on SIGTERM.
_DRAFT = re.compile(rf"{ORBAX_DRAFT.pattern}|(^|/)\.tmp[0-9A-Za-z]{{6}}$|\.tmp$|-is-incomplete\.txt$")
_SHARD = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})(\.safetensors|\.bin)")
_BUNDLE = re.compile(r"(.*)\.(index|meta|data-[0-9]{5}-of-([0-9]{5}))")
_NUMBERED = re.compile(r"-([0-9]+)$")
# TensorFlow's drafts, a non-chief's throw-away folder, and BackupAndRestore's second copy.
_TRANSIENT = re.compile(
    r"_temp(_[0-9a-f]+)?/part-|\.tmp[0-9a-f]*$|\.tempstate[0-9]+$|(^|/)workertemp_|\.bkp$|" + _DRAFT.pattern
)
_LOG = re.compile(r"(\.(log|csv|jsonl)|\.tfevents\.[^/]*|(^|[/_])logs?([-_][^/]*)?\.txt)$")
_BACKUP_WEIGHTS, _BACKUP_METADATA = "latest.weights.h5", "training_metadata.json"
_ORBAX_ROOT_METADATA = "_ROOT_METADATA"
_KERAS_WEIGHTS = "model.weights.h5"
# Parsing more would take more memory than the agent has.
_MAX_TEXT = 2 << 20
_MAX_STEP = 10**11


class IncompleteError(Exception):
    """The file, which is the argument, is still being written."""


def is_transient(path: str, files: Files) -> bool:
    """Whether it is a draft, or numbered tensors that their folder's `checkpoint` file has seen."""
    state, bundle = files.get(posixpath.join(posixpath.dirname(path), STATE_FILE)), _BUNDLE.fullmatch(path)
    if state and bundle and _NUMBERED.search(bundle[1]):
        return files[path].st_mtime_ns <= state.st_mtime_ns
    return bool(_TRANSIENT.search(path))


def is_draft(path: str) -> bool:
    """Whether it is going to be renamed."""
    return bool(_DRAFT.search(path))


def is_log(path: str) -> bool:
    """Whether it may grow between two saves."""
    return bool(_LOG.search(path))


def is_of_tensorflow(path: str) -> bool:
    return path.endswith((".h5", ".hdf5", ".keras", ".index"))


def may_hold_tensors(path: str) -> bool:
    return path.endswith((*tensor_files.SUFFIXES, ".npz")) and not _TRANSIENT.search(path)


def is_tensor_file(folder: Path, path: str) -> bool:
    with suppress(FileNotFoundError), open_file(folder, path) as source:
        return tensor_files.is_tensor_file(path, source)
    return False


def is_whole(folder: Path, path: str, *, is_held: bool = False) -> bool | None:
    """None if its format does not tell."""
    check = _CHECKS.get(posixpath.splitext(path)[1])
    if not (check or path.endswith(tensor_files.SUFFIXES)):
        return None
    with open_file(folder, path) as source:
        if check:
            return check(source)
        is_known = tensor_files.is_tensor_file(path, source, was_one=is_held)
        return tensor_files.is_whole(path, source) if is_known else None


def check_shards(files: Files) -> None:
    """Raises unless a model that Transformers has split into numbered files has them all, of one save."""
    models: dict[tuple[str, ...], list[int]] = {}
    for shard in filter(None, map(_SHARD.fullmatch, files)):
        models.setdefault(shard.groups(), []).append(files[shard[0]].st_mtime_ns)
    for (stem, count, suffix), times in models.items():
        index = f"{stem}{suffix}.index.json"
        # It writes the index last. Other programs may name files so, and write none.
        if index in files and (len(times) < int(count) or max(times) > files[index].st_mtime_ns):
            raise IncompleteError(index)
        if posixpath.basename(stem) == "model" and index not in files:
            raise IncompleteError(index)


def versions(files: Files, paths: Iterable[str] | None = None) -> set[Version]:
    """A log has only one."""
    chosen = ((path, files[path]) for path in (files if paths is None else paths))
    return {
        (path, 0, 0, 0) if is_log(path) else (path, about.st_ino, about.st_size, about.st_mtime_ns)
        for path, about in chosen
    }


def is_own_json(path: str, files: Files) -> bool:
    """Whether it is JSON of the script's own. To resume from that alone is to start from zero."""
    parent, name = posixpath.split(path)
    is_backup = name == _BACKUP_METADATA and posixpath.join(parent, _BACKUP_WEIGHTS) in files
    is_json = name.endswith(".json") or name == _ORBAX_ROOT_METADATA
    return is_json and not is_backup and not _TRANSIENT.search(path)


def read_json(source: BinaryIO) -> bytes | None:
    """Its content, if that parses."""
    content = source.read(_MAX_TEXT + 1)
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return None
    return content if len(content) <= _MAX_TEXT else None


def family(path: str) -> str:
    """What the saves of one saver have in common: their path without its epoch, step or score."""
    return re.sub(r"[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?", "#", path)


def select(
    folder: Path, files: Files, *, origin: Path | None = None, held: Collection[str] = ()
) -> tuple[list[str], int]:
    """The files of the folder's checkpoint, but for the script's own JSON, and their step, or 0.

    If `folder` is a copy, `origin` is where the script wrote. `held` is the previous checkpoint.
    """
    chosen, steps, bundles = [], [0], _Bundles(files)
    for path in (each for each in files if not _TRANSIENT.search(each)):
        name = posixpath.basename(path)
        if name == STATE_FILE:
            prefix = _named_prefix(folder, path, origin or folder)
            chosen += [path, *bundles.whole(prefix), *bundles.of_other_savers(prefix, held)]
            steps += map(int, _NUMBERED.findall(prefix))
        elif is_own_json(path, files):
            continue
        elif (whole := is_whole(folder, path, is_held=path in held)) is not None:
            if not whole:
                raise IncompleteError(path)
            chosen.append(path)
            if name in (_BACKUP_WEIGHTS, _BACKUP_METADATA):
                steps.append(_backup_epoch(folder, path, files))
    return sorted(set(chosen)), max(step for step in steps if step < _MAX_STEP)


def _named_prefix(folder: Path, path: str, origin: Path) -> str:
    with open_file(folder, path) as source:
        named = re.search(rb'^model_checkpoint_path: "(.*)"$', source.read(_MAX_TEXT), re.MULTILINE)
    if named is None:
        raise IncompleteError(path)
    # Protocol buffers escape bytes as C does.
    prefix = os.fsdecode(named[1].decode("unicode_escape").encode("latin-1"))
    return posixpath.relpath(origin / posixpath.dirname(path) / prefix, origin)


class _Bundles:
    """TensorFlow's checkpoints among the files, each of which is an index and its shards."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._parts: dict[str, list[re.Match[str]]] = {}
        # By folder.
        self._indexes: dict[str, list[str]] = {}
        for match in filter(None, map(_BUNDLE.fullmatch, files)):
            self._parts.setdefault(match[1], []).append(match)
            if match[2] == "index" and not _TRANSIENT.search(match[0]):
                self._indexes.setdefault(posixpath.dirname(match[0]), []).append(match[0])

    def whole(self, prefix: str) -> list[str]:
        files, parts = self._files, self._parts.get(prefix, [])
        shards, index = [match for match in parts if match[3]], f"{prefix}.index"
        if index not in files or not shards or any(int(shard[3]) != len(shards) for shard in shards):
            raise IncompleteError(index)
        # When a prefix is written again, its data is replaced before its index.
        if any(files[shard[0]].st_mtime_ns > files[index].st_mtime_ns for shard in shards):
            raise IncompleteError(index)
        return [match[0] for match in parts]

    def of_other_savers(self, named: str, held: Collection[str]) -> list[str]:
        """Savers that share a folder share its `checkpoint` file, which names only the last to save."""
        indexes = self._indexes.get(posixpath.dirname(named), [])
        newest: dict[str, list[str]] = {family(named): []}
        for index in sorted(indexes, key=lambda path: self._files[path].st_mtime_ns, reverse=True):
            prefix = index.removesuffix(".index")
            try:
                if family(prefix) not in newest:
                    newest[family(prefix)] = self.whole(prefix)
            except IncompleteError:
                if index in held:  # it is being written again, and must not drop out meanwhile
                    raise
        return [path for bundle in newest.values() for path in bundle]


def _backup_epoch(folder: Path, path: str, files: Files) -> int:
    """Keras' BackupAndRestore overwrites the weights, and then the file that says which epoch they are of."""
    parent = posixpath.dirname(path)
    weights, metadata = posixpath.join(parent, _BACKUP_WEIGHTS), posixpath.join(parent, _BACKUP_METADATA)
    if weights not in files or metadata not in files:
        return 0  # the first save, for which Keras assumes epoch 0, or a file of the script's own
    if files[weights].st_mtime_ns > files[metadata].st_mtime_ns:
        raise IncompleteError(metadata)
    with open_file(folder, metadata) as source:
        epoch = re.search(rb'"epoch": ([0-9]+)', source.read(_MAX_TEXT))
    return int(epoch[1]) if epoch else 0


def _is_closed_hdf5(source: IO[bytes], size: int | None = None) -> bool:
    """HDF5 flags a file while it is open for writing, and records its length. See its superblock's format."""
    head = source.read(64).ljust(64, b"\xff")
    if not head.startswith(b"\x89HDF\r\n\x1a\n"):
        return False
    flags_at, end_at = {0: (20, 40), 1: (20, 44)}.get(head[8], (11, 28))
    (end,) = struct.unpack_from("<Q", head, end_at)
    return not head[flags_at] & 1 and bool(end <= (size or source.seek(0, os.SEEK_END)))


def _is_closed_zip(source: BinaryIO) -> bool:
    """The directory is written last."""
    try:
        with zipfile.ZipFile(source) as archive:
            # A .keras file can hold a zip, whose directory would do while the outer one is missing.
            return any(member.header_offset == 0 for member in archive.infolist())
    except zipfile.BadZipFile:
        return False


def _is_whole_keras(source: BinaryIO) -> bool:
    """Keras writes the directory even when an exception ends its save, and then leaves the weights out."""
    if not _is_closed_zip(source):
        return False
    try:
        with zipfile.ZipFile(source) as archive:
            members = set(archive.namelist())
            if not members & {"metadata.json", "config.json"}:
                return True  # Keras begins with these, so another program wrote it
            if not members >= {"config.json", _KERAS_WEIGHTS}:
                return members >= {"config.json", "model.weights.npz"}
            with archive.open(_KERAS_WEIGHTS) as weights:
                return _is_closed_hdf5(weights, archive.getinfo(_KERAS_WEIGHTS).file_size)
    except (zipfile.BadZipFile, EOFError):
        return False


def extent(folder: Path, path: str) -> int | None:
    """How many bytes a closed HDF5 file or archive holds, before compression. None for other files."""
    check = _CHECKS.get(posixpath.splitext(path)[1])
    if check not in (_is_closed_hdf5, _is_closed_zip, _is_whole_keras):
        return None
    with open_file(folder, path) as source:
        if check is _is_closed_hdf5:
            return source.seek(0, os.SEEK_END)
        try:
            with zipfile.ZipFile(source) as archive:
                return sum(member.file_size for member in archive.infolist())
        except zipfile.BadZipFile:
            raise IncompleteError(path) from None


_CHECKS: dict[str, Callable[[BinaryIO], bool]] = {
    ".h5": _is_closed_hdf5,
    ".hdf5": _is_closed_hdf5,
    ".keras": _is_whole_keras,
    ".npz": _is_closed_zip,
    ".json": lambda source: read_json(source) is not None,
}
