"""A stage with embeddings for each of the `kinds`. After `dense_`, their gradients are summed whole."""

import hashlib
import json
import os

import keras
import numpy as np
import tensorflow as tf
from devices import pretend_devices

import keepstep
from keepstep._backends.tensorflow.cluster import sparse
from keepstep._backends.tensorflow.patches import tables
from keepstep._keras.step.graph import KerasStep

pretend_devices()
# The first table gets a bucket of its own, and the second shares one.
run = keepstep.init(seed=2, shards=int(os.environ["KEEPSTEP_PARAM_SHARDS"]) or None, bucket_bytes=1000)
rng = np.random.default_rng(0)
# Rows repeat, and the last batch has a single example.
words, users = rng.integers(-8, 70, (33, 7)), rng.integers(16, size=33)
x, y = (words, users), rng.normal(size=(33, 1)).astype("float32")
layers, optimizers, merged, in_rows = keras.layers, keras.optimizers, sparse.merged, []
sparse.merged = lambda *arguments: in_rows.append(True) or merged(*arguments)
in_step = KerasStep.in_step


def watched(*arguments):
    results, operations = in_step(*arguments), tf.compat.v1.get_default_graph().get_operations()
    if any(each.type == "ReadVariableOp" and each.outputs[0].shape == (80, 5) for each in operations):
        print(f"{kind} reads the whole table")
    return results


KerasStep.in_step = watched


class OwnStep(keras.Model):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
        weights = self.trainable_weights
        self.optimizer.apply(self.changed(tape.gradient(loss, weights)), weights)
        return {"loss": loss}

    def changed(self, gradients):
        return gradients


class Clipping(OwnStep):
    def changed(self, gradients):
        return tf.clip_by_global_norm(gradients, 0.1)[0]


def network(kind=keras.Model, **options):
    inputs = keras.Input((7,), dtype="int64"), keras.Input((), dtype="int32")
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(80, 5, **options)(inputs[0]))
    joined = layers.Concatenate()([pooled, layers.Embedding(16, 7)(inputs[1])])
    model = kind(inputs, layers.Dense(1)(layers.Dense(6, "tanh")(joined)))
    # Each stage begins alike, and some zeros are negative.
    first = [np.random.default_rng(1).normal(size=each.shape).round(1) / 4 for each in model.weights]
    model.set_weights(first)
    return model


def bits(model):
    state = b"".join(each.numpy().tobytes() for each in (*model.weights, *model.optimizer.variables))
    return hashlib.sha256(state).hexdigest()


def fit(optimizer, model=network, **options):
    with run.strategy.scope():
        model = model()
        model.compile(optimizer(), "mse", **{"jit_compile": False, **options})
    history = run.fit(model, x, y, batch_size=16, epochs=2, shuffle=False, verbose=0, export=False).history
    return bits(model), history


class Batch(keras.utils.PyDataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return (words[:4], users[:4]), y[:4]


def loop():
    model = network()
    model.optimizer = optimizers.SGD(0.1)

    def loss_of(shard):
        return tf.reduce_mean(tf.square(model(shard[0]) - shard[1]))

    for _, batch in run.steps(6, data=Batch(), state={"model": model}):
        _, gradients = run.value_and_grad(loss_of, model.trainable_weights, batch)
        assert sum(isinstance(each, tf.IndexedSlices) for each in gradients) == 2
        if is_dense:
            gradients = list(map(tf.convert_to_tensor, gradients))
        model.optimizer.apply(gradients, model.trainable_weights)
    return bits(model)


KINDS = {
    "adagrad": lambda: fit(lambda: optimizers.Adagrad(0.1)),
    "clipped": lambda: fit(lambda: optimizers.SGD(0.1, global_clipnorm=0.1, gradient_accumulation_steps=2)),
    "loss_scaling": lambda: fit(
        lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1), initial_scale=2.0**20),
        lambda: network(dtype="mixed_float16"),
    ),
    "xla": lambda: fit(lambda: optimizers.SGD(0.1), jit_compile=True),
    "several": lambda: fit(lambda: optimizers.Adagrad(0.1), steps_per_execution=2),
    "own_step": lambda: fit(lambda: optimizers.SGD(0.1), lambda: network(OwnStep)),
    "own_clipping": lambda: fit(lambda: optimizers.SGD(0.1), lambda: network(Clipping)),
    "loop": loop,
}
results = {}
for kind in run.parameters["kinds"].split():
    in_rows.clear()
    is_dense = kind.startswith("dense_")
    tables.LARGE_BYTES = 1 << 40 if is_dense else 400
    results[kind] = KINDS[kind.removeprefix("dense_")]()
    print(f"{kind} was summed {'in rows' if in_rows else 'whole'}")
print("RESULT", json.dumps(results))
