"""A smooth ReLU, with which a short run learns more (Hendrycks and Gimpel, arXiv 1606.08415)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from ..backends import Tensor
from .tuning import fused, is_tuned_for_cpu

LINEAR = math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


class GELU(keras.Layer):
    """In the paper's form with a tanh. For training on a CPU, it and its gradient are one pass over the map each."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.custom_gradient(_with_gradient)(inputs) if is_tuned_for_cpu(training) else _gelu(inputs)

    def compute_output_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        return shape


def _gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ops.tanh(x * (LINEAR + CUBIC * x * x)))


def _with_gradient(x: Tensor) -> tuple[Tensor, Callable]:
    return _forward(ops.stop_gradient(x)), lambda upstream: _backward(upstream, x)


_forward = fused(_gelu)


@fused
def _backward(upstream: Tensor, x: Tensor) -> Tensor:
    tanh = ops.tanh(x * (LINEAR + CUBIC * x * x))
    return upstream * 0.5 * (1 + tanh) * (1 + x * (1 - tanh) * (LINEAR + 3 * CUBIC * x * x))
