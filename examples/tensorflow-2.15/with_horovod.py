"""A regression with Horovod. All that it knows of Keepstep is the folder. horovod_launch.py starts it."""

import hashlib
import os
import time
from typing import Any

import horovod.tensorflow as hvd  # type: ignore[import-not-found]
import tensorflow as tf

FOLDER = os.environ.get("KEEPSTEP_CHECKPOINT_DIR", "checkpoints")
STEPS = int(os.environ.get("KEEPSTEP_PARAM_STEPS", 1000))
# Slows it down, for those who want the time to evict a pod.
PAUSE_SECONDS = float(os.environ.get("KEEPSTEP_PARAM_PAUSE", 0))
SAVE_EVERY = 200

hvd.init()
tf.keras.utils.set_random_seed(0)
model = tf.keras.Sequential([tf.keras.layers.Dense(32, "relu", input_shape=[8]), tf.keras.layers.Dense(1)])
optimizer = tf.keras.optimizers.Adam(1e-2)
optimizer.build(model.trainable_variables)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model, optimizer=optimizer), FOLDER, 2)
if manager.restore_or_initialize():
    print(f"Resuming at step {int(optimizer.iterations)}.")
hvd.broadcast_variables([*model.variables, *optimizer.variables], root_rank=0)


def train_step() -> Any:
    x = tf.random.stateless_normal([64, 8], seed=tf.stack([optimizer.iterations, hvd.rank()]))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - tf.norm(x, axis=1, keepdims=True)) ** 2)
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


compiled = tf.function(train_step)
for step in range(int(optimizer.iterations) + 1, STEPS + 1):
    loss = compiled()
    if hvd.rank() == 0 and (step % SAVE_EVERY == 0 or step == STEPS):
        manager.save(step)
        print(f"Step {step}: loss {float(loss):.4f}")
    time.sleep(PAUSE_SECONDS)

print(f"Final state: {hashlib.sha256(b''.join(each.tobytes() for each in model.get_weights())).hexdigest()}")
