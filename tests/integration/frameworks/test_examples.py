"""The examples on the library learn, and end alike after a stop and on another number of workers."""

import gzip
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from keepstep.protocol.names import EXIT_STOPPED
from tests import pretrained
from tests.workers import run_workers

EXAMPLES = Path(__file__).parents[3] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def distilgpt2():
    """Of the session, so that it is fetched before the network is cut off."""
    return pretrained.distilgpt2()


def calm_and_resized(script, tmp_path, **parameters):
    def train(folder, workers, **options):
        return run_workers(EXAMPLES / script, tmp_path / folder, workers, **options, **parameters)

    stopped = train("run", 2, cue=(0, signal.SIGTERM, 2))
    assert stopped.code == EXIT_STOPPED, stopped.output
    outputs = [train(folder, 1).output for folder in ("calm", "run")]
    calm, resized = (re.findall("Final weights: .*", each) for each in outputs)
    assert (len(calm), calm, "may differ" in outputs[1]) == (1, resized, False), outputs
    return outputs[0]


def test_a_pretrained_language_model_is_fine_tuned(distilgpt2, tmp_path):
    given = {"framework": "torch", "model": distilgpt2, "steps": 5, "length": 16}
    output = calm_and_resized("torch/finetune.py", tmp_path, **given)
    first, last = map(float, re.findall("perplexity ([0-9.]+)", output))
    assert last < first


def test_flax_learns(tmp_path):
    labels = (np.arange(320) % 10).astype(np.uint8)
    images = (255 * (np.arange(784) % 10 == labels[:, None])).astype(np.uint8)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    assert "accuracy 1.00" in calm_and_resized(
        "jax-flax/library.py", tmp_path, framework="jax", data=tmp_path, steps=200
    )
