"""The files of Keras' own callbacks, which run on every worker and do some steps twice.

Each is pointed at a private folder, from which its files reach the place that the script named.
"""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._core.cluster.collective import Collective
from keepstep._keras.callbacks.context import CallbackContext


def files_of(callback: Any, private: Path, context: CallbackContext) -> Files | None:
    kinds, collective = dialect_of(callback).api.callbacks, context.collective
    if isinstance(callback, kinds.TensorBoard):
        return _Events(callback, private, collective, context.new_name())
    if isinstance(callback, kinds.CSVLogger):
        return _Table(callback, private, collective)
    if isinstance(callback, kinds.ModelCheckpoint):
        return _SavedModels(callback, private, collective)
    return None


class Files:
    def __init__(
        self, callback: Any, attribute: str, private: Path, path: Path, collective: Collective
    ) -> None:
        self._callback, self.attribute, self._private, self._collective = (
            callback,
            attribute,
            private,
            collective,
        )
        self._named: str = os.fspath(getattr(callback, attribute))
        setattr(callback, attribute, str(path))

    @property
    def _leads(self) -> bool:
        return self._collective.rank == 0

    def after(self, hook: str) -> None:
        # Not at the beginning, which in a resumed run comes before the restore.
        if hook == "on_epoch_end":
            self._publish()

    def close(self) -> None:
        self._publish()
        setattr(self._callback, self.attribute, self._named)
        shutil.rmtree(self._private, ignore_errors=True)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def _publish(self) -> None:
        raise NotImplementedError


class _SavedModels(Files):
    """Every worker's copy replaces the file in one move, which is right on a shared disk and on its own."""

    def __init__(self, callback: Any, private: Path, collective: Collective) -> None:
        # The name may be a template, like run-{epoch}/model.keras.
        named = os.fspath(callback.filepath)
        self._root = os.path.dirname(named.partition("{")[0])
        super().__init__(
            callback, "filepath", private, private / named[len(self._root) :].lstrip("/"), collective
        )

    def after(self, hook: str) -> None:
        self._publish()

    def _publish(self) -> None:
        for file in [each for each in self._private.rglob("*") if each.is_file()]:
            target = os.path.join(self._root, file.relative_to(self._private))
            draft = f"{target}.{uuid.uuid4().hex}"
            if self._leads or "://" not in target:
                tf.io.gfile.makedirs(os.path.dirname(target) or ".")
                tf.io.gfile.copy(str(file), draft)
                tf.io.gfile.rename(draft, target, overwrite=True)
            file.unlink()


class _Logs(Files):
    """Files that only grow. Their content is part of the state, so a restart winds them back."""

    def __init__(
        self, callback: Any, attribute: str, private: Path, path: Path, collective: Collective
    ) -> None:
        super().__init__(callback, attribute, private, path, collective)
        self._content: dict[str, bytearray] = {}
        self._read: dict[Path, int] = {}
        # How much of each is in its place, as long as the peers stay the same: another may have led since.
        self._published: dict[str, int] = {}
        self._generation = collective.generation

    def state_dict(self) -> dict[str, Any]:
        self._collect()
        written = {name: each for name, each in self._content.items() if each}
        return {"content": {name: np.frombuffer(bytes(each), np.uint8) for name, each in written.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._collect()
        self._content = {name: bytearray(each.tobytes()) for name, each in state["content"].items()}
        self._published = {}
        self._publish()

    def _growing(self) -> dict[Path, str]:
        """The callback's files, each with the name of the content that it adds to."""
        raise NotImplementedError

    def _target(self, name: str) -> str:
        raise NotImplementedError

    def _collect(self) -> None:
        for file, name in self._growing().items():
            with file.open("rb") as source:
                source.seek(self._read.get(file, 0))
                self._content.setdefault(name, bytearray()).extend(source.read())
                self._read[file] = source.tell()

    def _publish(self) -> None:
        self._collect()
        if self._generation != self._collective.generation:
            self._generation, self._published = self._collective.generation, {}
        for name, content in self._content.items():
            done = self._published.get(name)
            if self._leads and content and done != len(content):
                tf.io.gfile.makedirs(os.path.dirname(self._target(name)) or ".")
                with tf.io.gfile.GFile(self._target(name), "ab" if done else "wb") as target:
                    target.write(bytes(content[done or 0 :]))
                self._published[name] = len(content)


class _Table(_Logs):
    def __init__(self, callback: Any, private: Path, collective: Collective) -> None:
        self._file = private / "log.csv"
        super().__init__(callback, "filename", private, self._file, collective)
        if callback.append and tf.io.gfile.exists(self._named):
            tf.io.gfile.copy(self._named, str(self._file))

    def after(self, hook: str) -> None:
        super().after(hook)
        self._callback.append_header &= not any(self._content.values())  # as a restore leaves it

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._callback.writer, self._callback.append_header = None, not any(self._content.values())

    def _growing(self) -> dict[Path, str]:
        return {self._file: ""} if self._file.exists() else {}

    def _target(self, name: str) -> str:
        return self._named


class _Events(_Logs):
    """One file for each of train and validation, whose name belongs to this run and call."""

    def __init__(self, callback: Any, private: Path, collective: Collective, owner: str) -> None:
        super().__init__(callback, "log_dir", private, private, collective)
        self._owner = owner

    def close(self) -> None:
        for file in self._private.rglob("*"):  # profiles and embeddings
            if self._leads and file.is_file() and file not in self._growing():
                target = os.path.join(self._named, file.relative_to(self._private))
                tf.io.gfile.makedirs(os.path.dirname(target))
                tf.io.gfile.copy(str(file), target, overwrite=True)
        super().close()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "owner": self._owner}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._owner = state["owner"]
        dialect_of(self._callback).reopen_summaries(self._callback)
        super().load_state_dict(state)

    def _growing(self) -> dict[Path, str]:
        dialect_of(self._callback).flush_summaries(self._callback)
        return {each: each.parent.name for each in sorted(self._private.glob("*/events.out.tfevents.*"))}

    def _target(self, name: str) -> str:
        return os.path.join(self._named, name, f"events.out.tfevents.{self._owner}.keepstep")
