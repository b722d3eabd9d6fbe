"""Guesses a video's next frame by block matching, as a codec would. It has no weights."""

from keras import ops

from ..backends import Tensor
from .tensors import sum_of
from .tuning import fused

BLOCK = 4  # pixels move in squares of this side, each matched together with the eight around it
SHARPNESS = 4.0  # of the softmax that weighs the shifts by their errors


@fused
def extrapolate(frames: Tensor, previous: Tensor, max_shift: int) -> Tensor:
    """Moves each pixel on by as much as its surroundings have just moved, up to `max_shift` pixels along each axis.

    The frames, the previous ones and the guesses are all (batch, height, width, colours) levels from 0 to 255. Colours
    move together, as their mean does.
    """
    now, before = (ops.mean(ops.cast(pixels, "float32"), axis=-1) for pixels in (frames, previous))
    weights = _shift_weights(now, before, max_shift)
    return ops.stack([_move(colour, weights, max_shift) for colour in ops.unstack(frames, axis=-1)], axis=-1)


def _margins(max_shift: int) -> list[list[int]]:
    return [[0, 0], [max_shift, max_shift], [max_shift, max_shift], [0, 0]]


def _shift_weights(frames: Tensor, previous: Tensor, max_shift: int) -> Tensor:
    """(batch, height, width, shifts): how much of each pixel moves by each shift."""
    _, height, width = frames.shape
    side = 2 * max_shift + 1
    frames = ops.cast(frames, "float32")[..., None]
    # The previous frame under every shift, with a channel for each.
    shifted = ops.pad(ops.cast(previous, "float32")[..., None], _margins(max_shift))
    shifted = ops.concatenate([shifted[:, :, column : column + width] for column in range(side)], axis=-1)
    shifted = ops.concatenate([shifted[:, row : row + height] for row in range(side)], axis=-1)
    errors = ops.average_pool(ops.average_pool(ops.square(shifted - frames), BLOCK, BLOCK, "same"), 3, 1, "same")
    # Shifts that match about as well as the best one share the pixel.
    weights = ops.softmax(-SHARPNESS * errors / (ops.min(errors, axis=-1, keepdims=True) + 1))
    return ops.repeat(ops.repeat(weights, BLOCK, axis=1), BLOCK, axis=2)[:, :height, :width]


def _move(frames: Tensor, weights: Tensor, max_shift: int) -> Tensor:
    """Applies each channel's shift once more, rows first, and adds them up."""
    _, height, width = frames.shape
    side = 2 * max_shift + 1
    moved = ops.pad(weights * ops.cast(frames, "float32")[..., None], _margins(max_shift))
    moved = sum_of([moved[:, row : row + height, :, row * side : (row + 1) * side] for row in range(side)])
    return ops.minimum(sum_of([moved[:, :, column : column + width, column] for column in range(side)]), 255)
