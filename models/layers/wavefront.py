"""Samples a frame of the Video Pixel Network a diagonal at a time.

Its decoder reads only left, up-left, up and up-right, so pixels with equal `2 * row + column` do not depend on each
other. They form a front that crosses a 64x64 frame in 190 steps, and each convolution needs only its inputs on the
last three fronts. Row r is kept in slot `r % slots`: the row above is one slot back, and no slot waits for rows that
the front has not reached or has left. A slot whose pixel is off the frame holds zeros, like a convolution's padding.
A pixel's colours are chosen one after another within its front's step.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from .gates import multiplicative_unit

Taps = tuple[tf.Tensor, ...]  # what lies up-left, up, up-right and left of each pixel of a front


def sample_frame(
    network: Any,
    conditioning: tf.Tensor,
    forecast: tf.Tensor | None,
    temperature: tf.Tensor | None,
    noise: tf.Tensor | None,
    known: tf.Tensor | None = None,
) -> tf.Tensor:
    """Returns (batch, height, width, colours) bytes. The tensors are (batch, height, width, channels).

    `noise` has each colour's side by side. Where `known` is 0 a pixel is held at level 0, as training shows no data.
    """
    _, height, width, _ = conditioning.shape
    pixel_at, place_of = front_table(height, width)

    def by_front(values: tf.Tensor) -> tf.Tensor:  # to (front, slot, batch, channels)
        pixels_first = tf.transpose(tf.reshape(values, [-1, height * width, values.shape[-1]]), [1, 0, 2])
        return tf.gather(pixels_first, np.maximum(pixel_at, 0))

    in_frame = tf.constant(pixel_at >= 0, tf.float32)[..., None, None]
    compiled = tf.function(lambda *tensors: _sample_fronts(network, *tensors), jit_compile=True, autograph=False)
    forecast, noise, known = (None if values is None else by_front(values) for values in (forecast, noise, known))
    pixels = compiled(by_front(conditioning), forecast, in_frame, temperature, noise, known)
    pixels = tf.gather(tf.reshape(pixels, [pixel_at.size, -1, network.colours]), place_of)
    return tf.cast(tf.reshape(tf.transpose(pixels, [1, 0, 2]), [-1, height, width, network.colours]), tf.uint8)


def front_table(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixel in each (front, slot), or -1; and for each pixel, its place in that table."""
    slots = min(width // 2, height) + 1  # one more than a front can hold, so that its two ends never meet
    rows, columns = np.divmod(np.arange(height * width), width)
    place_of = (2 * rows + columns) * slots + rows % slots
    pixel_at = np.full((2 * height + width - 2, slots), -1)
    pixel_at.flat[place_of] = np.arange(height * width)
    return pixel_at, place_of


def _sample_fronts(
    network: Any,
    conditioning: tf.Tensor,
    forecast: tf.Tensor | None,
    in_frame: tf.Tensor,
    temperature: tf.Tensor | None,
    noise: tf.Tensor | None,
    known: tf.Tensor | None,
) -> tf.Tensor:
    """Runs the decoder on one front after another. Takes and returns (front, slot, batch, channels) tensors."""
    num_fronts, slots = conditioning.shape[:2]
    batch = tf.shape(conditioning)[2]
    units = [unit for block in network.decoder for unit in block.units]

    def convolve(layer: Any, x: tf.Tensor) -> tf.Tensor:
        """A convolution as a matrix product, given each pixel's taps side by side."""
        kernel = tf.reshape(layer.kernel.value, [-1, layer.filters])
        return tf.reshape(_as_matrix(x) @ kernel + layer.bias.value, [slots, batch, layer.filters])

    def choose_colours(x: tf.Tensor, front: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The levels, and the same as the decoder takes them in."""
        expected = None if forecast is None else forecast[front]
        noises = [None] * network.colours if noise is None else tf.split(_as_matrix(noise[front]), network.colours, -1)
        chosen: list[tf.Tensor] = []
        inputs: list[tf.Tensor] = []
        for colour in range(network.colours):
            logits = _as_matrix(network.colour_logits(x, inputs, expected, convolve))
            level = None if expected is None else expected[..., colour, None]
            value = network.choose(
                logits, None if level is None else tf.reshape(level, [-1]), temperature, noises[colour]
            )
            value = tf.reshape(value, [slots, batch, 1])
            chosen.append(value if known is None else value * known[front])
            inputs.append(network.decoder_inputs(chosen[-1], level))
        return tf.concat(chosen, axis=-1), tf.concat(inputs, axis=-1)

    def step(front: tf.Tensor, pixel_taps: Taps, unit_taps: Taps, pixels: tf.TensorArray) -> Any:
        stem = network.decoder_stem
        x = conditioning[front] + stem.bias.value
        for place, tap in enumerate(pixel_taps):
            for colour in range(network.colours):
                x += tap[..., colour, None] * stem.kernel.value[place, colour]
        unit_inputs: list[tf.Tensor] = []
        for block in network.decoder:
            h = convolve(block.reduce, x)
            for unit in block.units:
                taps = tf.concat([*(tap[len(unit_inputs)] for tap in unit_taps), h], -1)
                unit_inputs.append(h)
                h = multiplicative_unit(h, convolve(unit, taps))
            x += convolve(block.expand, h)
        chosen, inputs = choose_colours(x, front)
        pixel_taps = _next_taps(pixel_taps, inputs * in_frame[front])
        unit_taps = _next_taps(unit_taps, tf.stack(unit_inputs) * in_frame[front])
        return front + 1, pixel_taps, unit_taps, pixels.write(front, chosen)

    pixel_taps = (tf.zeros([slots, batch, network.colours]),) * 4
    # All units' taps are stacked: a step's time depends more on its number of operations than on their size.
    unit_taps = (tf.zeros([len(units), slots, batch, units[0].kernel.shape[1]]),) * 4
    start = 0, pixel_taps, unit_taps, tf.TensorArray(tf.float32, num_fronts)
    *_, pixels = tf.while_loop(lambda front, *_: front < num_fronts, step, start)
    return pixels.stack()


def _next_taps(taps: Taps, values: tf.Tensor) -> Taps:
    """The next front's taps, given this one's (..., slot, batch, channels) values."""
    _, up, up_right, _ = taps
    row_above = tf.concat([values[..., -1:, :, :], values[..., :-1, :, :]], axis=-3)
    return up, up_right, row_above, values


def _as_matrix(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])
