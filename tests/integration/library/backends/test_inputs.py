"""Each kind of data resumes where it was, or the run says that it may not have."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep.protocol.folder import saved_checkpoints
from tests.repeats import repeats
from tests.sessions import CrashError, crashing_at, on_all_devices

X = np.arange(10, dtype=np.float32)[:, None]


class Augmented:
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + np.random.rand() / 2


class Unseeded(Augmented):
    def __getitem__(self, index):
        return X[index] + np.random.default_rng().random()


class Reshuffled(keras.utils.PyDataset):
    num_batches = 4

    def __init__(self):
        super().__init__()
        self.rows = X.copy()

    def __getitem__(self, index):
        return self.rows[3 * index :][:3] + np.random.rand() / 2

    def on_epoch_end(self):
        np.random.shuffle(self.rows)


def shuffled():
    return tf.data.Dataset.from_tensor_slices(X).shuffle(10)


def noisy(row):
    return row + tf.random.uniform([]) / 2


def read(run, make, tick=lambda: None):
    """Two stages read one object."""
    data, seen = make(), [[], []]
    size = 5 if isinstance(data, (np.ndarray, Augmented)) else None
    for own in seen:
        for _, batch in run.steps(14, data=data, batch_size=size, state={"seen": own}):
            tick()
            own.extend(on_all_devices(run, batch).numpy().ravel().tolist())
    return seen


def inexact(folder):
    return json.loads((saved_checkpoints(folder)[-1] / "run.json").read_text())["inexact"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: X,
        Augmented,
        Reshuffled,
        lambda: shuffled().map(noisy).batch(3).prefetch(2),
        lambda: (
            lambda context: shuffled().shard(context.num_input_pipelines, context.input_pipeline_id).batch(3)
        ),
        *repeats(
            lambda: shuffled().repeat(2).batch(7),
            lambda: shuffled().filter(lambda row: row[0] >= 0).cache().shuffle(4).batch(3),
        ),
    ],
)
def test_every_example_comes_once_an_epoch_and_the_position_resumes(restart, tmp_path, make):
    calm = read(restart(), make)
    epochs = np.reshape(calm[0][:30], (3, 10)).astype(int)
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len({tuple(each) for each in epochs}) == 3
    shutil.rmtree(tmp_path)
    for tick in (5, 7, 9):
        with pytest.raises(CrashError):
            read(restart(), make, crashing_at(tick))
    assert read(restart(), make) == calm
    assert inexact(tmp_path) is None


@pytest.mark.parametrize("make", [Unseeded, lambda: np.random.default_rng().permutation(X)])
def test_data_that_comes_back_different_is_noticed_and_remembered(restart, tmp_path, capsys, make):
    for tick in (5, 12):
        with pytest.raises(CrashError):
            read(restart(), make, crashing_at(tick))
    read(restart(), make)
    assert inexact(tmp_path) == "After the restart, the data gave another batch for step 4."
    assert capsys.readouterr().err.count("The result may differ") == 2


def test_a_generator_is_in_doubt_from_the_start(restart, tmp_path):
    spec = tf.TensorSpec([1], tf.float32)
    read(restart(), lambda: tf.data.Dataset.from_generator(lambda: X, output_signature=spec).batch(2))
    assert "runs Python code in the background" in inexact(tmp_path)


def test_an_endless_shuffle_resumes_but_is_in_doubt_when_a_second_stage_reads_it(restart, tmp_path):
    def make():
        return shuffled().repeat().batch(3)

    calm = read(restart(), make)
    assert "opened twice; build one for each use" in inexact(tmp_path)
    shutil.rmtree(tmp_path)
    with pytest.raises(CrashError):
        read(restart(), make, crashing_at(9))
    assert inexact(tmp_path) is None
    assert read(restart(), make)[0] == calm[0]


def test_validation_data_is_judged_too(restart, tmp_path):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.001), "mse")
    held_out = shuffled().map(lambda row: (row, row)).repeat().batch(2)
    restart().fit(model, X, X, validation_data=held_out, validation_steps=2, verbose=0, export=False)
    assert inexact(tmp_path).startswith("The validation data may not")


@pytest.mark.parametrize(("reshuffles", "words"), [(True, "reads a shuffled dataset"), (False, "None")])
def test_a_loop_that_peeks_into_a_shuffle_is_in_doubt(restart, tmp_path, reshuffles, words):
    run, dataset = (
        restart(),
        tf.data.Dataset.range(9).shuffle(9, reshuffle_each_iteration=reshuffles).batch(3),
    )
    for _ in run.steps(4, data=dataset, state={"nothing": []}):
        list(dataset.take(1))
    assert words in str(inexact(tmp_path))


def test_a_changed_setup_is_named(restart, tmp_path):
    with contextlib.suppress(CrashError):
        read(restart(), lambda: X, crashing_at(5))
    read(restart(bucket_bytes=8), lambda: X)
    assert inexact(tmp_path) == "At step 4 the run changed its bucket_bytes from 33554432 to 8."


def test_a_cache_is_built_once_for_each_version_and_leaves_no_trace_in_the_seeds(restart, tmp_path):
    built = []

    def build():
        built.append(np.random.rand())
        return shuffled().map(noisy)

    def read_cached(version):
        dataset = restart().cache(build, tmp_path, name="rows", version=version)
        return [
            np.random.rand(),
            *(each.item() for each in dataset.concatenate(dataset.shuffle(9)).as_numpy_iterator()),
        ]

    assert (read_cached("1"), len(built)) == (read_cached("1"), 1)
    assert (len(read_cached("2")), len(built)) == (21, 2)


@pytest.mark.slow
def test_a_cache_whose_builder_was_killed_is_built_again(restart, tmp_path):
    script = f"""
import os, keepstep, tensorflow as tf
def row(number): return os.kill(os.getpid(), 9) if number == 5 else number
rows = tf.data.Dataset.range(9).map(lambda each: tf.numpy_function(row, [each], tf.int64))
keepstep.init().cache(lambda: rows, {str(tmp_path)!r}, name="rows", version="1")
"""
    assert subprocess.run([sys.executable, "-c", script], env=os.environ).returncode == -9
    dataset = restart().cache(lambda: tf.data.Dataset.range(9), tmp_path, name="rows", version="1")
    assert list(dataset.as_numpy_iterator()) == list(range(9))
