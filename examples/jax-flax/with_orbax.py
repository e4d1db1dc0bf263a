"""A linear model whose weights are sharded over the pods, and saved with Orbax.

All that it knows of Keepstep is the folder. The pods share no disk, so each saves and loads its own shards.
"""

import hashlib
import os
import sys
import time
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp  # type: ignore[import-untyped]
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FOLDER = os.path.abspath(os.environ.get("KEEPSTEP_CHECKPOINT_DIR", "checkpoints"))
STEPS = int(os.environ.get("KEEPSTEP_PARAM_STEPS", 1000))
# Slows it down, for those who want the time to evict a pod.
PAUSE_SECONDS = float(os.environ.get("KEEPSTEP_PARAM_PAUSE", 0))
FEATURES, OUTPUTS = 64, 240

jax.distributed.initialize()

# Orbax's settings for disks that are not shared.
arrays = ocp.type_handlers.ArrayHandler(primary_host=None, replica_id=None, use_replica_parallel=False)
ocp.type_handlers.register_type_handler(jax.Array, arrays, override=True)
local = ocp.options.MultiprocessingOptions(primary_host=None)
manager = ocp.CheckpointManager(
    FOLDER,
    item_handlers=ocp.StandardCheckpointHandler(multiprocessing_options=local),
    options=ocp.CheckpointManagerOptions(
        save_interval_steps=200, max_to_keep=2, create=False, multiprocessing_options=local
    ),
)

mesh = Mesh(np.array(jax.devices()), ["outputs"])
split, whole = NamedSharding(mesh, PartitionSpec(None, "outputs")), NamedSharding(mesh, PartitionSpec())
optimizer = optax.adam(1e-2)


def first_state() -> Any:
    weights = jax.numpy.zeros((FEATURES, OUTPUTS))
    return {"weights": weights, "moments": optimizer.init(weights)}


def train_step(state: Any, step: Any) -> Any:
    x = jax.random.normal(jax.random.fold_in(jax.random.key(0), step), (32, FEATURES))
    y = x @ jax.random.normal(jax.random.key(1), (FEATURES, OUTPUTS))
    loss, gradients = jax.value_and_grad(lambda weights: ((x @ weights - y) ** 2).mean())(state["weights"])
    updates, moments = optimizer.update(gradients, state["moments"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}, loss


layout = jax.tree.map(lambda each: split if each.ndim else whole, jax.eval_shape(first_state))
state = jax.jit(first_state, out_shardings=layout)()
compiled = jax.jit(train_step, out_shardings=(layout, whole))
if step := manager.latest_step() or 0:
    state = manager.restore(step, args=ocp.args.StandardRestore(state))
    print(f"Resuming at step {step}.")

while step < STEPS:
    state, loss = jax.block_until_ready(compiled(state, step))
    step += 1
    # `initialize` catches SIGTERM. All processes then agree on a step, at which Orbax saves.
    if manager.save(step, args=ocp.args.StandardSave(state), force=step == STEPS):
        print(f"Step {step}: loss {float(loss):.4f}")
    if manager.reached_preemption(step):
        manager.close()
        sys.exit(75)  # a worker that exits with 0 says that it has finished
    time.sleep(PAUSE_SECONDS)

manager.close()
weights = multihost_utils.process_allgather(state["weights"], tiled=True)
print(f"Final state: {hashlib.sha256(weights.tobytes()).hexdigest()}")
