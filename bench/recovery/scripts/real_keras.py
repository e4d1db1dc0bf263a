"""Keepstep's side for a real model in Keras, with shards or without."""

import os
from typing import Any

import keras

import keepstep
from bench.recovery.scripts import clock, keras_models, shapes

shards = int(os.environ["SHARDS"]) or None
run = keepstep.init(shards=shards, checkpoint_every_steps=int(os.environ["EVERY_STEPS"]))


class Clock(keras.callbacks.Callback):  # type: ignore[misc]
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = int(self.model.optimizer.iterations)
        clock.finish_step(step, run.world_size) if shards else clock.finish_step_as(run.rank, step)


with run.strategy.scope():
    model = keras_models.build_model()
    model.compile(keras.optimizers.Adam(1e-4), keras_models.losses, jit_compile=keras_models.COMPILES)
run.fit(model, *keras_models.data(), shapes.BATCH_SIZE, epochs=1000, verbose=0, callbacks=[Clock()])
