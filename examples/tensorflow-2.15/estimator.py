"""A regression with an Estimator on several workers, which find each other by TF_CONFIG.

All that it knows of Keepstep is the folder. An Estimator resumes from its `model_dir` by itself.
"""

import os
import time
from typing import Any

import tensorflow as tf

FOLDER = os.environ.get("KEEPSTEP_CHECKPOINT_DIR", "checkpoints")
STEPS = int(os.environ.get("KEEPSTEP_PARAM_STEPS", 1000))
# Slows it down, for those who want the time to evict a pod.
PAUSE_SECONDS = float(os.environ.get("KEEPSTEP_PARAM_PAUSE", 0))


class Progress(tf.estimator.SessionRunHook):  # type: ignore[misc]
    def after_create_session(self, session: Any, _: Any) -> None:
        if step := session.run(tf.compat.v1.train.get_global_step()):
            print(f"Resuming at step {step}.")

    def before_run(self, _: Any) -> Any:
        time.sleep(PAUSE_SECONDS)
        return tf.estimator.SessionRunArgs(tf.compat.v1.train.get_global_step())

    def after_run(self, _: Any, values: Any) -> None:
        if values.results % 50 == 0:
            print(f"Step {values.results}:")


def input_fn() -> Any:
    x = tf.random.stateless_normal([4096, 1], seed=[0, 0])
    return tf.data.Dataset.from_tensor_slices((x, 3 * x)).repeat().batch(32)


def model_fn(features: Any, labels: Any, mode: str) -> Any:
    slope = tf.compat.v1.get_variable("slope", initializer=0.0)
    loss = tf.reduce_mean((slope * features - labels) ** 2)
    step = tf.compat.v1.train.AdamOptimizer(0.03).minimize(loss, tf.compat.v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)


strategy = tf.distribute.experimental.MultiWorkerMirroredStrategy()
config = tf.estimator.RunConfig(FOLDER, train_distribute=strategy, save_checkpoints_steps=200)
estimator = tf.estimator.Estimator(model_fn, config=config)
training = tf.estimator.TrainSpec(input_fn, max_steps=STEPS, hooks=[Progress()])
tf.estimator.train_and_evaluate(estimator, training, tf.estimator.EvalSpec(input_fn))
if os.environ.get("KEEPSTEP_RANK", "0") == "0":
    steps, slope = (estimator.get_variable_value(name) for name in ("global_step", "slope"))
    print(f"Learnt {slope:.1f} in {steps} steps.")
