"""The peer: TensorFlow's tutorial loop under its PreemptionCheckpointHandler, on a shared volume."""

import json
import os
from typing import Any

import keras
import tensorflow as tf

from bench.recovery.scripts import clock, keras_models, shapes, workload
from bench.recovery.scripts.hosts import HOSTS, RANK, wait_for_names

task: Any = keras_models if keras_models.NAME else workload
batch_size = shapes.BATCH_SIZE if keras_models.NAME else workload.BATCH_SIZE
wait_for_names()
cluster = {"worker": [f"{host}:2222" for host in HOSTS]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": RANK}})
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model, optimizer = task.build_model(), keras.optimizers.Adam(1e-4)
    optimizer.build(model.trainable_weights)
    variables = [each.value for each in (*model.variables, *optimizer.variables)]
    manager = tf.train.CheckpointManager(
        tf.train.Checkpoint(variables=variables), str(clock.FOLDER / f"worker-{RANK}"), max_to_keep=2
    )
    handler = tf.distribute.experimental.PreemptionCheckpointHandler(strategy.cluster_resolver, manager)


def gradients_of(features: Any, targets: Any) -> Any:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(task.losses(targets, model(features, training=True))) / len(HOSTS)
    return tape.gradient(loss, model.trainable_weights)


compute = tf.function(gradients_of, jit_compile=True) if keras_models.COMPILES else gradients_of


def in_replica(features: Any, targets: Any) -> None:
    optimizer.apply(compute(features, targets), model.trainable_weights)


graph = tf.function(lambda features, targets: strategy.run(in_replica, args=(features, targets)))
share = batch_size // len(HOSTS)
x, y = (
    each[: len(each) // batch_size * len(HOSTS) * share].reshape(-1, len(HOSTS), share, *each.shape[1:])
    for each in task.data()
)


def train_step(step: int) -> None:
    graph(x[step % len(x), RANK], y[step % len(y), RANK])
    clock.finish_step_as(RANK, step + 1)


while True:
    handler.run(train_step, int(handler.total_run_calls))
    if handler.total_run_calls % workload.EVERY_STEPS == 0:
        manager.save()
