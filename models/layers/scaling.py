"""Brings images to a model's size.

Training, prediction and exports all go through `to_frame` and `to_line`, so they see the same pixels.
Arrays are scaled in NumPy, in memory that stays near their size, and an export's tensors in `keras.ops`.
"""

import math
from typing import Any

import numpy as np
from keras import ops

from ..backends import Tensor

LINE_MARGIN = 4  # pixels added at both ends of a line, so that its first and last characters have frames to spare
STRIP_VALUES = 2**23  # an input larger than a grey 4K frame is turned into floats a strip at a time
LONG_SIDE = 2**14  # running sums in float32 lose their last digits along a longer side


def array_module(values: Tensor) -> Any:
    """NumPy or `keras.ops`, which have the same functions. JAX would compile anew for each size of image."""
    return np if isinstance(values, np.ndarray) else ops


def to_frame(images: Tensor, height: float, width: float, crop: bool = False) -> Tensor:
    """Stretches whole (..., height, width, channels) images to `height` by `width`.

    With `crop` they keep their proportions instead, and what overhangs is cut off evenly.
    """
    xp = array_module(images)
    height, width = xp.array(height, "float32"), xp.array(width, "float32")
    old_height = _length(images, -3)
    old_width = _length(images, -2)
    down, across = old_height / height, old_width / width
    if crop:
        down = across = xp.minimum(down, across)
    images = _resample_rows(images, -3, (old_height - down * height) / 2, down, height)
    return _to_bytes(_resample(images, -2, (old_width - across * width) / 2, across, width))


def to_line(images: Tensor, height: int) -> Tensor:
    """Scales grey (..., height, width) lines to `height`, keeping their proportions, and adds the margins."""
    xp = array_module(images)
    old_height = _length(images, -2)
    old_width = _length(images, -1)
    width = xp.maximum(xp.round(old_width * height / old_height), 1.0)
    images = _resample_rows(images, -2, 0.0, old_height / height, height)
    images = _resample(images, -1, 0.0, old_width / width, width)
    border = xp.concatenate([images[..., :1, :], images[..., -1:, :]], axis=-2)
    margin = xp.mean(border, axis=(-2, -1), keepdims=True) + xp.zeros([height, LINE_MARGIN], "float32")
    return _to_bytes(xp.concatenate([margin, images, margin], axis=-1))


def resize_squares(images: np.ndarray, size: int, crop: bool = False) -> np.ndarray:
    return resize_frames(images, size, size, crop)


def resize_frames(images: np.ndarray, height: int, width: int, crop: bool = False) -> np.ndarray:
    """`to_frame` for a uint8 array of (count, height, width, channels)."""
    if max(images.shape[1:3]) > LONG_SIDE:
        images = _crop_long_side(images, height, width) if crop else _shrink_long_side(images)
    return to_frame(images, height, width, crop)


def resize_line(image: np.ndarray, height: int) -> np.ndarray:
    """`to_line` for a uint8 array of (height, width)."""
    return to_line(image, height)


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


def _length(images: Tensor, axis: int) -> Tensor:
    xp = array_module(images)
    return xp.array(xp.shape(images)[axis], "float32")


def _resample_rows(images: Tensor, axis: int, start: Tensor, step: Tensor, count: Tensor) -> Tensor:
    """`_resample` along the height. Columns do not affect each other, so strips of them give the same values."""
    if not isinstance(images, np.ndarray):
        return _resample(ops.cast(images, "float32"), axis, start, step, count)
    strips = np.array_split(images, min(images.size // STRIP_VALUES + 1, images.shape[axis + 1]), axis + 1)
    return np.concatenate([_resample(strip.astype(np.float32), axis, start, step, count) for strip in strips], axis + 1)


def _resample(values: Tensor, axis: int, start: Tensor, step: Tensor, count: Tensor) -> Tensor:
    """Averages `count` windows along an axis: area averaging when shrinking, linear interpolation when enlarging.

    Resizing with antialiasing does much the same, but ONNX has no such operator.
    """
    xp = array_module(values)
    axis += values.ndim
    length = _length(values, axis)
    centres = start + (xp.array(xp.arange(xp.array(count, "int32")), "float32") + 0.5) * step
    radius = xp.maximum(step, 1.0) / 2
    low = xp.maximum(centres - radius, 0.0)
    high = xp.minimum(centres + radius, length)
    along_axis = [-1] + [1] * (values.ndim - 1 - axis)
    running_sums = xp.cumsum(values, axis=axis)

    def sum_up_to(edges: Tensor) -> Tensor:
        cells = xp.minimum(xp.floor(edges), length - 1)
        indexes = xp.array(cells, "int32")
        beyond_edge = xp.reshape(cells + 1 - edges, along_axis)  # the fraction of each cell that does not count
        return xp.take(running_sums, indexes, axis=axis) - beyond_edge * xp.take(values, indexes, axis=axis)

    return (sum_up_to(high) - sum_up_to(low)) / xp.reshape(high - low, along_axis)


def _to_bytes(images: Tensor) -> Tensor:
    # Averages of whole numbers often end in exactly one half. The offset keeps runtimes from rounding those apart.
    xp = array_module(images)
    return xp.array(xp.clip(images + 0.51, 0.0, 255.0), "uint8")
