"""`fit` chooses how many steps a call takes, and nothing shows it but the clock."""

import re
import shutil
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.reporting.summary import entries_in
from keepstep._keras.step import pace
from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.workers import run_workers

X = np.random.default_rng(0).normal(size=(99, 3))


@pytest.fixture
def lengths(monkeypatch):
    lengths = []
    monkeypatch.setattr(ProgressReporter, "record_steps", lambda self, step, count, *_: lengths.append(count))
    monkeypatch.setattr(pace, "CALL_SECONDS", 60)
    return lengths


def fit(run, layer, jit_compile="auto", **arguments):
    model = keras.Sequential([keras.Input((3,)), layer, keras.layers.Dense(3)])
    model.compile("adam", "mse", jit_compile=jit_compile)
    history = run.fit(model, X, X, 2, 2, 0, export=False, **arguments)
    return history.history, [each.tolist() for each in model.get_weights()]


def test_saves_and_logs_keep_their_steps_and_no_bit_changes(restart, lengths, tmp_path, monkeypatch):
    monkeypatch.setattr("keepstep._core.checkpoint.local.folder.KEPT", 99)
    run = restart(checkpoint_every_steps=23)
    fast = fit(run, keras.layers.Dropout(0.3), log_every=40)
    assert max(lengths) > 10
    assert [int(each.name) for each in saved_checkpoints(tmp_path)] == [23, 46, 69, 92, 100]
    assert [each["step"] for each in entries_in(run._session.stages.record.history)] == [40, 50, 80, 100]
    shutil.rmtree(tmp_path)
    lengths.clear()
    monkeypatch.setattr(pace, "CALL_SECONDS", 0)
    assert fit(restart(checkpoint_every_steps=23), keras.layers.Dropout(0.3), log_every=40) == fast
    assert set(lengths) == {1}


class Noise(keras.Layer):
    def call(self, inputs):
        draw = tf.function(lambda: tf.numpy_function(lambda: np.float32(np.random.rand()), [], tf.float32))
        return inputs + tf.ensure_shape(draw(), [])

    def compute_output_shape(self, input_shape):
        return input_shape


def test_a_step_that_runs_python_has_a_call_to_itself(restart, lengths):
    fit(restart(checkpoint_every_steps=99), Noise(), jit_compile=False)
    assert set(lengths) == {1}


@pytest.mark.slow
def test_two_workers_through_a_stop_and_a_kill(tmp_path):
    def run(name, **options):
        return run_workers("paced.py", tmp_path / name, 2, every_steps=50, **options)

    def saved():
        return int(saved_checkpoints(tmp_path / "rough")[-1].name)

    calm = run("calm")
    assert calm.result["longest call"] > 1
    assert calm.of("worker-1")["first value"] == 1, "the leader's first values stand where they differ"
    stopped = run("rough", cue=(0, signal.SIGTERM, 50))
    assert (stopped.code, saved()) == (EXIT_STOPPED, 51), stopped.output
    killed = run("rough", kill="0:130")
    assert saved() >= int(re.search(r"KILLED AFTER (\d+)", killed.output)[1]) - 1, killed.output
    assert run("rough").result["state"] == calm.result["state"]
