import flax.linen as nn
import jax
import numpy as np
import optax

import keepstep


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(use_running_average=not training, momentum=0.9)(nn.relu(nn.Dense(self.width)(x)))
        return nn.Dense(1)(nn.Dropout(0.2, deterministic=not training)(x))


def initial(network):
    return jax.jit(lambda key: network.init(key, np.zeros((2, 5), "float32"), False))(jax.random.key(0))


def loaded(path, best):
    variables = keepstep.load(path, best=best, into=initial(Network(8)))
    return lambda x: np.asarray(Network(8).apply(variables, x, False))


class Trainer:
    def __init__(self, run, width, rate):
        self.run, network = run, Network(width)
        optimizer = optax.chain(
            optax.clip_by_global_norm(1), optax.adamw(optax.exponential_decay(rate, 1, 0.99))
        )
        model = initial(network)
        self.state = {"model": model, "optimizer": optimizer.init(model["params"]), "key": jax.random.key(1)}

        def loss_of(params, shard, statistics, key):
            variables = {"params": params, "batch_stats": statistics}
            predictions, changed = network.apply(variables, shard[0], True, rngs=key, mutable="batch_stats")
            error = predictions - shard[1]
            return (error**2).mean(), (abs(error).mean(), changed)

        def update(params, moments, gradients):
            updates, moments = optimizer.update(gradients, moments, params)
            return optax.apply_updates(params, updates), moments

        self._loss_of, self._update = jax.jit(loss_of), jax.jit(update, donate_argnums=(0, 1))
        self._predict = jax.jit(lambda variables, x: network.apply(variables, x, False))

    @property
    def model(self):
        return self.state["model"]

    def step(self, batch, in_loss):
        state, params = self.state, self.model["params"]
        state["key"], key = jax.random.split(state["key"])
        in_loss()
        (loss, (error, changed)), gradients = self.run.value_and_grad(
            self._loss_of, params, batch, self.model["batch_stats"], key, has_aux=True
        )
        params, state["optimizer"] = self._update(params, state["optimizer"], gradients)
        state["model"] = {"params": params, **changed}
        return loss, error

    def predict(self, x):
        return np.asarray(self._predict(self.model, x))

    def scale_weights(self, factor):
        self.model["params"]["Dense_0"]["kernel"] *= factor

    def weights(self):
        return jax.tree.leaves(self.model)

    def moments(self):
        return jax.tree.leaves(self.state["optimizer"])
