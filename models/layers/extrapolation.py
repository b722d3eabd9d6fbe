"""Guesses a video's next frame by block matching, as a codec would. It has no weights."""

import tensorflow as tf

BLOCK = 4  # pixels move in squares of this side, each judged together with the eight around it
SHARPNESS = 4.0


@tf.function(jit_compile=True)
def extrapolate(frames: tf.Tensor, before: tf.Tensor, reach: int) -> tf.Tensor:
    """Moves each pixel on by as much as its surroundings have just moved, up to `reach` pixels along each axis.

    The frames, those before them and the guesses are all (batch, height, width) grey levels, from 0 to 255.
    """
    side, (_, height, width) = 2 * reach + 1, frames.shape
    margins = [[0, 0], [reach, reach], [reach, reach], [0, 0]]
    frames, before = (tf.cast(pixels, tf.float32)[..., None] for pixels in (frames, before))
    sources = tf.pad(before, margins)
    sources = tf.concat([sources[:, :, column : column + width] for column in range(side)], axis=-1)
    sources = tf.concat([sources[:, row : row + height] for row in range(side)], axis=-1)  # a channel for each move
    misfit = tf.nn.avg_pool2d(tf.nn.avg_pool2d(tf.square(sources - frames), BLOCK, BLOCK, "SAME"), 3, 1, "SAME")
    # Moves that fit about as well as the best one share the pixel.
    shares = tf.nn.softmax(-SHARPNESS * misfit / (tf.reduce_min(misfit, axis=-1, keepdims=True) + 1))
    shares = tf.repeat(tf.repeat(shares, BLOCK, axis=1), BLOCK, axis=2)[:, :height, :width]
    moving = tf.pad(shares * frames, margins)
    moving = tf.add_n([moving[:, row : row + height, :, row * side : (row + 1) * side] for row in range(side)])
    return tf.minimum(tf.add_n([moving[:, :, column : column + width, column] for column in range(side)]), 255)
