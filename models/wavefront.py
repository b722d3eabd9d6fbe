"""Samples a frame of the Video Pixel Network a diagonal at a time.

Its decoder reads only left, up-left, up and up-right, so pixels with equal `2 * row + column` do not depend on each
other. They form a front that crosses a 64x64 frame in 190 steps, and each convolution needs only its inputs on the
last three fronts. Row r is kept in slot `r % slots`: the row above is one slot back, and no slot waits for rows that
the front has not reached or has left. A slot whose pixel is off the frame holds zeros, like a convolution's padding.
"""

from typing import Any

import numpy as np
import tensorflow as tf

Recent = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # a convolution's inputs one, two and three fronts ago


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

    def step(front: tf.Tensor, past: list[Recent], pixels: tf.TensorArray) -> Any:
        recents = iter(past)
        present = []
        x = apply(network.decoder_stem, tf.concat(_neighbours(next(recents)), -1)) + conditioning[front]
        for block in network.decoder:
            h = apply(block.narrow, x)
            for unit in block.units:
                present.append(h * live[front])
                h = block.multiply(h, apply(unit, tf.concat([*_neighbours(next(recents)), h], -1)))
            x += apply(block.widen, h)
        logits = _rows(apply(network.head, x))
        chosen = network.pixel_output.choose(logits, temperature, None if noise is None else _rows(noise[front]))
        chosen = tf.reshape(chosen, [slots, batch, 1])
        present.insert(0, network.pixel_output.as_input(chosen) * live[front])
        past = [(new, _row_above(last), before) for new, (last, before, _) in zip(present, past, strict=True)]
        return front + 1, past, pixels.write(front, chosen)

    past = [(tf.zeros([slots, batch, layer.kernel.shape[1]]),) * 3 for layer in (network.decoder_stem, *units)]
    *_, pixels = tf.while_loop(lambda front, *_: front < count, step, (0, past, tf.TensorArray(tf.float32, count)))
    return pixels.stack()


def _neighbours(recent: Recent) -> list[tf.Tensor]:
    """Up-left, up, up-right and left. The two older fronts are stored already moved down a row."""
    left, up, up_left = recent
    return [up_left, up, _row_above(left), left]


def _row_above(front: tf.Tensor) -> tf.Tensor:
    return tf.concat([front[-1:], front[:-1]], axis=0)


def _rows(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])
