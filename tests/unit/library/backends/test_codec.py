"""TensorFlow's tensors in a checkpoint's files."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given

import keepstep
from keepstep._backends.tensorflow import codec
from keepstep._backends.tensorflow.codec import CODEC, VALUES
from keepstep._core.checkpoint.host_copy import HostCopy
from keepstep._core.checkpoint.local.checksums import CHECKSUMS
from keepstep._core.checkpoint.local.integrity import require_sound
from keepstep._core.errors import DamagedError
from keepstep.protocol.folder import saved_checkpoints
from tests.pieces import written_keys
from tests.unit.library.core.state.test_values import plain


@given(plain)
def test_a_plain_value_comes_back_through_tensors(value):
    assert repr(VALUES.unpack(VALUES.pack(value))) == repr(value)


def test_tensors_of_every_kind_come_back_from_a_copy(tmp_path):
    kinds = (tf.bfloat16, tf.float16, tf.float64, tf.int64, tf.uint8, tf.bool, tf.complex64)
    tensors = {each.name: tf.cast(tf.reshape(tf.range(6), [2, 3]), each) for each in kinds}
    tensors |= {"scalar": tf.constant(7), "empty": tf.zeros([0, 2]), "text": tf.constant([b"a\0", b""])}
    CODEC.write(tmp_path, 0, HostCopy(CODEC, 0).take(tensors))
    read = CODEC.read(tmp_path, 0)
    assert {key: each.dtype for key, each in read.items()} == {key: x.dtype for key, x in tensors.items()}
    assert all(np.array_equal(read[key], each) for key, each in tensors.items())


def test_weights_whose_sum_overflows_are_still_finite(restart, tmp_path):
    for _ in restart().steps(1, state={"large": tf.Variable([3e38, 3e38])}):
        pass
    assert saved_checkpoints(tmp_path)


def test_a_large_state_is_written_in_parts_that_read_as_one(tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "PART_BYTES", 100)
    tensors = {f"v/{n}": tf.fill([size], float(n)) for n, size in enumerate([20, 5, 90, 0, 20])}
    CODEC.write(tmp_path, 0, tensors)
    names = sorted(each.name for each in tmp_path.iterdir())
    assert names == [*(f"stage-0.data-0000{n}-of-00003" for n in range(3)), "stage-0.index"]
    read = CODEC.read(tmp_path, 0)
    assert list(read) == list(tensors)
    assert all(np.array_equal(read[key], each) for key, each in tensors.items())


@pytest.fixture
def stored(restart, tmp_path):
    run = restart()
    for _ in range(2):
        for step, _ in run.steps(2, state={"v": tf.Variable(0.0)}):
            run.log({"loss": step})
    return saved_checkpoints(tmp_path)[-1]


@pytest.mark.parametrize(
    "name", ["run.json", "history.jsonl", "stage-0.index", "stage-1.data-00000-of-00001"]
)
@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_a_missing_or_emptied_file_is_named(stored, name, damage):
    (stored / CHECKSUMS).unlink()
    require_sound(stored, CODEC)
    damage(stored / name)
    with pytest.raises(DamagedError, match=name):
        require_sound(stored, CODEC)


def test_a_piece_says_where_the_bytes_of_each_tensor_are(tmp_path):
    kinds = (tf.uint8, tf.float64, tf.bfloat16, tf.bool, tf.complex64, tf.int32)
    tensors = {each.name: tf.cast(tf.range(n, n + 7), each) for n, each in enumerate(kinds)}
    file, offsets = CODEC.write_piece(tmp_path / "piece", tensors)
    for key, each in tensors.items():
        assert file.read_bytes()[offsets[key] :].startswith(each.numpy().tobytes()), key


def test_a_frozen_backbone_is_written_again_only_when_it_is_assigned(restart, tmp_path, monkeypatch):
    written = written_keys(monkeypatch, codec.BundleCodec)
    backbone, statistics = keras.layers.Dense(20, trainable=False), keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input((20,)), backbone, statistics, keras.layers.Dense(20)])
    for step, _ in restart(checkpoint_every_steps=1).steps(5, state={"model": model}):
        model(tf.ones([2, 20]), training=True)
        model.weights[-2].assign_add(tf.ones([20, 20]))
        if step == 2:
            backbone.kernel.value.assign_add(tf.scatter_nd([[19, 19]], [1.0], [20, 20]))
    assert (written["model/0"], written["model/6"]) == (2, 5)
    (tmp_path / "5" / CHECKSUMS).unlink()  # as it is when pulled
    reader = tf.train.load_checkpoint(str(tmp_path / "5"))
    for position, loaded in enumerate(keepstep.load(tmp_path).weights):
        assert np.array_equal(loaded, model.weights[position])
        assert np.array_equal(reader.get_tensor(f"model/{position}"), loaded)
    assert position == 7
