"""A loop of your own: `run.steps` brings the batches, saves the state and resumes."""

from typing import Any

import keras
import tensorflow as tf
from fashion_data import load

import keepstep

run = keepstep.init(seed=0, objective="val_accuracy", goal="Maximize")
training, (x_test, y_test) = load(run, "train"), load(run, "t10k")

with run.strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((28, 28)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(10),
        ]
    )
    model.compile(metrics=[keras.metrics.SparseCategoricalAccuracy("accuracy")])  # for run.evaluate
    optimizer = keras.optimizers.Adam()
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction=None)
BATCH_SIZE = 256


def in_replica(x: Any, y: Any) -> Any:
    with tf.GradientTape() as tape:
        # Divided by the global batch size, since the optimizer adds up the workers' gradients.
        loss = tf.reduce_sum(cross_entropy(y, model(x, training=True))) / BATCH_SIZE
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


def score() -> dict[str, float]:
    return {"val_accuracy": run.evaluate(model, x_test, y_test, batch_size=1000, verbose=0)}


train_step = tf.function(lambda batch: run.strategy.reduce("SUM", run.strategy.run(in_replica, batch), None))
state = {"model": model, "optimizer": optimizer}
count = int(run.parameters.get("steps", "2000"))
for step, batch in run.steps(count, data=training, batch_size=BATCH_SIZE, state=state, score=score):
    run.log({"loss": train_step(batch)})
    if (step + 1) % 250 == 0:
        run.log(results := score())
        if run.is_leader:
            print(f"Step {step + 1}: {results}")
run.export(model)
