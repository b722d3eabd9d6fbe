"""Keras's batch normalisation, trained through TensorFlow's fused kernel."""

from typing import Any

import keras
import tensorflow as tf

from .tuning import is_tuned, is_tuned_for_cpu

CHANNEL_BLOCK = 16  # in bfloat16, oneDNN takes ten times as long over channels that do not fill such blocks


class BatchNorm(keras.layers.BatchNormalization):
    """Normalises (batch, height, width, channels) maps. The stock layer trains through a dozen separate operations."""

    def __init__(self, **kwargs: Any) -> None:
        # Keras's momentum of 0.99 lags hundreds of steps behind the weights, which is much of a short run.
        super().__init__(momentum=0.9, epsilon=1e-5, **kwargs)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.trainable and is_tuned()):
            return super().call(inputs, training=training)
        channels = inputs.shape[-1]
        spare = -channels % CHANNEL_BLOCK if inputs.dtype == tf.bfloat16 and is_tuned_for_cpu(training) else 0
        arguments = [_widen(values, spare) for values in (inputs, self.gamma.value, self.beta.value)]
        results = tf.compat.v1.nn.fused_batch_norm(*arguments, epsilon=self.epsilon)
        outputs, mean, variance = (_widen(values, -spare) for values in results)
        count = tf.cast(tf.size(inputs) // channels, tf.float32)
        variance *= (count - 1) / count  # the kernel returns the unbiased variance; Keras keeps the plain one
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving.value + (1 - self.momentum) * value)
        return outputs


def _widen(values: tf.Tensor, channels: int) -> tf.Tensor:
    """Adds channels of zeros, or with a negative number drops the last ones."""
    if channels > 0:
        return tf.pad(values, [(0, 0)] * (values.shape.rank - 1) + [(0, channels)])
    return tf.split(values, [values.shape[-1] + channels, -channels], axis=-1)[0] if channels else values
