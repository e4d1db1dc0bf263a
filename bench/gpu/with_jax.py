"""ResNet-50 or GPT-2 in Flax with random weights, computing in bfloat16."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from bench.gpu import workload

HALF = {"dtype": jnp.bfloat16}


def resnet50(images: Any) -> Any:
    def convolve(x: Any, filters: int, size: int, stride: int = 1) -> Any:
        x = nn.Conv(filters, (size, size), stride, use_bias=False, **HALF)(x)
        return nn.BatchNorm(use_running_average=False, **HALF)(x)

    x = nn.max_pool(nn.relu(convolve(images / 255, 64, 7, 2)), (3, 3), (2, 2), "SAME")
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and filters > 64 else 1
            y = nn.relu(convolve(nn.relu(convolve(x, filters, 1)), filters, 3, stride))
            x = nn.relu(convolve(y, 4 * filters, 1) + (x if block else convolve(x, 4 * filters, 1, stride)))
    return nn.Dense(workload.CLASSES, **HALF)(x.mean((1, 2)))


def gpt2(tokens: Any) -> Any:
    drop, embed = nn.Dropout(0.1, deterministic=False), nn.Embed(workload.VOCABULARY, 768, **HALF)
    x = drop(embed(tokens) + nn.Embed(workload.CONTEXT, 768, **HALF)(jnp.arange(tokens.shape[1])))
    for _ in range(12):
        heads = nn.DenseGeneral((3, 12, 64), **HALF)(nn.LayerNorm(**HALF)(x))
        attended = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
        x += drop(nn.Dense(768, **HALF)(attended.reshape(x.shape)))
        x += drop(nn.Dense(768, **HALF)(nn.gelu(nn.Dense(3072, **HALF)(nn.LayerNorm(**HALF)(x)))))
    return embed.attend(nn.LayerNorm(**HALF)(x))


given = workload.arguments()
run = None if given.plain else workload.init("jax", given)
network = type("Network", (nn.Module,), {"__call__": nn.compact(lambda _, x: globals()[given.model](x))})()
optimizer = optax.adamw(1e-4)
x, y = workload.data(given)
variables = jax.jit(network.init)(jax.random.key(0), x[:1])
state = {"params": variables.pop("params"), "rest": variables, "key": jax.random.key(1)}
state["moments"] = jax.jit(optimizer.init)(state["params"])


def _loss_of(params: Any, shard: Any, rest: Any, key: Any) -> Any:
    logits, rest = network.apply({"params": params, **rest}, shard[0], rngs=key, mutable=list(rest))
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), shard[1]).mean(), rest


@partial(jax.jit, donate_argnums=(0, 1))
def update(params: Any, moments: Any, gradients: Any) -> Any:
    updates, moments = optimizer.update(gradients, moments, params)
    return optax.apply_updates(params, updates), moments


loss_of, plain = jax.jit(_loss_of), jax.jit(jax.value_and_grad(_loss_of, has_aux=True))


def one_step(batch: Any) -> float:
    state["key"], key = jax.random.split(state["key"])
    compute = partial(run.value_and_grad, loss_of, has_aux=True) if run else plain
    (loss, state["rest"]), gradients = compute(state["params"], batch, state["rest"], key)
    state["params"], state["moments"] = update(state["params"], state["moments"], gradients)
    return float(loss)


if run:
    steps = run.steps(given.steps, data=(x, y), batch_size=given.batch_size, state=state)
workload.train(steps if run else workload.plain_batches(given), one_step, given)
