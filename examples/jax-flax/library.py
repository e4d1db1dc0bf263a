"""Fashion-MNIST with Flax and Optax, on the library.

It ends with the same bits on one to four workers, whichever of them come and go meanwhile.
"""

import gzip
import hashlib
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

import keepstep

run = keepstep.init(framework="jax", seed=0, shards=4, deterministic=True)
folder = Path(run.parameters.get("data", "/usr/share/datasets/fashion-mnist"))
# Slows it down, for those who want the time to evict a pod.
pause_seconds = float(run.parameters.get("pause", 0))


def read(name: str, header: int) -> Any:
    return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)


data = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784), read("train-labels-idx1-ubyte.gz", 8)
rngs = nnx.Rngs(0)
hidden = (
    nnx.Linear(784, 256, rngs=rngs),
    nnx.BatchNorm(256, rngs=rngs),
    nnx.relu,
    nnx.Dropout(0.2, rngs=rngs),
)
# `rest` has the moving statistics and the dropout's key, of which each shard gets one of its own.
graph, params, rest = nnx.split(nnx.Sequential(*hidden, nnx.Linear(256, 10, rngs=rngs)), nnx.Param, ...)
optimizer = optax.adam(1e-3)


def loss_of(params: Any, shard: Any, rest: Any) -> Any:
    (images, labels), model = shard, nnx.merge(graph, params, rest, copy=True)
    logits = model(images / 255)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return loss, ((logits.argmax(-1) == labels).mean(), nnx.state(model, nnx.Not(nnx.Param)))


def update(params: Any, moments: Any, gradients: Any) -> Any:
    updates, moments = optimizer.update(gradients, moments)
    return optax.apply_updates(params, updates), moments


loss_of, update = jax.jit(loss_of), jax.jit(update)
state = {"params": params, "rest": rest, "moments": optimizer.init(params)}
for step, batch in run.steps(int(run.parameters.get("steps", 3000)), data=data, batch_size=240, state=state):
    found, gradients = run.value_and_grad(loss_of, state["params"], batch, state["rest"], has_aux=True)
    loss, (accuracy, state["rest"]) = found
    state["params"], state["moments"] = update(state["params"], state["moments"], gradients)
    run.log({"loss": loss, "accuracy": accuracy})
    if step % 200 == 199:
        print(f"Step {step + 1}: loss {loss:.4f}, accuracy {accuracy:.2f}")
    time.sleep(pause_seconds)

run.export(nnx.merge(graph, state["params"], state["rest"]))
digest = hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in jax.tree.leaves(state["params"])))
print(f"Final weights: {digest.hexdigest()}")
