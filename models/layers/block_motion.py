"""Moves the blocks of a frame, and measures how they have moved.

Blocks lie along the last axis, in the order of rows, columns and clips, so that each operation runs over long rows.
Sums are written out term by term, since XLA's reductions over leading axes take ten times as long on a CPU.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from keras import ops

from ..backends import Tensor, backend
from .extrapolation import BLOCK, SHARPNESS
from .tensors import sum_of
from .tuning import fused, is_tuned

PLACES = list(itertools.product(range(BLOCK), repeat=2))


def cut_patches(frames: Tensor, max_shift: int) -> Tensor:
    """(side, side, colours, blocks): each block with the pixels that can move into it. Edges repeat outwards."""
    _, height, width, colours = frames.shape
    reach = np.arange(-max_shift, BLOCK + max_shift)[:, None]
    rows, columns = ((reach + np.arange(0, size, BLOCK)).clip(0, size - 1) for size in (height, width))
    pixels = rows[:, None, None, :, None] * width + columns[None, :, None, None, :]
    indexes = (colours * pixels + np.arange(colours)[:, None, None]).astype(np.int32)
    values = ops.transpose(ops.reshape(frames, [-1, height * width * colours]))
    return ops.reshape(ops.take(values, backend.constant(indexes), axis=0), [len(reach), len(reach), colours, -1])


def match_blocks(frames: Tensor, previous: Tensor, max_shift: int) -> Tensor:
    """(batch, rows, columns, 2 * shifts): how likely each block came from each vertical and each horizontal offset.

    The frames are of values from 0 to 1.
    """
    _, height, width, _ = frames.shape
    side = 2 * max_shift + 1
    now, before = (255 * ops.mean(pixels, -1, keepdims=True) for pixels in (frames, previous))
    errors = _match_errors(cut_patches(now, 0), cut_patches(before, max_shift))
    errors = ops.average_pool(to_grid(errors, height, width), 3, 1, "same")
    # Shifts that match about as well as the best one share the block.
    matches = ops.softmax(-SHARPNESS * errors / (ops.min(errors, axis=-1, keepdims=True) + 1))
    by_axis = np.hstack([np.repeat(np.eye(side), side, axis=0), np.tile(np.eye(side), (side, 1))])
    return ops.tensordot(matches, backend.constant(by_axis.astype(np.float32)), 1)


def warp(patches: Tensor, shifts: Tensor) -> Tensor:
    """(warps, BLOCK, BLOCK, colours, blocks), from the (2, warps, shifts, blocks) weights of each axis's shifts."""
    if not is_tuned():
        return _warp(patches, shifts)

    @ops.custom_gradient
    def warp_by(shifts: Tensor) -> tuple[Tensor, Callable]:
        return _fused_warp(patches, ops.stop_gradient(shifts)), lambda upstream: _warp_gradient(
            patches, shifts, upstream
        )

    return warp_by(shifts)


def to_grid(blocks: Tensor, height: int, width: int) -> Tensor:
    """(..., blocks) to (batch, rows, columns, channels), for frames of this size."""
    channels = int(np.prod(blocks.shape[:-1]))
    grid = ops.transpose(ops.reshape(blocks, [channels, height * width // BLOCK**2, -1]))
    return ops.reshape(grid, [-1, height // BLOCK, width // BLOCK, channels])


def from_grid(grid: Tensor) -> Tensor:
    """(batch, rows, columns, channels) to (channels, blocks)."""
    _, rows, columns, channels = grid.shape
    return ops.reshape(ops.transpose(ops.reshape(grid, [-1, rows * columns, channels])), [channels, -1])


@fused
def _match_errors(blocks: Tensor, patches: Tensor) -> Tensor:
    side = patches.shape[0] - BLOCK + 1
    pixels = zip(PLACES, ops.unstack(ops.reshape(blocks, [BLOCK**2, 1, -1])), strict=True)
    return sum_of(ops.square(patches[y : y + side, x : x + side] - pixel) for (y, x), pixel in pixels) / BLOCK**2


def _warp(patches: Tensor, shifts: Tensor) -> Tensor:
    return _shift_columns(_shift_rows(patches[None], shifts[0]), shifts[1])


_fused_warp = fused(_warp)


@fused
def _warp_gradient(patches: Tensor, shifts: Tensor, upstream: Tensor) -> Tensor:
    side = shifts.shape[2]
    moved_sideways = _shift_columns(patches[None], shifts[1])
    moved_down = _shift_rows(patches[None], shifts[0])
    by_place = ops.unstack(ops.reshape(upstream, [upstream.shape[0], BLOCK**2, 1, upstream.shape[3], -1]), axis=1)
    pixels = list(zip(PLACES, by_place, strict=True))
    vertical = sum_of(pixel * moved_sideways[:, y : y + side, x] for (y, x), pixel in pixels)
    horizontal = sum_of(pixel * moved_down[:, y, x : x + side] for (y, x), pixel in pixels)
    return sum_of(ops.unstack(ops.stack([vertical, horizontal]), axis=3))  # over the colours


def _shift_rows(patches: Tensor, weights: Tensor) -> Tensor:
    return sum_of(weight * patches[:, y : y + BLOCK] for y, weight in _by_shift(weights))


def _shift_columns(patches: Tensor, weights: Tensor) -> Tensor:
    return sum_of(weight * patches[:, :, x : x + BLOCK] for x, weight in _by_shift(weights))


def _by_shift(weights: Tensor) -> Iterator[tuple[int, Tensor]]:
    """One `unstack` is traced much sooner than a slice for each shift."""
    return enumerate(ops.unstack(weights[:, :, None, None, None], axis=1))
