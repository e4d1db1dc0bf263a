"""Saves that are folders: those of the Trainer, `torch.distributed.checkpoint` and Orbax, and a script's own.

Such a folder is stored whole or not at all, since a script resumes from the newest one that it finds.
"""

import posixpath
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from keepstep_agent.plain_scripts import formats, pickles, tensor_files
from keepstep_agent.plain_scripts.formats import ORBAX_DRAFT, Files, IncompleteError
from keepstep_agent.storage.files import open_file

ORBAX_MARK = "_CHECKPOINT_METADATA"
_DCP_INDEX, _DCP_SHARD = ".metadata", ".distcp"
_TRAINER_STATE, _TRAINER_ARGUMENTS = "trainer_state.json", "training_args.bin"
_ACCELERATE_STATE = "random_states_0.pkl"
_TRAINER_FOLDER = re.compile("checkpoint-[0-9]+")
# The Trainer writes these before its state.
_TRAINER_FILE = re.compile(r"(adapter_|pytorch_)?model\b.*|config\.json|(optimizer|scheduler)\.pt")
_RANDOM_STATE = re.compile(r"rng_state_([0-9]+)\.pth")
_STEP_NAME = re.compile(r"(?:.*(?:step|epoch|iter|iteration|checkpoint|ckpt)[-_=.]?)?([0-9]{1,11})", re.I)
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class StepFolder:
    # The script's folder, or a copy of it.
    root: Path
    # Within that, like its files' paths. Empty for the root itself.
    path: str
    files: Files
    # Those that were written in this attempt, and not restored.
    written: frozenset[str]
    # The files that are still being written under another name.
    drafts: Files

    @property
    def step(self) -> int | None:
        return step_in(self.path)

    @property
    def family(self) -> str:
        return family_of(self.path)

    @property
    def recency(self) -> tuple[bool, int, int]:
        """A warm start's folders may have higher steps than those that follow them."""
        is_new = bool(self.drafts) or any(not path.endswith(".json") for path in self.written)
        return is_new, self.step or 0, self.changed_at

    @property
    def changed_at(self) -> int:
        files = {**self.files, **self.drafts}
        return max((files[path].st_mtime_ns for path in files if not formats.is_log(path)), default=0)

    @property
    def is_sharded(self) -> bool:
        """Whether its tensors may be spread over the pods."""
        return any(path.endswith((_DCP_SHARD, ORBAX_MARK)) for path in self.files)

    @property
    def has_tensors(self) -> bool:
        """Or it is only named like the saver's folders, or has just been begun."""
        return self.is_sharded or any(path.endswith(tensor_files.SUFFIXES) for path in self.files)

    @property
    def has_last_file(self) -> bool:
        """The one with which the Trainer or Orbax ends a save."""
        return self._has(_TRAINER_STATE) or self._has(ORBAX_MARK)

    @property
    def is_own(self) -> bool:
        """Whether nothing in it says which files it needs."""
        return not (self.has_last_file or self.is_sharded)

    @property
    def may_be_the_trainers(self) -> bool:
        names = (posixpath.basename(path) for path in self.files)
        is_named_so = _TRAINER_FOLDER.fullmatch(posixpath.basename(self.path))
        is_like_it = bool(is_named_so) and any(map(_TRAINER_FILE.fullmatch, names))
        return is_like_it and not self._has(_ACCELERATE_STATE)

    @property
    def has_metrics(self) -> bool:
        """Orbax picks its best step by them."""
        return self._has(ORBAX_MARK) and self._has("metrics/metrics")

    @property
    def best(self) -> str | None:
        """The folder that the Trainer is going to load at its end."""
        head = self._head(self._in(_TRAINER_STATE)) if self._has(_TRAINER_STATE) else b""
        named = re.search(rb'"best_model_checkpoint": "[^"]*(checkpoint-[0-9]+)"', head)
        return posixpath.join(posixpath.dirname(self.path), named[1].decode()) if named else None

    @property
    def current(self) -> list[str]:
        """Its files, but for those that another pod wrote for an earlier save under the same name."""
        return [path for path in self.files if path in self.written or _index_of(path) not in self.written]

    def check(self, pods: int) -> None:
        """Raises `IncompleteError` unless the first of so many pods has done its part."""
        self.check_files()
        formats.check_shards(self.files)
        if not self.has_tensors:
            raise IncompleteError(self.path)
        if self.may_be_the_trainers and self._has(_TRAINER_ARGUMENTS) and not self._has(_TRAINER_STATE):
            raise IncompleteError(self._in(_TRAINER_STATE))
        for path in self.written:
            index, time = self._written_after(path), self.files[path].st_mtime_ns
            if index and (index not in self.written or self.files[index].st_mtime_ns < time):
                raise IncompleteError(index)
        sizes = {path: self.files[path].st_size for path in self.current}
        for path, size in self.needs(pods).items():
            is_anothers = pods > 1 and size is not None and path not in sizes
            if not (is_anothers or is_met(size, sizes.get(path))):
                raise IncompleteError(path)

    def check_files(self) -> None:
        """Raises `IncompleteError` unless each file that was written here is whole."""
        if self.drafts:
            raise IncompleteError(min(self.drafts))
        for path in sorted(self.written):
            if not self._is_whole(path):
                raise IncompleteError(path)

    def needs(self, pods: int = 1) -> dict[str, int | None]:
        """The files that its indexes ask for, with their sizes if those are known.

        Of the random states, only the share of the first of so many pods.
        """
        needed: dict[str, int | None] = {}
        for index in (path for path in self.files if posixpath.basename(path) == _DCP_INDEX):
            needed |= self._shards(index)
        if self._has("rng_state_0.pth") and self._has(_TRAINER_ARGUMENTS):
            needed |= {self._in(f"rng_state_{rank}.pth"): None for rank in range(self._processes() // pods)}
        return needed

    def _written_after(self, path: str) -> str | None:
        """A folder that is written again has its old index until the end."""
        parent, name = posixpath.split(path)
        if name.endswith(_DCP_SHARD):
            return _index_of(path)
        if name.startswith("adapter_"):  # which a callback may save after the state
            return None
        is_the_trainers = parent == self.path and self._has(_TRAINER_STATE) and _TRAINER_FILE.fullmatch(name)
        return self._in(_TRAINER_STATE) if is_the_trainers else None

    def _is_whole(self, path: str) -> bool:
        name = posixpath.basename(path)
        if name == ORBAX_MARK:
            return bool(re.search(rb'"commit_timestamp_nsecs": [0-9]', self._head(path)))
        if name == _TRAINER_STATE:  # which grows with each log, beyond what could be parsed here
            with open_file(self.root, path) as source:
                source.seek(max(0, self.files[path].st_size - 3))
                return source.read() == b"\n}\n" or formats.is_whole(self.root, path) is True
        if name.endswith(tensor_files.SUFFIXES) and not self.files[path].st_size:
            return False
        return name.endswith(".json") or formats.is_whole(self.root, path) is not False

    def _shards(self, index: str) -> dict[str, int]:
        """Each piece of a tensor is listed with its file, its offset and its length."""
        sizes: dict[str, int] = {}
        with open_file(self.root, index) as source:
            try:
                values = pickles.values(source)
                for _ in (value for value in values if value == "relative_path"):
                    match list(islice(values, 5)):
                        case [str(name), "offset", int(offset), "length", int(length)]:
                            path = posixpath.join(posixpath.dirname(index), name)
                            sizes[path] = max(sizes.get(path, 0), offset + length)
            except ValueError:
                raise IncompleteError(index) from None
        return sizes

    def _processes(self) -> int:
        """The Trainer's arguments hold Accelerate's state."""
        with (
            suppress(zipfile.BadZipFile, KeyError, ValueError),
            open_file(self.root, self._in(_TRAINER_ARGUMENTS)) as source,
            zipfile.ZipFile(source) as archive,
            tensor_files.open_pickle(archive) as pickle,
        ):
            for name, value in pairwise(pickles.values(pickle)):
                if name == "num_processes" and isinstance(value, int):
                    return min(value, 1 << 16)
        return 0

    def _head(self, path: str) -> bytes:
        with open_file(self.root, path) as source:
            return source.read(_HEAD_BYTES)

    def _in(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def _has(self, name: str) -> bool:
        return self._in(name) in self.files


def is_met(needed: int | None, size: int | None) -> bool:
    return size is not None and size >= (needed or 0)


def step_in(folder: str) -> int | None:
    named = _STEP_NAME.fullmatch(posixpath.basename(folder))
    return int(named[1]) if named else None


def family_of(folder: str) -> str:
    """What the folders of one saver have in common."""
    parent, name = posixpath.split(folder)
    return folder if step_in(folder) is None else posixpath.join(parent, formats.family(name))


def find(root: Path, files: Files, restored: Collection[str] = ()) -> list[StepFolder]:
    """Oldest first. `restored` are the files that the script has not touched."""
    tops = set(filter(None, (_folder_of(root, path) for path in files)))
    # A folder that holds other steps is a run's, whatever its name.
    tops -= {outer for top in tops for outer in _parents(top) if step_in(top) not in (None, step_in(outer))}
    members: dict[str, list[str]] = {}
    families = set(map(family_of, tops))
    for path in files:
        # The outermost, since the Trainer's folder may hold those of `torch.distributed.checkpoint`.
        for parent in _parents(ORBAX_DRAFT.sub("", path)):
            if parent in tops or family_of(parent) in families:
                members.setdefault(parent, []).append(path)
                break
    if any(path.endswith(_DCP_SHARD) and "/" not in path for path in files):
        members[""] = [p for p in files if "/" not in p and (p.endswith(_DCP_SHARD) or p == _DCP_INDEX)]
    folders = []
    for top, paths in members.items():
        drafts = {path: files[path] for path in paths if formats.is_draft(path)}
        whole = {path: files[path] for path in paths if not formats.is_draft(path)}
        written = frozenset(path for path in whole if path not in restored)
        folders.append(StepFolder(root, top, whole, written, drafts))
    # Keras and Transformers for TensorFlow write a config.json too.
    ours = (
        each for each in folders if each.has_tensors or not any(map(formats.is_of_tensorflow, each.files))
    )
    return sorted(ours, key=lambda each: each.recency)


def by_family(folders: list[StepFolder]) -> list[list[StepFolder]]:
    """Each newest first."""
    families: dict[str, list[StepFolder]] = {}
    for folder in reversed(folders):
        families.setdefault(folder.family, []).append(folder)
    return list(families.values())


def _folder_of(root: Path, path: str) -> str | None:
    """The step folder that this file shows to be one."""
    if draft := ORBAX_DRAFT.search(path):
        path = f"{path[: draft.start()]}/{ORBAX_MARK}"
    parent, name = posixpath.split(path)
    is_marked = name == ORBAX_MARK or name.endswith(_DCP_SHARD)
    if not (is_marked or name == "config.json" or name.endswith(tensor_files.SUFFIXES)):
        return None
    numbered = next((each for each in reversed(list(_parents(path))) if step_in(each) is not None), None)
    if is_marked:
        return numbered or parent
    if name == "config.json":  # the Trainer's first file
        return parent if _TRAINER_FOLDER.fullmatch(posixpath.basename(parent)) else None
    # A bare number may as well be a fold or a seed.
    is_named = numbered and not posixpath.basename(numbered).isdecimal()
    return numbered if is_named and formats.is_tensor_file(root, path) else None


def _parents(path: str) -> Iterator[str]:
    """Outermost first."""
    return (path[: slash.start()] for slash in re.finditer("/", path))


def _index_of(path: str) -> str | None:
    """For a file that one rank writes: the file with which the first rank ends that save."""
    parent, name = posixpath.split(path)
    if name.endswith(_DCP_SHARD):
        return posixpath.join(parent, _DCP_INDEX)
    return posixpath.join(parent, _TRAINER_STATE) if _RANDOM_STATE.fullmatch(name) else None
