"""`run.cache`: a preprocessed dataset that is built once, by whichever process needs it first."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.seeding import reseed_all
from keepstep._core.randomness import Purpose
from keepstep.protocol import names
from keepstep.protocol.cache import DATASETS, Cache

# Outside a pod.
LOCAL_FOLDER = ".keepstep/cache"


def cached(
    build: Callable[[], Any], folder: str | os.PathLike[str] | None, name: str, version: str, seed: int
) -> Any:
    for argument, text in (("name", name), ("version", version)):
        if not isinstance(text, str) or not re.fullmatch(r"\w[\w.-]{0,127}", text, re.ASCII):
            raise ValueError(f"{argument} must be text of letters, digits and _.-, not {text!r}.")
    if folder is not None and not Path(folder).is_dir():
        raise ValueError(f"The cache's folder {os.fspath(folder)} does not exist: is its volume mounted?")
    label = f"{name}/{version}"
    save = partial(_save, build, label)
    if folder is None and (cache := _of_the_pod()):
        target = cache.obtain(f"{DATASETS}/{label}", save)
    else:
        _build_once(save, target := Path(LOCAL_FOLDER if folder is None else folder, label))
    # Building has drawn seeds that a process which found the cache has not.
    reseed_all(Purpose.CACHE, seed, *label.encode())
    return tf.data.Dataset.load(str(target.absolute()))


def _of_the_pod() -> Cache | None:
    """An agent of an earlier release keeps none."""
    cache = Cache(Path(pod_dir)) if (pod_dir := os.environ.get(names.POD_DIR)) else None
    return cache if cache and cache.requests.exists() else None


def _save(build: Callable[[], Any], label: str, target: Path) -> None:
    reseed_all(Purpose.CACHE, *label.encode())  # without the run's seed, since other runs share the result
    dataset = build()
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"build must return a tf.data.Dataset, not a {type(dataset).__name__}.")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("build must return a dataset that ends: repeat it after the cache.")
    # One shard keeps the order.
    dataset.save(str(target), shard_func=lambda *_: tf.constant(0, tf.int64))


def _build_once(save: Callable[[Path], None], target: Path) -> None:
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.draft")
    # The kernel frees this lock when its holder dies, so a builder that was preempted blocks nobody.
    with target.with_name(f".{target.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        shutil.rmtree(draft, ignore_errors=True)
        save(draft)
        for file in (each for each in draft.rglob("*") if each.is_file()):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        draft.rename(target)
