"""The blocks of the Video Pixel Network's encoder and decoder."""

from typing import Any

import keras
from keras import ops

from ..backends import Tensor
from ..stored_model import Weights, numbered, weights_of
from .convolution import Conv2D, convolve
from .gates import multiplicative_unit


class CausalConv(keras.Layer):
    """A 3x3 convolution masked to read left, up-left, up and up-right, and with `include_centre` the pixel itself.

    That is PixelCNN's mask B, or else its mask A. Only the unmasked taps are weights: (taps, channels in,
    channels out), in reading order.
    """

    def __init__(self, filters: int, include_centre: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.taps = 5 if include_centre else 4

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.kernel = self.add_weight(shape=(self.taps, shape[-1], self.filters), name="kernel")
        self.bias = self.add_weight(shape=(self.filters,), initializer="zeros", name="bias")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernel = ops.pad(ops.cast(self.kernel, x.dtype), [[0, 6 - self.taps], [0, 0], [0, 0]])
        kernel = ops.reshape(kernel, [2, 3, -1, self.filters])  # the mask's last row is all zeros
        return convolve(x, kernel, ops.cast(self.bias, x.dtype), ((1, 0), (1, 1)), training)


class MultiplicativeBlock(keras.Layer):
    """The residual multiplicative block: halve the channels, two multiplicative units, double them, add."""

    def __init__(self, channels: int, dilation: int = 1, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduce = Conv2D(channels, 1)
        self.expand = Conv2D(2 * channels, 1)
        self.units = [
            CausalConv(4 * channels) if causal else Conv2D(4 * channels, 3, padding="same", dilation_rate=dilation)
            for _ in range(2)
        ]

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.reduce.build(shape)
        for layer in (*self.units, self.expand):
            layer.build((*shape[:-1], self.reduce.filters))

    def stored_weights(self) -> Weights:
        return weights_of({"reduce": self.reduce, "expand": self.expand} | numbered("unit", self.units))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        h = self.reduce(x)
        for unit in self.units:
            h = multiplicative_unit(h, unit(h, training=training))
        return x + self.expand(h)
