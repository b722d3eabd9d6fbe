"""Rotations and joint positions in TensorFlow, so that a loss can be a distance. core/skeleton.py is the NumPy twin."""

from collections.abc import Sequence

import tensorflow as tf


def orthonormal(rotations: tf.Tensor) -> tf.Tensor:
    """Mends (batch, 6 * joints) pairs of columns that adding changes has bent."""
    columns = tf.reshape(rotations, [-1, rotations.shape[1] // 6, 6])
    mended = tf.concat(_gram_schmidt(columns[..., :3], columns[..., 3:], axis=2), axis=2)
    return tf.reshape(mended, [-1, rotations.shape[1]])


def joint_positions(
    rotations: tf.Tensor, headings: tf.Tensor, offsets: tf.Tensor, parents: Sequence[int], up: int
) -> tf.Tensor:
    """From (batch, time, 6 * joints) rotations, (batch, time) headings and (batch, joints, 3) bones.

    Returns (batch, time, joints, 3), relative to the root.
    """
    count, (batch, time) = len(parents), headings.shape
    long_axis_last = tf.transpose(tf.reshape(rotations, [batch * time, -1]))
    columns = tf.reshape(long_axis_last, [count, 2, 3, -1])
    first, second = _gram_schmidt(columns[:, 0], columns[:, 1], axis=1)
    (a, b, c), (d, e, f) = tf.unstack(first, axis=1), tf.unstack(second, axis=1)
    entries = tf.stack([a, b, c, d, e, f, b * f - c * e, c * d - a * f, a * e - b * d], axis=2)
    turns = tf.unstack(tf.reshape(entries, [count, batch, time, 3, 3]))  # transposed, to turn rows of points
    # From the fingertips inwards, each joint carries all the points below it into its parent's frame.
    below: list[list[tf.Tensor]] = [[] for _ in parents]
    for joint in reversed(range(count)):
        points = tf.zeros([batch, time, 1, 3])
        if below[joint]:
            points = tf.concat([points, tf.concat(below[joint], axis=2) @ turns[joint]], axis=2)
        if joint:
            below[parents[joint]].insert(0, points + offsets[:, None, None, joint])
    axes = tf.unstack(points, axis=3)
    x, y, cos, sin = axes[(up + 1) % 3], axes[(up + 2) % 3], tf.cos(headings)[..., None], tf.sin(headings)[..., None]
    axes[(up + 1) % 3], axes[(up + 2) % 3] = cos * x - sin * y, sin * x + cos * y
    return tf.stack(axes, axis=3)


def _gram_schmidt(first: tf.Tensor, second: tf.Tensor, axis: int) -> list[tf.Tensor]:
    first = tf.math.l2_normalize(first, axis, epsilon=1e-6)
    return [
        first,
        tf.math.l2_normalize(second - first * tf.reduce_sum(first * second, axis, keepdims=True), axis, epsilon=1e-6),
    ]
