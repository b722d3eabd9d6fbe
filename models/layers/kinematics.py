"""Forward kinematics in TensorFlow, so that a loss can be a distance. kinematics/skeleton.py is the NumPy twin."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

MAX_UNROLLED_JOINTS = 64  # above this, a graph with operations for each joint takes too long to build


def orthonormalize(rotations: tf.Tensor) -> tf.Tensor:
    """Makes the two columns of each rotation in (batch, 6 * joints) unit vectors at right angles."""
    columns = tf.reshape(rotations, [-1, rotations.shape[1] // 6, 6])
    columns = tf.concat(_gram_schmidt(columns[..., :3], columns[..., 3:], axis=2), axis=2)
    return tf.reshape(columns, [-1, rotations.shape[1]])


def joint_positions(
    rotations: tf.Tensor, headings: tf.Tensor, offsets: tf.Tensor, parents: Sequence[int], up: int
) -> tf.Tensor:
    """From (batch, time, 6 * joints) rotations, (batch, time) headings and (batch, joints, 3) bones.

    Returns (batch, time, joints, 3), relative to the root.
    """
    batch, time = headings.shape
    # With the frames on the last axis, each operation runs over long rows.
    columns = tf.reshape(tf.transpose(tf.reshape(rotations, [batch * time, -1])), [len(parents), 2, 3, -1])
    first, second = _gram_schmidt(columns[:, 0], columns[:, 1], axis=1)
    a, b, c = tf.unstack(first, axis=1)
    d, e, f = tf.unstack(second, axis=1)
    entries = [a, b, c, d, e, f, b * f - c * e, c * d - a * f, a * e - b * d]  # the third column is the cross product
    walk = _joint_by_joint if len(parents) <= MAX_UNROLLED_JOINTS else _level_by_level
    axes = tf.unstack(walk(entries, offsets, parents, batch, time), axis=3)
    x = axes[(up + 1) % 3]
    y = axes[(up + 2) % 3]
    cos = tf.cos(headings)[..., None]
    sin = tf.sin(headings)[..., None]
    axes[(up + 1) % 3] = cos * x - sin * y
    axes[(up + 2) % 3] = sin * x + cos * y
    return tf.stack(axes, axis=3)


def _joint_by_joint(
    entries: list[tf.Tensor], offsets: tf.Tensor, parents: Sequence[int], batch: int, time: int
) -> tf.Tensor:
    """From the fingertips inwards, each joint carries the points of its descendants into its parent's frame."""
    transposed = tf.unstack(tf.reshape(tf.stack(entries, axis=2), [len(parents), batch, time, 3, 3]))
    descendants: list[list[tf.Tensor]] = [[] for _ in parents]
    for joint in reversed(range(len(parents))):
        points = tf.zeros([batch, time, 1, 3])
        if descendants[joint]:
            points = tf.concat([points, tf.concat(descendants[joint], axis=2) @ transposed[joint]], axis=2)
        if joint:
            descendants[parents[joint]].insert(0, points + offsets[:, None, None, joint])
    return points


def _level_by_level(
    entries: list[tf.Tensor], offsets: tf.Tensor, parents: Sequence[int], batch: int, time: int
) -> tf.Tensor:
    """From the root outwards, all joints of one depth at once."""
    depths = np.zeros(len(parents), int)
    for joint in range(1, len(parents)):
        depths[joint] = depths[parents[joint]] + 1
    levels = [np.flatnonzero(depths == depth) for depth in range(depths.max() + 1)]
    order = np.concatenate(levels)
    # A joint's transform is (4, 3, frames): the three columns of its rotation, then its translation.
    bones = tf.repeat(tf.transpose(offsets, [1, 2, 0]), time, axis=2)
    transforms = tf.reshape(tf.concat([tf.stack(entries, axis=1), bones], axis=1), [len(parents), 4, 3, -1])
    root, *others = tf.split(tf.gather(transforms, order), [len(level) for level in levels])
    rotation = root[:, :3]
    positions = [tf.zeros([1, 3, batch * time])]
    for above, level, local in zip(levels, levels[1:], others, strict=False):
        parent = np.searchsorted(above, np.take(parents, level))
        rotated = tf.reduce_sum(local[:, :, :, None] * tf.gather(rotation, parent)[:, None], axis=2)
        rotation, bone = tf.split(rotated, [3, 1], axis=1)
        positions.append(tf.gather(positions[-1], parent) + tf.squeeze(bone, 1))
    points = tf.gather(tf.concat(positions, axis=0), np.argsort(order))
    return tf.reshape(tf.transpose(points, [2, 0, 1]), [batch, time, len(parents), 3])


def _gram_schmidt(first: tf.Tensor, second: tf.Tensor, axis: int) -> list[tf.Tensor]:
    first = tf.math.l2_normalize(first, axis, epsilon=1e-6)
    second = second - first * tf.reduce_sum(first * second, axis, keepdims=True)
    return [first, tf.math.l2_normalize(second, axis, epsilon=1e-6)]
