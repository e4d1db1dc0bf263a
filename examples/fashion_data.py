"""Fashion-MNIST (Zalando Research, MIT licence), for the examples."""

import gzip
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import keepstep


def load(run: keepstep.Run, part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Images and labels of `train` or `t10k`."""
    # The worker image has the data here, from Debian's dataset-fashion-mnist.
    folder = Path(run.parameters.get("data", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        sys.exit(
            f"{folder} is missing: install dataset-fashion-mnist, or set KEEPSTEP_PARAM_DATA to the files."
        )
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels[8:], np.uint8)
