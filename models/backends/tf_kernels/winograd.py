"""Convolution by Winograd's minimal filtering (Lavin and Gray, arXiv 1509.09308), in matrix products alone.

A tile of m by m outputs of a 3x3 kernel takes (m + 2)² products for each pair of channels, and not 9m². That is a fifth
for m = 6, and the same for both gradients. oneDNN has no such kernel for a CPU.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

# Where the polynomials are evaluated, besides infinity. Each further point allows a larger tile and costs accuracy:
# with all of these, float32 results are good to four digits.
POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, -4 / 3)
TILE_OF_UNKNOWN_SIDE = 4  # it divides the widths to which batches are padded

Padding = tuple[tuple[int, int], tuple[int, int]]  # zeros above and below, left and right


class Transforms(NamedTuple):
    """The paper's matrices Bᵀ, G and Aᵀ for one axis."""

    inputs: np.ndarray  # (points, points)
    kernel: np.ndarray  # (points, taps)
    outputs: np.ndarray  # (tile, points)


def winograd_conv2d(maps: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    """`tf.nn.conv2d` with a stride of 1, for (batch, height, width, channels) maps in float32."""
    batch, *size, channels = _shape(maps)
    *taps, _, filters = kernel.shape
    sides = [side + sum(zeros) - count + 1 for side, zeros, count in zip(size, padding, taps, strict=True)]
    tile = [_tile_size(side, count) for side, count in zip(sides, taps, strict=True)]
    tiles = [(side + step - 1) // step for side, step in zip(sides, tile, strict=True)]
    vertical, horizontal = map(_transforms, tile, taps)
    points = len(vertical.inputs) * len(horizontal.inputs)

    if maps.shape[1:3].is_fully_defined() and tiles == [1, 1]:  # the map is the patch, less the zeros around it
        (top, _), (left, _) = padding
        matrices = vertical.inputs[:, top : top + size[0]], horizontal.inputs[:, left : left + size[1]]
        inputs = _transform(*matrices, tf.transpose(maps, [1, 2, 0, 3]))
    else:
        # What NumPy works out need not be traced.
        arange, where = (np.arange, np.where) if maps.shape.is_fully_defined() else (tf.range, tf.where)
        rows, columns = (
            np.arange(step + count - 1, dtype=np.int32)[:, None] + arange(-before, step * number - before, step)
            for step, count, number, (before, _) in zip(tile, taps, tiles, padding, strict=True)
        )
        inputs = _transform(vertical.inputs, horizontal.inputs, _cut_patches(maps, rows, columns, where))
    inputs = tf.reshape(inputs, [points, -1, channels])
    kernels = tf.reshape(_transform(vertical.kernel, horizontal.kernel, kernel), [points, channels, filters])
    outputs = _transform(vertical.outputs, horizontal.outputs, inputs @ kernels)
    outputs = tf.transpose(tf.reshape(outputs, [*tile, batch, *tiles, filters]), [2, 3, 0, 4, 1, 5])
    outputs = tf.reshape(outputs, [batch, tiles[0] * tile[0], tiles[1] * tile[1], filters])
    return tf.slice(outputs, [0, 0, 0, 0], [batch, *sides, filters])


def _shape(maps: tf.Tensor) -> list[int | tf.Tensor]:
    return [tf.shape(maps)[axis] if size is None else size for axis, size in enumerate(maps.shape)]


def _tile_size(side: int | tf.Tensor, taps: int) -> int:
    """The size that covers the side with the fewest points, and of those with the least overhang."""
    if not isinstance(side, int):
        return TILE_OF_UNKNOWN_SIDE
    sizes = range(1, len(POINTS) + 3 - taps)
    return min(sizes, key=lambda size: (math.ceil(side / size) * (size + taps - 1), -side % size))


@functools.cache
def _transforms(tile: int, taps: int) -> Transforms:
    """Toom and Cook's product of two polynomials, transposed so that it correlates."""
    points = np.array(POINTS[: tile + taps - 2], float)

    def evaluation(coefficients: int) -> np.ndarray:
        at_infinity = np.eye(coefficients)[-1]
        return np.vstack([np.vander(points, coefficients, increasing=True), at_infinity])

    matrices = np.linalg.inv(evaluation(tile + taps - 1)).T, evaluation(taps), evaluation(tile).T
    return Transforms(*(matrix.astype(np.float32) for matrix in matrices))


def _transform(vertical: np.ndarray, horizontal: np.ndarray, tiles: tf.Tensor) -> tf.Tensor:
    """Multiplies along the first two axes of (tile's rows, tile's columns, ...)."""
    tiles = tf.matmul(vertical, tf.reshape(tiles, [vertical.shape[1], -1]))
    tiles = tf.reshape(tiles, [len(vertical), horizontal.shape[1], -1])
    return tf.matmul(np.tile(horizontal, (len(vertical), 1, 1)), tiles)


def _cut_patches(maps: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, where: Callable) -> tf.Tensor:
    """The overlapping patches under the tiles, as (patch's rows, patch's columns, batch, tiles, tiles, channels).

    `rows` and `columns` are (place in a patch, tile) coordinates. What lies outside the map is zero.
    """
    batch, height, width, channels = _shape(maps)
    count = batch * height * width
    # A coordinate outside the map pushes the index past the last pixel, to a pixel of zeros.
    rows = where((rows >= 0) & (rows < height), rows * width, count)
    columns = where((columns >= 0) & (columns < width), columns, count)
    in_map = rows[:, None, None, :, None] + columns[None, :, None, None, :]
    indexes = tf.minimum(in_map + height * width * tf.reshape(tf.range(batch), [-1, 1, 1]), count)

    @tf.custom_gradient
    def gather(pixels: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return tf.gather(pixels, indexes), lambda patches: tf.math.unsorted_segment_sum(patches, indexes, count + 1)

    return gather(tf.concat([tf.reshape(maps, [-1, channels]), tf.zeros([1, channels])], axis=0))
