"""Brings images to a model's size.

Training, prediction and exports all go through `to_frame` and `to_line`, so they see the same pixels.
The `resize_` functions run those on NumPy arrays, in memory that stays near the size of the input.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

LINE_MARGIN = 4  # pixels added at both ends of a line, so that its first and last characters have frames to spare
STRIP_VALUES = 2**23  # an input larger than a grey 4K frame is turned into floats a strip at a time
LONG_SIDE = 2**14  # running sums in float32 lose their last digits along a longer side


def to_frame(images: tf.Tensor, height: float, width: float, crop: bool = False) -> tf.Tensor:
    """Stretches whole (..., height, width, channels) images to `height` by `width`.

    With `crop` they keep their proportions instead, and what overhangs is cut off evenly.
    """
    height, width = tf.cast(height, tf.float32), tf.cast(width, tf.float32)
    old_height = _length(images, -3)
    old_width = _length(images, -2)
    down, across = old_height / height, old_width / width
    if crop:
        down = across = tf.minimum(down, across)
    images = _resample_rows(images, -3, (old_height - down * height) / 2, down, height)
    return _to_bytes(_resample(images, -2, (old_width - across * width) / 2, across, width))


def to_line(images: tf.Tensor, height: int) -> tf.Tensor:
    """Scales grey (..., height, width) lines to `height`, keeping their proportions, and adds the margins."""
    old_height = _length(images, -2)
    old_width = _length(images, -1)
    width = tf.maximum(tf.round(old_width * height / old_height), 1.0)
    images = _resample_rows(images, -2, 0.0, old_height / height, height)
    images = _resample(images, -1, 0.0, old_width / width, width)
    border = tf.concat([images[..., :1, :], images[..., -1:, :]], axis=-2)
    margin = tf.reduce_mean(border, axis=[-2, -1], keepdims=True) + tf.zeros([height, LINE_MARGIN])
    return _to_bytes(tf.concat([margin, images, margin], axis=-1))


def resize_squares(images: np.ndarray, size: int, crop: bool = False) -> np.ndarray:
    return resize_frames(images, size, size, crop)


def resize_frames(images: np.ndarray, height: int, width: int, crop: bool = False) -> np.ndarray:
    """`to_frame` for a uint8 array of (count, height, width, channels)."""
    if max(images.shape[1:3]) > LONG_SIDE:
        images = _crop_long_side(images, height, width) if crop else _shrink_long_side(images)
    if images.size > STRIP_VALUES:  # a graph is the faster, but only eager execution can go strip by strip
        return to_frame(images, height, width, crop).numpy()
    return _traced_to_frame(crop)(images, height, width).numpy()


def resize_line(image: np.ndarray, height: int) -> np.ndarray:
    """`to_line` for a uint8 array of (height, width)."""
    return (to_line(image, height) if image.size > STRIP_VALUES else _traced_to_line(height)(image)).numpy()


@functools.cache
def _traced_to_frame(crop: bool) -> Callable[[np.ndarray, int, int], tf.Tensor]:
    signature = [tf.TensorSpec([None] * 4, tf.uint8), tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int32)]
    return tf.function(
        lambda images, height, width: to_frame(images, height, width, crop), input_signature=signature, autograph=False
    )


@functools.cache
def _traced_to_line(height: int) -> Callable[[np.ndarray], tf.Tensor]:
    signature = [tf.TensorSpec([None, None], tf.uint8)]
    return tf.function(lambda image: to_line(image, height), input_signature=signature, autograph=False)


def _shrink_long_side(images: np.ndarray) -> np.ndarray:
    """Averages whole blocks of pixels. What is left over at an edge is less than one of over 8,000 blocks."""
    count, height, width, channels = images.shape
    down, across = math.ceil(height / LONG_SIDE), math.ceil(width / LONG_SIDE)
    rows, columns = height // down, width // across
    blocks = images[:, : rows * down, : columns * across].reshape(count, rows, down, columns, across, channels)
    return np.rint(blocks.mean(axis=(2, 4), dtype=np.float32)).astype(np.uint8)


def _crop_long_side(images: np.ndarray, height: int, width: int) -> np.ndarray:
    _, old_height, old_width, _ = images.shape
    step = min(old_height / height, old_width / width)
    top = max(int((old_height - step * height) / 2) - 1, 0)  # one pixel is kept to interpolate with
    left = max(int((old_width - step * width) / 2) - 1, 0)
    return images[:, top : old_height - top, left : old_width - left]


def _length(images: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.cast(images.shape[axis] if isinstance(images, np.ndarray) else tf.shape(images)[axis], tf.float32)


def _resample_rows(images: tf.Tensor, axis: int, start: tf.Tensor, step: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`_resample` along the height. Columns do not affect each other, so strips of them give the same values."""
    strips = [images]
    if isinstance(images, np.ndarray):
        strips = np.array_split(images, min(images.size // STRIP_VALUES + 1, images.shape[axis + 1]), axis + 1)
    resampled = [_resample(tf.cast(strip, tf.float32), axis, start, step, count) for strip in strips]
    return tf.concat(resampled, axis + 1) if len(resampled) > 1 else resampled[0]


def _resample(values: tf.Tensor, axis: int, start: tf.Tensor, step: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Averages `count` windows along an axis: area averaging when shrinking, linear interpolation when enlarging.

    `tf.image.resize` with antialiasing does much the same, but ONNX has no such operator.
    """
    axis += values.shape.rank
    length = _length(values, axis)
    centres = start + (tf.cast(tf.range(tf.cast(count, tf.int32)), tf.float32) + 0.5) * step
    radius = tf.maximum(step, 1.0) / 2
    low = tf.maximum(centres - radius, 0.0)
    high = tf.minimum(centres + radius, length)
    along_axis = [-1] + [1] * (values.shape.rank - 1 - axis)
    running_sums = tf.cumsum(values, axis=axis)

    def sum_up_to(edges: tf.Tensor) -> tf.Tensor:
        cells = tf.minimum(tf.floor(edges), length - 1)
        indexes = tf.cast(cells, tf.int32)
        beyond_edge = tf.reshape(cells + 1 - edges, along_axis)  # the fraction of each cell that does not count
        return tf.gather(running_sums, indexes, axis=axis) - beyond_edge * tf.gather(values, indexes, axis=axis)

    return (sum_up_to(high) - sum_up_to(low)) / tf.reshape(high - low, along_axis)


def _to_bytes(images: tf.Tensor) -> tf.Tensor:
    # Averages of whole numbers often end in exactly one half. The offset keeps runtimes from rounding those apart.
    return tf.cast(tf.clip_by_value(images + 0.51, 0.0, 255.0), tf.uint8)
