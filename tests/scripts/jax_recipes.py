"""JAX as it is usually written. Each recipe returns its state, and trains for twelve steps."""

import hashlib
import json
import os

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import keepstep

STEPS = 12
X = np.random.default_rng(0).normal(size=(53, 6)).astype("float32")
Y = X[:, :1] * X[:, 1:2]


def by_hand(data=(X, Y), batch_size=13, dtype="float32"):
    """No library, nothing compiled, the older kind of key, and Python's values beside the arrays."""

    def loss_of(params, shard, key):
        noisy = shard[0] + 0.1 * jax.random.normal(key, shard[0].shape)
        return jnp.mean((noisy @ params[0] + params[1] - shard[1]) ** 2)

    params = (jnp.zeros((6, 1), dtype), jnp.zeros((), dtype))
    state = {"params": params, "rate": jnp.asarray(0.1), "seen": 0, "losses": [], "best": None}
    for step, batch in run.steps(STEPS, data=data, batch_size=batch_size, state=state):
        key = jax.random.fold_in(jax.random.PRNGKey(0), step)
        loss, gradients = run.value_and_grad(loss_of, state["params"], batch, key)
        state["params"] = jax.tree.map(lambda x, slope: x - state["rate"] * slope, state["params"], gradients)
        state["rate"] *= 0.9
        state["seen"] += 1
        state["losses"].append(loss)
        if loss == min(state["losses"]):
            state["best"] = state["params"]
    return state


def in_bfloat16():
    """Its rate is weakly typed, or the weights would become float32 after a restart."""
    return by_hand(dtype="bfloat16")


def from_a_generator():
    def batches():
        order = np.random.permutation(53)
        return ((X[each], Y[each]) for each in np.array_split(order, 5))

    return by_hand(batches, None)


def from_a_torch_loader():
    import torch

    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return by_hand(torch.utils.data.DataLoader(rows, 13, shuffle=True), None)


def train_state():
    """As in Flax's guides on batch normalization and dropout, with gradients that add up over two steps."""
    from flax.training import train_state

    class TrainState(train_state.TrainState):
        batch_stats: dict
        key: jax.Array

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(nn.Dropout(0.2)(nn.BatchNorm(False)(nn.Dense(8)(x)), False))

    network = Network()
    variables = jax.jit(network.init)(jax.random.key(0), X)
    optimizer = optax.MultiSteps(
        optax.inject_hyperparams(optax.adam)(optax.cosine_decay_schedule(0.01, 6)), 2
    )
    state = {
        "train": TrainState.create(apply_fn=network.apply, tx=optimizer, key=jax.random.key(1), **variables)
    }

    @jax.jit
    def loss_of(params, shard, train):
        variables, key = (
            {"params": params, "batch_stats": train.batch_stats},
            jax.random.fold_in(train.key, train.step),
        )
        predictions, changed = train.apply_fn(
            variables, shard["x"], rngs={"dropout": key}, mutable=["batch_stats"]
        )
        return optax.l2_loss(predictions, shard["y"]).mean(), changed

    update = jax.jit(lambda train, gradients, changed: train.apply_gradients(grads=gradients, **changed))
    examples = [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)]
    for _, batch in run.steps(STEPS, data=examples, batch_size=14, state=state):
        train = state["train"]
        (_, changed), gradients = run.value_and_grad(loss_of, train.params, batch, train, has_aux=True)
        state["train"] = update(train, gradients, changed)
    return state


def with_nnx():
    from flax import nnx

    rngs = nnx.Rngs(0)
    layers = (nnx.Linear(6, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.2, rngs=rngs))
    model = nnx.Sequential(*layers, nnx.Linear(8, 1, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adamw(0.01), wrt=nnx.Param)
    graph = nnx.graphdef(model)

    @jax.jit
    def loss_of(params, shard, rest):
        own = nnx.merge(graph, params, rest, copy=True)
        return jnp.mean((own(shard[0]) - shard[1]) ** 2), nnx.state(own, nnx.Not(nnx.Param))

    for _, batch in run.steps(
        STEPS, data=(X, Y), batch_size=14, state={"model": model, "optimizer": optimizer}
    ):
        params, rest = nnx.state(model, nnx.Param, ...)
        (_, rest), gradients = run.value_and_grad(loss_of, params, batch, rest, has_aux=True)
        nnx.update(model, rest)
        optimizer.update(model, gradients)
    return nnx.state(model), nnx.state(optimizer)


def with_nnx_objects():
    """As in Flax's tutorial, where the streams are an argument."""
    from flax import nnx

    rngs = nnx.Rngs(0)
    model, norm = nnx.Linear(6, 1, rngs=rngs), nnx.BatchNorm(6, rngs=rngs)
    optimizer = nnx.Optimizer(model, optax.adamw(0.01), wrt=nnx.Param)

    @nnx.jit
    def loss_of(model, shard, norm, rngs):
        return jnp.mean((model(nnx.Dropout(0.2)(norm(shard[0]), rngs=rngs)) - shard[1]) ** 2)

    state = {"model": model, "optimizer": optimizer, "norm": norm, "rngs": rngs}
    for step, batch in run.steps(STEPS, data=(X, Y), batch_size=14, state=state):
        optimizer.update(model, run.value_and_grad(loss_of, model, batch, norm, rngs)[1])
        if step == 4:
            norm.eval()
    return [nnx.state(each) for each in state.values()]


def digest(leaf):
    is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
    return f"{array.dtype} {hashlib.sha256(array.tobytes()).hexdigest()[:12]}"


run = keepstep.init(
    framework="jax", shards=int(os.environ["KEEPSTEP_PARAM_SHARDS"]) or None, deterministic=True
)
leaves = jax.tree.leaves_with_path(globals()[os.environ["KEEPSTEP_PARAM_RECIPE"]]())
if run.is_leader:
    print("RESULT", json.dumps({jax.tree_util.keystr(path): digest(leaf) for path, leaf in leaves}))
