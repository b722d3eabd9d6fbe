"""Keras's batch normalisation, trained through TensorFlow's fused kernel."""

from typing import Any

import keras
import tensorflow as tf

from .tuning import is_tuned


class BatchNorm(keras.layers.BatchNormalization):
    """Normalises (batch, height, width, channels) maps. The stock layer trains through a dozen separate operations."""

    def __init__(self, **kwargs: Any) -> None:
        # Keras's momentum of 0.99 lags hundreds of steps behind the weights, which is much of a short run.
        super().__init__(momentum=0.9, epsilon=1e-5, **kwargs)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.trainable and is_tuned()):
            return super().call(inputs, training=training)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
        variance *= (count - 1) / count  # the kernel returns the unbiased variance; Keras keeps the plain one
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving.value + (1 - self.momentum) * value)
        return outputs
