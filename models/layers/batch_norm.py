"""Keras's batch normalisation, with a momentum for short runs."""

from typing import Any

import keras

from ..backends import Tensor, backend
from .tuning import is_tuned, is_tuned_for_cpu


class BatchNorm(keras.layers.BatchNormalization):
    """Normalises (batch, height, width, channels) maps."""

    def __init__(self, **kwargs: Any) -> None:
        # Keras's momentum of 0.99 lags hundreds of steps behind the weights, which is much of a short run.
        super().__init__(momentum=0.9, epsilon=1e-5, **kwargs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.trainable and is_tuned()):
            return super().call(inputs, training=training)
        outputs, mean, variance = backend.kernels.batch_norm(
            inputs, self.gamma.value, self.beta.value, self.epsilon, is_tuned_for_cpu(training)
        )
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving.value + (1 - self.momentum) * value)
        return outputs
