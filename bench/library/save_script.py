"""For each line of input: times some calm steps, then a save and the steps that it may slow down."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

import keepstep

# Steps between saves. Those that are not measured do nothing.
PERIOD, TOTAL = 500, 10**9
WARM_STEPS, CALM_STEPS, STEPS_AFTER = 2, 8, 3
WAIT_SECONDS = 0.05

side, kind, folder, width = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
run = keepstep.init(checkpoint_every_steps=PERIOD) if side == "keepstep" else None
if kind == "frozen":
    layers = [keras.layers.Dense(width, "tanh", trainable=False) for _ in range(24)]
    layers.append(keras.layers.Dense(width // 16))
else:
    layers = [keras.layers.Dense(width, "tanh") for _ in range(8)]
model = keras.Sequential([keras.Input((width,)), *layers])
optimizer = keras.optimizers.Adam(1e-5)
optimizer.build(model.trainable_weights)
x, nudge = tf.random.normal([8, width]), tf.fill([width, width], 1e-9)
y = x[:, : layers[-1].units]


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def train() -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_weights))


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def touch() -> None:
    """Changes the state in place, so that a side which still holds any of it pays for a copy."""
    for variable in (*model.weights, *optimizer.variables):
        if variable.ndim == 2:
            variable.value.assign_add(nudge)


def stock_steps() -> Iterator[tuple[int, None]]:
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
    for step in range(TOTAL):
        if step and step % PERIOD == 0:
            checkpoint.write(str(folder / str(step) / "state"))
        yield step, None


def seconds_of(count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        next(steps)
        if kind == "waiting":
            touch()
            time.sleep(WAIT_SECONDS)
        else:
            train()
    return time.perf_counter() - began


steps = run.steps(TOTAL, state={"model": model, "optimizer": optimizer}) if run else stock_steps()
while sys.stdin.readline():
    step = next(step for step, _ in steps if (step + 1 + WARM_STEPS + CALM_STEPS) % PERIOD == 0)
    saved = folder / str(step + 1 + WARM_STEPS + CALM_STEPS)
    since = time.time()
    seconds_of(WARM_STEPS)
    calm = seconds_of(CALM_STEPS) / CALM_STEPS
    held_up = lost = seconds_of(1) - calm
    while not saved.exists():
        lost += seconds_of(1) - calm
    lost += seconds_of(STEPS_AFTER) - STEPS_AFTER * calm
    written = sum(about.st_size for each in saved.iterdir() if (about := each.stat()).st_mtime > since)
    shutil.rmtree(saved)
    figures = {"lost, s": lost, "of that at once, s": held_up, "step, s": calm, "written, MB": written / 1e6}
    print(json.dumps(figures), flush=True)
