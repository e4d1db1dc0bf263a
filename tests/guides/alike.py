"""Removes inevitable differences from one process, so that all else can be compared.

Each changes TensorFlow in the process that calls it, and leaves the model as it is.
"""

import tensorflow as tf


def same_noise():
    """Within a step, gives every example the same noise, whichever process has it and whatever its seed."""

    def patch(name, stateless, *, seeded):
        original = getattr(tf.random, name)

        def draw(shape, *arguments, **options):
            if tf.executing_eagerly():  # a weight's first value
                return original(shape, *arguments, **options)
            options.pop("seed", None)
            shape = tf.convert_to_tensor(shape, tf.int32)
            return tf.broadcast_to(stateless(shape[1:], [1, 2], *arguments[seeded:], **options), shape)

        setattr(tf.random, name, draw)

    def uniform(shape, seed, minval=0.0, maxval=None, dtype=tf.float32):
        """By arithmetic, since XLA's generators give other numbers for the same seed."""
        places = tf.reshape(tf.range(tf.reduce_prod(shape)), shape)
        fractions = tf.cast((places * 617 + 211) % 1000, tf.float32) / 1000
        maxval = 1.0 if maxval is None else tf.cast(maxval, tf.float32)
        return tf.cast(tf.cast(minval, tf.float32) * (1 - fractions) + maxval * fractions, dtype)

    def normal(shape, seed, mean=0.0, stddev=1.0, dtype=tf.float32):
        return mean + stddev * tf.cast(tf.math.ndtri(uniform(shape, seed, 0.001, 0.999)), dtype)

    for kind, stateless in (("normal", normal), ("uniform", uniform)):
        patch(kind, stateless, seeded=False)
        patch(f"stateless_{kind}", stateless, seeded=True)

    def dropout(x, rate, seed, noise_shape=None):
        shape = tf.shape(x) if noise_shape is None else noise_shape
        return x * tf.cast(tf.random.uniform(shape) >= rate, x.dtype) / (1 - rate)

    tf.nn.experimental.stateless_dropout = dropout


def dense_gradients():
    """Keras squares a sparse gradient before it adds up repeated rows. Workers add them up first."""
    differentiate = tf.GradientTape.gradient

    def gradient(*arguments, **options):
        found = differentiate(*arguments, **options)
        return tf.nest.map_structure(lambda each: None if each is None else tf.convert_to_tensor(each), found)

    tf.GradientTape.gradient = gradient


def known_batch_sizes():
    """Keras weighs each output's logged loss by the size of its batch only where it knows that."""
    tf.config.run_functions_eagerly(True)


def without_xla():
    """With XLA, plain Keras refuses this model."""
    tf.config.list_physical_devices = lambda kind=None: []
