"""Tensors as TensorFlow's own checkpoint files, one set of them for each stage."""

import base64
import math
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._core.checkpoint.codec import TensorCodec, Tensors, stage_prefix
from keepstep._core.errors import DamagedError
from keepstep._core.state.values import Values

# TensorFlow cannot write a file without tensors, and a stage may have no variables.
STAGE_KEY = "stage"
READERS = 4
# TensorFlow copies all that one operation writes to the host first.
PART_BYTES = 256 << 20


class BundleCodec(TensorCodec):
    def write(self, folder: Path, stage: int, tensors: Tensors, pieces: Sequence[Path] = ()) -> None:
        prefix = str(folder / stage_prefix(stage))
        with tf.device("CPU:0"):
            parts = list(_parts({**tensors, STAGE_KEY: tf.constant(stage, tf.int64)}))
            if len(parts) + len(pieces) == 1:
                _write(prefix, parts[0])
                return
            prefixes = [f"{prefix}.part{number}" for number in range(len(parts))]
            for own_prefix, part in zip(prefixes, parts, strict=True):
                _write(own_prefix, part)
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=[*prefixes, *map(str, pieces)],
                destination_prefix=prefix,
                delete_old_dirs=False,
            )

    def write_piece(self, prefix: Path, tensors: Tensors) -> tuple[Path, dict[str, int]]:
        """The data file is the tensors' bytes, one after another."""
        _write(str(prefix), tensors)
        offsets = accumulate(map(self.size, tensors.values()), initial=0)
        return prefix.with_suffix(".data-00000-of-00001"), dict(zip(tensors, offsets, strict=False))

    def read(self, folder: Path, stage: int) -> dict[str, Any]:
        prefix = str(folder / stage_prefix(stage))
        try:
            dtypes = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()
            del dtypes[STAGE_KEY]
            keys = sorted(dtypes)
            shares = filter(None, (keys[first::READERS] for first in range(READERS)))
            with ThreadPoolExecutor(READERS, "keepstep-read") as pool:
                parts = pool.map(lambda share: _read(prefix, {key: dtypes[key] for key in share}), shares)
                tensors = {key: tensor for part in parts for key, tensor in part.items()}
        except tf.errors.NotFoundError as error:
            raise FileNotFoundError(error.message) from error
        return {key: tensors[key] for key in keys}

    def mark_latest(self, folder: Path, stage: int) -> None:
        """With this, `tf.train.load_checkpoint` takes the folder itself."""
        (folder / "checkpoint").write_text(f'model_checkpoint_path: "{stage_prefix(stage)}"\n')

    def require_files(self, folder: Path, stage: int) -> None:
        names, prefix = os.listdir(folder), stage_prefix(stage)
        pieces = [found for name in names if (found := re.fullmatch(rf"{prefix}\.data-\d+-of-(\d+)", name))]
        total = int(pieces[0][1]) if pieces else 1
        for name in (f"{prefix}.index", *(f"{prefix}.data-{n:05}-of-{total:05}" for n in range(total))):
            if name not in names or not (folder / name).stat().st_size:
                raise DamagedError(f"{folder / name} is missing or empty.")

    def verify(self, folder: Path, stage: int) -> None:
        """TensorFlow keeps a checksum of each tensor, and of its index."""
        prefix = folder / stage_prefix(stage)
        suspect = f"{prefix}.index"
        try:
            dtypes = tf.train.load_checkpoint(str(prefix)).get_variable_to_dtype_map()
            if STAGE_KEY not in dtypes:
                raise DamagedError(f"{suspect} lacks tensors.")
            suspect = " or ".join(map(str, sorted(folder.glob(f"{prefix.name}.data-*"))))
            for key, dtype in dtypes.items():
                _read(str(prefix), {key: dtype})
        except (tf.errors.PermissionDeniedError, tf.errors.ResourceExhaustedError):
            raise
        except tf.errors.OpError:
            raise DamagedError(f"{suspect} has changed since it was written.") from None

    def is_tensor(self, value: Any) -> bool:
        has_value = issubclass(type(value), tf.Tensor) and not tf.is_symbolic_tensor(value)
        return has_value and value.dtype not in (tf.resource, tf.variant)

    def on_host(self, value: Any) -> Any:
        with tf.device("CPU:0"):
            return tf.raw_ops.Identity(input=value)  # tf.identity would copy an array

    def layout(self, tensor: Any) -> tuple[tuple[int, ...], Any] | None:
        is_plain = tensor.dtype.is_numeric or tensor.dtype.is_bool
        return (tuple(tensor.shape), tensor.dtype.as_numpy_dtype) if is_plain else None

    def describe(self, tensor: Any) -> str:
        shape = tf.TensorShape(tensor.shape)
        return f"{tf.as_dtype(tensor.dtype).name}{'' if shape.rank is None else shape.as_list()}"

    def is_finite(self, tensor: Any) -> bool:
        # A sum needs no memory, and is finite only if all its terms are. But it may also overflow.
        return math.isfinite(tf.reduce_sum(tensor)) or bool(np.all(tf.math.is_finite(tensor)))

    def dumps(self, tensor: Any) -> Any:
        return [tensor.dtype.name, base64.b64encode(tf.io.serialize_tensor(tensor).numpy()).decode()]

    def loads(self, dumped: Any) -> Any:
        dtype, text = dumped
        return tf.io.parse_tensor(base64.b64decode(text), dtype)


CODEC = BundleCodec()
VALUES = Values(CODEC)


def _parts(tensors: Tensors) -> Iterator[dict[str, Any]]:
    """None is without bytes, since TensorFlow would leave its file out."""
    part: dict[str, Any] = {}
    filled = 0
    for key, tensor in tensors.items():
        size = tensor.shape.num_elements() * tensor.dtype.size
        if filled and size and filled + size > PART_BYTES:
            yield part
            part, filled = {}, 0
        part[key], filled = tensor, filled + size
    yield part


def _write(prefix: str, tensors: Tensors) -> None:
    with tf.device("CPU:0"):
        tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=tf.constant(list(tensors), tf.string),
            shape_and_slices=tf.constant([""] * len(tensors), tf.string),
            tensors=list(tensors.values()),
        )


def _read(prefix: str, dtypes: dict[str, Any]) -> dict[str, Any]:
    """Straight into tensors, whose memory the variables then take over."""
    with tf.device("CPU:0"):
        tensors = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=list(dtypes),
            shape_and_slices=[""] * len(dtypes),
            dtypes=list(dtypes.values()),
        )
    return dict(zip(dtypes, tensors, strict=True))
