"""Trains in many ways, and lists the operations that the library put into a graph and no GPU kernel runs."""

import json
import sys

import keras
import numpy as np
import tensorflow as tf
from devices import pretend_devices
from tensorflow.python.framework import kernels

import keepstep

# These put their operations on the CPU on purpose, and no step waits for them there.
ON_THE_HOST = ("keepstep._backends.tensorflow.cluster.clock", "keepstep._backends.tensorflow.data.")
made = []


def noting(create):
    def create_op(graph, *arguments, **options):
        frame = sys._getframe(1)
        while frame and frame.f_globals["__name__"].partition(".")[0] in ("tensorflow", "contextlib"):
            frame = frame.f_back
        operation = create(graph, *arguments, **options)
        if frame and (module := frame.f_globals["__name__"]).startswith("keepstep."):
            made.append((module, frame.f_code.co_name, operation))
        return operation

    return create_op


def runs_on_a_gpu(operation):
    def allows(constraint):
        given = operation.get_attr(constraint.name)
        dtypes = given if isinstance(given, list) else [given]
        return all(each.as_datatype_enum in constraint.allowed_values.list.type for each in dtypes)

    return any(
        kernel.device_type in ("GPU", "DEFAULT") and not kernel.label and all(map(allows, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(operation.type).kernel
    )


def name_of(operation):
    dtypes = [
        f"{each.name}={operation.get_attr(each.name).name}"
        for each in operation.op_def.attr
        if each.type == "type"
    ]
    return f"{operation.type}({', '.join(dtypes)})"


class Noise(keras.Layer):
    def call(self, inputs):
        return inputs + tf.random.normal(tf.shape(inputs), dtype=inputs.dtype) * tf.random.uniform(
            [], dtype=inputs.dtype
        )


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {**super().train_step(data), "loose": tf.reduce_mean(data[0])}


class Largest(keras.Metric):
    def __init__(self):
        super().__init__()
        self.largest = self.add_weight(shape=(), initializer="zeros")

    def update_state(self, y, predictions, sample_weight=None):
        self.largest.assign(tf.maximum(self.largest, tf.cast(tf.reduce_max(predictions), tf.float32)))

    def result(self):
        return self.largest


def fit(kind, *layers, optimizer=keras.optimizers.Adam, metrics=list, **options):
    with run.strategy.scope():
        model = kind([keras.Input((3,), 8), *(each() for each in layers), keras.layers.Dense(1, "sigmoid")])
        model.compile(optimizer(), "binary_crossentropy", metrics=metrics(), **options)
    run.fit(model, x, y, 8, verbose=0, validation_data=(x, y), export=False)
    return model


pretend_devices()
tf.Graph._create_op_internal = noting(tf.Graph._create_op_internal)
run = keepstep.init()
type(run._session.backend.collective).uses_nccl = True  # for the operations that confirm its sums
x = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
y = (x[:, :1] > 0).astype(np.float32)

layers = (Noise, keras.layers.BatchNormalization, lambda: keras.layers.Dropout(0.1))
model = fit(
    keras.Sequential, *layers, metrics=lambda: ["accuracy", keras.metrics.AUC(8)], steps_per_execution=2
)
if run.parameters["scope"] == "all":
    sgd, reshape = keras.optimizers.SGD, lambda: keras.layers.Reshape((3, 1))
    fit(OwnStep, metrics=lambda: [Largest()], optimizer=sgd)
    fit(keras.Sequential, reshape, lambda: keras.layers.SimpleRNN(2, stateful=True), optimizer=sgd)
    fit(keras.Sequential, keras.layers.Masking, lambda: keras.layers.BatchNormalization(synchronized=True))
    for policy in ("mixed_float16", "mixed_bfloat16"):
        keras.config.set_dtype_policy(policy)
        fit(keras.Sequential, Noise, optimizer=sgd)
with run.strategy.scope():
    state = {"model": model, "mean": keras.metrics.Mean(), "random": tf.random.Generator.from_seed(0)}
for _ in run.steps(2, state=state):
    pass

own = [each for each in made if not each[0].startswith(ON_THE_HOST)]
with tf.Graph().as_default():
    control = runs_on_a_gpu(tf.strings.length(["text"]).op)
result = {
    "lacking": sorted(
        {f"{name_of(op)} in {module}.{name}" for module, name, op in own if not runs_on_a_gpu(op)}
    ),
    "modules": sorted({module.rpartition(".")[2] for module, _, _ in own}),
    "operations": sorted({op.type for _, _, op in own}),
    "strings_run_on_a_gpu": control,
}
print("RESULT", json.dumps(result))
