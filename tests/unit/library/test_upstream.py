"""Each of these fails when Keras moves or changes a private name that the library uses."""

import keras
import numpy as np
import tensorflow as tf

from keepstep._training import upstream


def test_the_global_seed_state_drives_unseeded_calls():
    draws = []
    for _ in range(2):
        upstream.global_seed_state().assign([1, 2])
        draws.append(keras.random.uniform((4,)).numpy().tolist())
    assert draws[0] == draws[1] != keras.random.uniform((4,)).numpy().tolist()


def test_moving_statistics_leave_out_what_is_frozen():
    live, frozen = keras.layers.BatchNormalization(), keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, trainable=False), live, frozen])
    frozen.trainable = False
    assert list(map(id, upstream.moving_statistics(model))) == [
        id(live.moving_mean),
        id(live.moving_variance),
    ]


def test_a_step_can_be_built_withheld_and_applied():
    model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.25), "mse", metrics=["mae"])
    batch = (tf.ones((1, 1)), tf.zeros((1, 1)))
    upstream.build_for(model, batch)
    (kernel,) = upstream.optimized_variables(model.optimizer)
    assert (kernel is model.weights[0], len(model.metrics_variables)) == (True, 4)

    with upstream.gradients_withheld(model.optimizer) as pairs:
        model.train_step(batch)
    assert (np.asarray(kernel).item(), np.asarray(pairs[0][0]).item()) == (1, 2)
    upstream.apply_reduced(model.optimizer, [pairs[0][0]], [kernel])
    assert np.asarray(kernel).item() == 0.5
