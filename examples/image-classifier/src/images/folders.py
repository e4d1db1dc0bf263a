"""Reads pictures from a folder that has a subfolder for each class."""

from pathlib import Path
from typing import Any

import tensorflow as tf

SIZE = 64


def classes_in(folder: Path) -> list[str]:
    return sorted(each.name for each in folder.iterdir() if each.is_dir())


def read(file: Any) -> Any:
    picture = tf.io.decode_image(tf.io.read_file(file), channels=3, expand_animations=False)
    return tf.image.resize(picture, (SIZE, SIZE))


def examples(folder: Path) -> Any:
    """Pairs of pixels and a class's number."""
    files, classes = sorted(folder.glob("*/*")), classes_in(folder)
    print(f"Decoding {len(files)} pictures in {folder}.")
    pairs = list(map(str, files)), [classes.index(each.parent.name) for each in files]
    return tf.data.Dataset.from_tensor_slices(pairs).map(lambda file, label: (read(file), label))
