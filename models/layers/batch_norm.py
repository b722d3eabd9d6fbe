"""Keras's batch normalisation, trained through TensorFlow's fused kernel."""

from collections.abc import Sequence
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
        outputs, mean, variance = _fused_batch_norm(inputs, self.gamma.value, self.beta.value, self.epsilon)
        count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
        variance *= (count - 1) / count  # the kernel returns the unbiased variance; Keras keeps the plain one
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving.value + (1 - self.momentum) * value)
        return outputs


def _fused_batch_norm(inputs: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> Sequence[tf.Tensor]:
    """The outputs, mean and variance. In bfloat16 on a CPU, channels of zeros fill the last block meanwhile."""
    channels = inputs.shape[-1]
    spare = -channels % CHANNEL_BLOCK
    if not (spare and inputs.dtype == tf.bfloat16 and is_tuned_for_cpu(training=True)):
        return tf.compat.v1.nn.fused_batch_norm(inputs, gamma, beta, epsilon=epsilon)
    padded = [tf.pad(values, [(0, 0)] * (values.shape.rank - 1) + [(0, spare)]) for values in (inputs, gamma, beta)]
    results = tf.compat.v1.nn.fused_batch_norm(*padded, epsilon=epsilon)
    return [tf.split(values, [channels, spare], axis=-1)[0] for values in results]
