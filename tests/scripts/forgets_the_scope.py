"""The commonest slip in a ported script, which one device lets pass."""

import keras
import numpy as np

import keepstep

run = keepstep.init(seed=0)
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
run.fit(model, np.ones((8, 1)), np.ones((8, 1)), batch_size=4)
