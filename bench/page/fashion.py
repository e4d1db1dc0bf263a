"""The job in the picture. It logs each step, and waits in each so that nodes can leave and return."""

import time
from typing import Any

import keras
import tensorflow as tf
from fashion_data import load

import keepstep

run = keepstep.init(seed=0, shards=4, objective="val_accuracy", goal="Maximize")
training, (x_test, y_test) = load(run, "train"), load(run, "t10k")
hidden = keras.layers.Dense(int(run.parameters["units"]), activation="relu")
layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), hidden, keras.layers.Dense(10)]
model = keras.Sequential([keras.Input((28, 28)), *layers])
optimizer = keras.optimizers.Adam(float(run.parameters["learning_rate"]))
optimizer.build(model.trainable_weights)
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def mean_loss(shard: Any) -> Any:
    return cross_entropy(shard[1], model(shard[0], training=True))


loss_of = tf.function(mean_loss)
apply = tf.function(lambda gradients: optimizer.apply(gradients, model.trainable_weights))
state = {"model": model, "optimizer": optimizer}
for step, batch in run.steps(int(run.parameters["steps"]), data=training, batch_size=256, state=state):
    loss, gradients = run.value_and_grad(loss_of, model.trainable_weights, batch)
    apply(gradients)
    run.log({"loss": loss})
    if (step + 1) % 25 == 0:
        accuracy = (model(x_test[:2000]).numpy().argmax(axis=1) == y_test[:2000]).mean()
        run.log({"val_accuracy": accuracy})
        print(f"Step {step + 1}: loss {float(loss):.4f}, accuracy {accuracy:.4f}", flush=True)
    time.sleep(float(run.parameters.get("wait_seconds", "0")))
