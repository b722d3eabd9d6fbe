"""The decoder of the Video Pixel Network: a PixelCNN that predicts each value from a context and the values before."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from ..backends import Tensor
from ..stored_model import numbered
from .convolution import Conv2D
from .multiplicative import CausalConv, MultiplicativeBlock
from .pixel_outputs import PixelOutput, scale_pixels

FORECAST_SHARE = 0.5  # of a pixel at temperature 0


class Context(NamedTuple):
    """What an encoder knows of a frame that is to come. Both are (frames, height, width, channels)."""

    features: Tensor
    forecast: Tensor | None  # in levels. With one, the decoder predicts how far each pixel lies from it.


class PixelDecoder(keras.Layer):
    def __init__(
        self, channels: int, blocks: int, colours: int, features: int, pixel_output: PixelOutput, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.colours = colours
        self.pixel_output = pixel_output
        self.conditioning = Conv2D(2 * channels, 1)
        self.stem = CausalConv(2 * channels, include_centre=False)
        self.blocks = [MultiplicativeBlock(channels, causal=True) for _ in range(blocks)]
        self.head = Conv2D(pixel_output.units, 1, dtype="float32")
        # For green and for blue.
        self.colour_mixers = [Conv2D(2 * channels, 1, dtype="float32") for _ in range(colours - 1)]
        self.colour_heads = [Conv2D(pixel_output.units, 1, dtype="float32") for _ in range(colours - 1)]
        channels_into: dict[keras.Layer, int] = {
            self.stem: colours,
            self.conditioning: features,
            **dict.fromkeys([*self.blocks, self.head, *self.colour_heads], 2 * channels),
            **{mixer: 2 * channels + earlier for earlier, mixer in enumerate(self.colour_mixers, 1)},
        }
        for layer, count in channels_into.items():
            layer.build((None, None, None, count))
        self.built = True

    def named_layers(self) -> dict[str, keras.Layer]:
        named = {"conditioning": self.conditioning, "decoder_stem": self.stem, "head": self.head}
        named |= numbered("colour_mixer", self.colour_mixers) | numbered("colour_head", self.colour_heads)
        return named | numbered("decoder", self.blocks)

    def logits(self, context: Context, frames: Tensor, training: bool = False) -> Tensor:
        """(frames, height, width, colours) levels to the logits of each, along a new last axis."""
        inputs = self.inputs_for(frames, context.forecast)
        x = self.stem(inputs) + self.conditioning(context.features, training=training)
        for block in self.blocks:
            x = block(x, training=training)
        colours = ops.split(inputs, self.colours, axis=-1)
        logits = [self.colour_logits(x, colours[:count], context.forecast, _call) for count in range(self.colours)]
        return ops.stack(logits, axis=-2)

    def inputs_for(self, levels: Tensor, forecast: Tensor | None) -> Tensor:
        if forecast is None:
            return self.pixel_output.as_input(levels)
        return 2 * scale_pixels(ops.cast(levels, "float32") - forecast)

    def colour_logits(
        self, x: Tensor, earlier: Sequence[Tensor], forecast: Tensor | None, convolve: Callable
    ) -> Tensor:
        """The logits of a pixel's next colour, from the last block's output and the inputs for the colours so far.

        The paper masks channels throughout the decoder, which then runs three times a pixel. Here only this does.
        """
        colour = len(earlier)
        if earlier:
            x = ops.cast(x, "float32")
            x = x + ops.tanh(convolve(self.colour_mixers[colour - 1], ops.concatenate([x, *earlier], axis=-1)))
        logits = convolve(self.colour_heads[colour - 1] if earlier else self.head, x)
        return logits if forecast is None else self.pixel_output.around(logits, forecast[..., colour, None])

    def choose(
        self, logits: Tensor, forecast: Tensor | None, temperature: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        """Levels from (pixels, units) logits. Below a temperature of 1 they are drawn towards the (pixels,) forecast.

        The decoder commits to one sharp future, and over ten frames its small errors grow into other shapes. The
        forecast is nearer to the truth, but blurs.
        """
        levels = self.pixel_output.choose(logits, temperature, noise)
        if forecast is None:
            return levels
        share = FORECAST_SHARE * (1 if temperature is None else ops.maximum(1 - temperature, 0))
        return ops.round(levels + share * (forecast - levels))


def _call(layer: keras.Layer, x: Tensor) -> Tensor:
    return layer(x)
