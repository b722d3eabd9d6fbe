"""Convolutions with Keras's weights and results. On TensorFlow they take the fastest kernel for their shape."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from ..backends import Tensor, backend
from .tuning import convolves_for_cpu, is_tuned

Padding = tuple[tuple[int, int], tuple[int, int]]  # zeros above and below, left and right


class Conv2D(keras.layers.Conv2D):
    """Keras's layer without an activation. Dilation needs "same" padding and a known map size."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if is_tuned():
            return backend.kernels.conv2d(self, inputs, convolves_for_cpu(training))
        return super().call(inputs)


class PooledConv2D(Conv2D):
    """A 3x3 convolution without a bias, then 2x2 max pooling. The odd row and column that pooling drops are skipped."""

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(filters, 3, padding="same", use_bias=False, **kwargs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if convolves_for_cpu(training):
            _, height, width, _ = inputs.shape
            padding = ((1, 1 - height % 2), (1, 1 - width % 2))
            outputs = convolve(inputs, ops.cast(self.kernel, inputs.dtype), None, padding, training)
        else:
            outputs = super().call(inputs)
        return ops.max_pool(outputs, 2, 2)

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return shape[0], shape[1] // 2, shape[2] // 2, self.filters


def convolve(maps: Tensor, kernel: Tensor, bias: Tensor | None, padding: Padding, training: bool) -> Tensor:
    """A convolution with a stride of 1."""
    if is_tuned():
        return backend.kernels.convolve(maps, kernel, bias, padding, convolves_for_cpu(training))
    outputs = ops.conv(ops.pad(maps, [(0, 0), *padding, (0, 0)]), kernel)
    return outputs if bias is None else outputs + bias
