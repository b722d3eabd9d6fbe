"""Small operations that `keras.ops` lacks."""

import functools
import operator
from collections.abc import Iterable

from keras import ops

from ..backends import Tensor


def sum_of(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def sequence_mask(lengths: Tensor, size: int | Tensor, dtype: str = "float32") -> Tensor:
    """(batch, size): 1 within each sequence's length, and 0 after it."""
    return ops.cast(ops.arange(size, dtype="int32") < lengths[:, None], dtype)


def fold_time(x: Tensor) -> Tensor:
    """(batch, time, ...) to (batch * time, ...)."""
    return ops.reshape(x, [-1, *x.shape[2:]])


def unfold_time(x: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(x, [-1, like.shape[1], *x.shape[1:]])


def space_to_depth(maps: Tensor, side: int) -> Tensor:
    """Each square of (batch, height, width, channels) maps becomes one position, with its pixels in reading order."""
    _, height, width, channels = maps.shape
    squares = ops.transpose(ops.reshape(maps, [-1, side, width // side, side * channels]), [0, 2, 1, 3])
    return ops.reshape(squares, [-1, height // side, width // side, side * side * channels])


def depth_to_space(maps: Tensor, side: int) -> Tensor:
    _, rows, columns, channels = maps.shape
    squares = ops.transpose(ops.reshape(maps, [-1, columns, side, channels // side]), [0, 2, 1, 3])
    return ops.reshape(squares, [-1, rows * side, columns * side, channels // side**2])
