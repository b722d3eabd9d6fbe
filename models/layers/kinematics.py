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
    entries = _matrix_entries(tf.reshape(rotations, [batch * time, 6 * len(parents)]))
    if len(parents) <= MAX_UNROLLED_JOINTS:
        points = _joint_by_joint(entries, offsets, parents, batch, time)
    else:
        bones = tf.repeat(tf.transpose(offsets, [1, 2, 0]), time, axis=2)
        points = tf.reshape(_by_doubling(entries, bones, parents), [batch, time, len(parents), 3])
    return rotate_about_up(points, headings, up)


def rig_positions(rotations: tf.Tensor, offsets: np.ndarray, parents: Sequence[int]) -> tf.Tensor:
    """The same in few operations, for (frames, 6 * joints) rotations of one rig. Returns (frames, 3 * joints)."""
    entries = _matrix_entries(rotations)
    return _by_doubling(entries, tf.zeros_like(entries[0])[:, None] + offsets[..., None], parents)


def rotate_about_up(points: tf.Tensor, angles: tf.Tensor, up: int) -> tf.Tensor:
    """Turns (batch, time, joints, 3) points by (batch, time) angles."""
    axes = tf.unstack(points, axis=3)
    x = axes[(up + 1) % 3]
    y = axes[(up + 2) % 3]
    cos = tf.cos(angles)[..., None]
    sin = tf.sin(angles)[..., None]
    axes[(up + 1) % 3] = cos * x - sin * y
    axes[(up + 2) % 3] = sin * x + cos * y
    return tf.stack(axes, axis=3)


def _matrix_entries(rotations: tf.Tensor) -> list[tf.Tensor]:
    """The nine (joints, frames) entries, column by column. With frames last, each operation runs over long rows."""
    columns = tf.reshape(tf.transpose(rotations), [rotations.shape[1] // 6, 2, 3, -1])
    first, second = _gram_schmidt(columns[:, 0], columns[:, 1], axis=1)
    a, b, c = tf.unstack(first, axis=1)
    d, e, f = tf.unstack(second, axis=1)
    return [a, b, c, d, e, f, b * f - c * e, c * d - a * f, a * e - b * d]  # the third column is the cross product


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


def _by_doubling(entries: list[tf.Tensor], bones: tf.Tensor, parents: Sequence[int]) -> tf.Tensor:
    """Each round joins a joint's transform to that of the joint where it begins, and so doubles its reach."""
    count = len(parents)
    bones *= (np.arange(count) > 0).astype(np.float32)[:, None, None]
    # A transform is (4, 3, frames): the three columns of its rotation, then its translation. The last is the world's.
    transforms = tf.reshape(tf.concat([tf.stack(entries, axis=1), bones], axis=1), [count, 4, 3, -1])
    transforms = tf.concat([transforms, tf.zeros_like(transforms[:1]) + np.eye(4, 3, dtype=np.float32)[..., None]], 0)
    begins = np.array([count, *parents[1:], count], np.int32)
    while (begins < count).any():
        *columns, translation = tf.split(tf.gather(transforms, begins), 4, axis=1)
        rotated = tf.add_n([part * column for part, column in zip(tf.split(transforms, 3, 2), columns, strict=True)])
        transforms = rotated + translation * np.array([0, 0, 0, 1], np.float32)[:, None, None]
        begins = begins[begins]
    return tf.transpose(tf.reshape(transforms[:count, 3], [3 * count, -1]))


def _gram_schmidt(first: tf.Tensor, second: tf.Tensor, axis: int) -> list[tf.Tensor]:
    first = tf.math.l2_normalize(first, axis, epsilon=1e-6)
    second = second - first * tf.reduce_sum(first * second, axis, keepdims=True)
    return [first, tf.math.l2_normalize(second, axis, epsilon=1e-6)]
