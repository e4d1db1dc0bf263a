"""The guide's way from TFRecord files to a source with random access."""

import glob
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep_client import assets
from tests.sessions import CrashError, crashing_at

grain = pytest.importorskip("grain")
pytestmark = pytest.mark.slow

X = np.random.RandomState(0).rand(400, 3).astype(np.float32)


def test_a_late_resume_does_not_read_the_epoch_again(restart, tmp_path, monkeypatch):
    guide = assets.path("docs/guides/data.md").read_text().split("## Resume large files at once")[1]
    training, copying = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    with tf.io.TFRecordWriter("train.tfrecord") as writer:
        for row in X:
            writer.write(row.tobytes())
    exec(copying, {"tf": tf, "files": ["train.tfrecord"]})
    training = training.replace("/data/", "").replace(
        "256, epochs=10", "4, export=False, callbacks=callbacks"
    )

    def train(folder, crash):
        monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(tmp_path / folder))
        run, read = restart(checkpoint_every_steps=90), []

        def parse(record):
            read.append(record)
            return np.frombuffer(record, np.float32), np.frombuffer(record, np.float32)[:1]

        with run.strategy.scope():
            model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
        callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: crash())]
        exec(training, {"grain": grain, "glob": glob, **locals()})
        return [each.tolist() for each in model.get_weights()], read

    calm, read = train("calm", crashing_at(1000))
    assert set(read) == {row.tobytes() for row in X}
    with pytest.raises(CrashError):
        train("crashed", crashing_at(95))
    resumed, read_again = train("crashed", crashing_at(1000))
    assert resumed == calm
    assert len(read_again) < len(X) / 4  # the last ten batches, and some samples
