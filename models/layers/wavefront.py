"""Samples a frame of the Video Pixel Network a diagonal at a time.

Its decoder reads only left, up-left, up and up-right, so pixels with equal `2 * row + column` do not depend on each
other. They form a front that crosses a 64x64 frame in 190 steps, and each convolution needs only its inputs on the
last three fronts. Row r is kept in slot `r % slots`: the row above is one slot back, and no slot waits for rows that
the front has not reached or has left. A slot whose pixel is off the frame holds zeros, like a convolution's padding.
A pixel's colours are chosen one after another within its front's step.
"""

from typing import Any

import numpy as np
from keras import ops

from ..backends import Tensor, backend
from .gates import multiplicative_unit
from .pixel_decoder import Context, PixelDecoder

Taps = tuple[Tensor, ...]  # what lies up-left, up, up-right and left of each pixel of a front


def sample_frame(
    decoder: PixelDecoder,
    context: Context,
    temperature: Tensor | None,
    noise: Tensor | None,
    known: Tensor | None = None,
) -> Tensor:
    """Returns (batch, height, width, colours) bytes. The tensors are (batch, height, width, channels).

    `noise` has each colour's side by side. Where `known` is 0 a pixel is held at level 0, as training shows no data.
    """
    conditioning = ops.cast(decoder.conditioning(context.features), "float32")
    _, height, width, _ = conditioning.shape
    pixel_at, place_of = front_table(height, width)

    def by_front(values: Tensor) -> Tensor:  # to (front, slot, batch, channels)
        pixels_first = ops.transpose(ops.reshape(values, [-1, height * width, values.shape[-1]]), [1, 0, 2])
        return ops.take(pixels_first, np.maximum(pixel_at, 0), axis=0)

    in_frame = backend.constant((pixel_at >= 0).astype(np.float32))[..., None, None]
    compiled = backend.fuse(lambda *tensors: _sample_fronts(decoder, *tensors))
    forecast, noise, known = (
        None if values is None else by_front(values) for values in (context.forecast, noise, known)
    )
    pixels = compiled(by_front(conditioning), forecast, in_frame, temperature, noise, known)
    pixels = ops.take(ops.reshape(pixels, [pixel_at.size, -1, decoder.colours]), place_of, axis=0)
    return ops.cast(ops.reshape(ops.transpose(pixels, [1, 0, 2]), [-1, height, width, decoder.colours]), "uint8")


def front_table(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixel in each (front, slot), or -1; and for each pixel, its place in that table."""
    slots = min(width // 2, height) + 1  # one more than a front can hold, so that its two ends never meet
    rows, columns = np.divmod(np.arange(height * width, dtype=np.int32), width)
    place_of = (2 * rows + columns) * slots + rows % slots
    pixel_at = np.full((2 * height + width - 2, slots), -1, np.int32)
    pixel_at.flat[place_of] = np.arange(height * width)
    return pixel_at, place_of


def _sample_fronts(
    decoder: PixelDecoder,
    conditioning: Tensor,
    forecast: Tensor | None,
    in_frame: Tensor,
    temperature: Tensor | None,
    noise: Tensor | None,
    known: Tensor | None,
) -> Tensor:
    """Runs the decoder on one front after another. Takes and returns (front, slot, batch, channels) tensors."""
    num_fronts, slots = conditioning.shape[:2]
    batch = ops.shape(conditioning)[2]
    units = [unit for block in decoder.blocks for unit in block.units]

    def convolve(layer: Any, x: Tensor) -> Tensor:
        """A convolution as a matrix product, given each pixel's taps side by side."""
        kernel = ops.reshape(layer.kernel.value, [-1, layer.filters])
        return ops.reshape(_as_matrix(x) @ kernel + layer.bias.value, [slots, batch, layer.filters])

    def choose_colours(x: Tensor, front: Tensor) -> tuple[Tensor, Tensor]:
        """The levels, and the same as the decoder takes them in."""
        expected = None if forecast is None else forecast[front]
        noises = [None] * decoder.colours if noise is None else ops.split(_as_matrix(noise[front]), decoder.colours, -1)
        chosen: list[Tensor] = []
        inputs: list[Tensor] = []
        for colour in range(decoder.colours):
            logits = _as_matrix(decoder.colour_logits(x, inputs, expected, convolve))
            level = None if expected is None else expected[..., colour, None]
            value = decoder.choose(
                logits, None if level is None else ops.reshape(level, [-1]), temperature, noises[colour]
            )
            value = ops.reshape(value, [slots, batch, 1])
            chosen.append(value if known is None else value * known[front][..., :1])
            inputs.append(decoder.inputs_for(chosen[-1], level))
        return ops.concatenate(chosen, axis=-1), ops.concatenate(inputs, axis=-1)

    def step(all_taps: tuple[Taps, Taps], front: Tensor) -> tuple[tuple[Taps, Taps], Tensor]:
        pixel_taps, unit_taps = all_taps
        stem = decoder.stem
        x = conditioning[front] + stem.bias.value
        for place, tap in enumerate(pixel_taps):
            for colour in range(decoder.colours):
                x = x + tap[..., colour, None] * stem.kernel.value[place, colour]
        unit_inputs: list[Tensor] = []
        for block in decoder.blocks:
            h = convolve(block.reduce, x)
            for unit in block.units:
                taps = ops.concatenate([*(tap[len(unit_inputs)] for tap in unit_taps), h], -1)
                unit_inputs.append(h)
                h = multiplicative_unit(h, convolve(unit, taps))
            x = x + convolve(block.expand, h)
        chosen, inputs = choose_colours(x, front)
        pixel_taps = _next_taps(pixel_taps, inputs * in_frame[front])
        unit_taps = _next_taps(unit_taps, ops.stack(unit_inputs) * in_frame[front])
        return (pixel_taps, unit_taps), chosen

    pixel_taps = (ops.zeros([slots, batch, decoder.colours]),) * 4
    # All units' taps are stacked: a step's time depends more on its number of operations than on their size.
    unit_taps = (ops.zeros([len(units), slots, batch, units[0].kernel.shape[1]]),) * 4
    return backend.scan(step, (pixel_taps, unit_taps), num_fronts)[1]


def _next_taps(taps: Taps, values: Tensor) -> Taps:
    """The next front's taps, given this one's (..., slot, batch, channels) values."""
    _, up, up_right, _ = taps
    row_above = ops.concatenate([values[..., -1:, :, :], values[..., :-1, :, :]], axis=-3)
    return up, up_right, row_above, values


def _as_matrix(x: Tensor) -> Tensor:
    return ops.reshape(x, [-1, x.shape[-1]])
