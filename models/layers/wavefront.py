"""Samples a frame of the Video Pixel Network a diagonal at a time.

Its decoder reads only left, up-left, up and up-right, so pixels with equal `2 * row + column` do not depend on each
other. They form a front that crosses a 64x64 frame in 190 steps, and each convolution needs only its inputs on the
last three fronts. Row r is kept in slot `r % slots`: the row above is one slot back, and no slot waits for rows that
the front has not reached or has left. A slot whose pixel is off the frame holds zeros, like a convolution's padding.
"""

from typing import Any

import numpy as np
import tensorflow as tf

Taps = tuple[tf.Tensor, ...]  # what lies up-left, up, up-right and left of each pixel of a front


def sample_frame(
    network: Any, conditioning: tf.Tensor, temperature: tf.Tensor | None, noise: tf.Tensor | None
) -> tf.Tensor:
    """Returns (batch, height, width) bytes. `conditioning` and `noise` are (batch, height, width, channels)."""
    _, height, width, _ = conditioning.shape
    pixel_at, place_of = fronts(height, width)

    def by_front(values: tf.Tensor) -> tf.Tensor:  # to (front, slot, batch, channels)
        pixels_first = tf.transpose(tf.reshape(values, [-1, height * width, values.shape[-1]]), [1, 0, 2])
        return tf.gather(pixels_first, np.maximum(pixel_at, 0))

    live = tf.constant(pixel_at >= 0, tf.float32)[..., None, None]
    sweep = tf.function(lambda *tensors: _sweep(network, *tensors), jit_compile=True, autograph=False)
    pixels = sweep(by_front(conditioning), live, temperature, None if noise is None else by_front(noise))
    pixels = tf.gather(tf.reshape(pixels, [pixel_at.size, -1]), place_of)
    return tf.cast(tf.reshape(tf.transpose(pixels), [-1, height, width]), tf.uint8)


def fronts(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixel in each (front, slot), or -1; and for each pixel, its place in that table."""
    slots = min(width // 2, height) + 1  # one more than a front can hold, so that its two ends never meet
    rows, columns = np.divmod(np.arange(height * width), width)
    place_of = (2 * rows + columns) * slots + rows % slots
    pixel_at = np.full((2 * height + width - 2, slots), -1)
    pixel_at.flat[place_of] = np.arange(height * width)
    return pixel_at, place_of


def _sweep(
    network: Any, conditioning: tf.Tensor, live: tf.Tensor, temperature: tf.Tensor | None, noise: tf.Tensor | None
) -> tf.Tensor:
    count, slots, batch = conditioning.shape[0], conditioning.shape[1], tf.shape(conditioning)[2]
    units = [unit for block in network.decoder for unit in block.units]

    def apply(layer: Any, x: tf.Tensor) -> tf.Tensor:
        """A convolution as a product, given each pixel's taps side by side."""
        kernel = tf.reshape(layer.kernel.value, [-1, layer.filters])
        return tf.reshape(_rows(x) @ kernel + layer.bias.value, [slots, batch, layer.filters])

    def step(front: tf.Tensor, pixel_taps: Taps, unit_taps: Taps, pixels: tf.TensorArray) -> Any:
        stem = network.decoder_stem
        inputs: list[tf.Tensor] = []  # each unit's, on this front
        x = sum(
            (tap * stem.kernel.value[place] for place, tap in enumerate(pixel_taps)),
            conditioning[front] + stem.bias.value,
        )
        for block in network.decoder:
            h = apply(block.narrow, x)
            for unit in block.units:
                taps = tf.concat([*(tap[len(inputs)] for tap in unit_taps), h], -1)
                inputs.append(h)
                h = block.multiply(h, apply(unit, taps))
            x += apply(block.widen, h)
        logits = _rows(apply(network.head, x))
        chosen = network.pixel_output.choose(logits, temperature, None if noise is None else _rows(noise[front]))
        chosen = tf.reshape(chosen, [slots, batch, 1])
        pixel_taps = _move_on(pixel_taps, network.pixel_output.as_input(chosen) * live[front])
        return front + 1, pixel_taps, _move_on(unit_taps, tf.stack(inputs) * live[front]), pixels.write(front, chosen)

    # All units' taps are stacked: a step's time goes with its number of operations more than with their size.
    shapes = [slots, batch, 1], [len(units), slots, batch, units[0].kernel.shape[1]]
    start = 0, *((tf.zeros(shape),) * 4 for shape in shapes), tf.TensorArray(tf.float32, count)
    return tf.while_loop(lambda front, *_: front < count, step, start)[-1].stack()


def _move_on(taps: Taps, values: tf.Tensor) -> Taps:
    """The next front's taps, given this one's (..., slot, batch, channels) values."""
    _, up, up_right, _ = taps
    return up, up_right, tf.concat([values[..., -1:, :, :], values[..., :-1, :, :]], axis=-3), values


def _rows(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])
