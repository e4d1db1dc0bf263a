"""Takes a step with a gradient of 36 MB. Its result is the most memory that it has held, in megabytes."""

import os
import re
from pathlib import Path

import keras
import numpy as np

import keepstep

run = keepstep.init(checkpoints=False, shards=int(os.environ["KEEPSTEP_PARAM_SHARDS"]))
x = np.ones((64, 3000), "float32")
model = keras.Sequential([keras.Input((3000,)), keras.layers.Dense(3000)])
model.compile("sgd", "mse")
run.fit(model, x, x, batch_size=64, verbose=0, export=False)
weights = model.trainable_weights
for _, batch in run.steps(1, data=x, batch_size=64, state={"model": model}):
    run.value_and_grad(lambda shard: keras.ops.mean(model(shard)), weights, batch)
print("RESULT", int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1000)
