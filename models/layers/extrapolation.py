"""Guesses a video's next frame by block matching, as a codec would. It has no weights."""

import tensorflow as tf

BLOCK = 4  # pixels move in squares of this side, each matched together with the eight around it
SHARPNESS = 4.0  # of the softmax that weighs the shifts by their errors


@tf.function(jit_compile=True, autograph=False)
def extrapolate(frames: tf.Tensor, previous: tf.Tensor, max_shift: int) -> tf.Tensor:
    """Moves each pixel on by as much as its surroundings have just moved, up to `max_shift` pixels along each axis.

    The frames, the previous ones and the guesses are all (batch, height, width) levels from 0 to 255, or have an axis
    of colours last. Colours move together, as their mean does.
    """
    if frames.shape.rank == 3:
        return _move(frames, _shift_weights(frames, previous, max_shift), max_shift)
    now, before = (tf.reduce_mean(tf.cast(pixels, tf.float32), axis=-1) for pixels in (frames, previous))
    weights = _shift_weights(now, before, max_shift)
    return tf.stack([_move(colour, weights, max_shift) for colour in tf.unstack(frames, axis=-1)], axis=-1)


def _margins(max_shift: int) -> list[list[int]]:
    return [[0, 0], [max_shift, max_shift], [max_shift, max_shift], [0, 0]]


def _shift_weights(frames: tf.Tensor, previous: tf.Tensor, max_shift: int) -> tf.Tensor:
    """(batch, height, width, shifts): how much of each pixel moves by each shift."""
    _, height, width = frames.shape
    side = 2 * max_shift + 1
    frames = tf.cast(frames, tf.float32)[..., None]
    # The previous frame under every shift, with a channel for each.
    shifted = tf.pad(tf.cast(previous, tf.float32)[..., None], _margins(max_shift))
    shifted = tf.concat([shifted[:, :, column : column + width] for column in range(side)], axis=-1)
    shifted = tf.concat([shifted[:, row : row + height] for row in range(side)], axis=-1)
    errors = tf.nn.avg_pool2d(tf.nn.avg_pool2d(tf.square(shifted - frames), BLOCK, BLOCK, "SAME"), 3, 1, "SAME")
    # Shifts that match about as well as the best one share the pixel.
    weights = tf.nn.softmax(-SHARPNESS * errors / (tf.reduce_min(errors, axis=-1, keepdims=True) + 1))
    return tf.repeat(tf.repeat(weights, BLOCK, axis=1), BLOCK, axis=2)[:, :height, :width]


def _move(frames: tf.Tensor, weights: tf.Tensor, max_shift: int) -> tf.Tensor:
    """Applies each channel's shift once more, rows first, and adds them up."""
    _, height, width = frames.shape
    side = 2 * max_shift + 1
    moved = tf.pad(weights * tf.cast(frames, tf.float32)[..., None], _margins(max_shift))
    moved = tf.add_n([moved[:, row : row + height, :, row * side : (row + 1) * side] for row in range(side)])
    return tf.minimum(tf.add_n([moved[:, :, column : column + width, column] for column in range(side)]), 255)
