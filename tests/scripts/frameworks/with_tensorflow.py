import keras
import tensorflow as tf
from keras import layers

import keepstep


def loaded(path, best):
    model = keepstep.load(path, best=best)
    return lambda x: model(x).numpy()


class Trainer:
    def __init__(self, run, width, rate):
        hidden = [layers.Dense(width, "relu"), layers.BatchNormalization(momentum=0.9), layers.Dropout(0.2)]
        self.run, self.model = run, keras.Sequential([keras.Input((5,)), *hidden, layers.Dense(1)])
        self.optimizer = keras.optimizers.AdamW(rate, global_clipnorm=1)
        self.state = {"model": self.model, "optimizer": self.optimizer}
        self._apply = tf.function(
            lambda gradients: self.optimizer.apply(gradients, self.model.trainable_weights)
        )

    @tf.function
    def _errors(self, x, y):
        error = self.model(x, training=True) - y
        return tf.reduce_mean(error**2), tf.reduce_mean(abs(error))

    def step(self, batch, in_loss):
        def loss_of(shard):
            in_loss()
            return self._errors(*shard)

        result, gradients = self.run.value_and_grad(
            loss_of, self.model.trainable_weights, batch, has_aux=True
        )
        self._apply(gradients)
        return result

    def predict(self, x):
        return self.model(x).numpy()

    def scale_weights(self, factor):
        self.model.weights[0].assign(self.model.weights[0] * factor)

    def weights(self):
        return self.model.get_weights()

    def moments(self):
        return [each.numpy() for each in self.optimizer.variables]
