"""The examples, on files in Fashion-MNIST's format whose labels are easy to learn."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import keepstep
from tests.workers import run_workers

EXAMPLES = Path(__file__).parents[3] / "examples"
LABELS = (np.arange(320) % 10).astype(np.uint8)
IMAGES = np.broadcast_to(
    25 * (LABELS[:, None, None] + 1) * (np.arange(28)[:, None] // 2 <= LABELS[:, None, None]), (320, 28, 28)
).astype(np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "parameters"),
    [("custom_loop.py", {"steps": 250}), ("resnet.py", {"epochs": 5, "batch_size": 16})],
)
def test_an_example_learns_on_two_workers(tmp_path, script, parameters):
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + IMAGES.tobytes()))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + LABELS.tobytes()))
    ended = run_workers(EXAMPLES / script, tmp_path / "run", 2, data=tmp_path, **parameters)
    assert (ended.code, "may differ" in ended.output) == (0, False), ended.output
    for model in (keepstep.load(tmp_path / "run", best=True), keepstep.load(tmp_path / "run/model")):
        assert np.mean(model.predict(IMAGES, verbose=0).argmax(axis=1) == LABELS) > 0.4, "a guess gets 0.1"
