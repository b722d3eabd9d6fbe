"""Forward kinematics on tensors, so that a loss can be a distance. kinematics/skeleton.py is the NumPy twin."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from ..backends import Tensor, backend
from .tensors import sum_of

MAX_UNROLLED_JOINTS = 64  # above this, a graph with operations for each joint takes too long to build


def orthonormalize(rotations: Tensor) -> Tensor:
    """Makes the two columns of each rotation in (batch, 6 * joints) unit vectors at right angles."""
    columns = ops.reshape(rotations, [-1, rotations.shape[1] // 6, 6])
    columns = ops.concatenate(_gram_schmidt(columns[..., :3], columns[..., 3:], axis=2), axis=2)
    return ops.reshape(columns, [-1, rotations.shape[1]])


def joint_positions(rotations: Tensor, headings: Tensor, offsets: Tensor, parents: Sequence[int], up: int) -> Tensor:
    """From (batch, time, 6 * joints) rotations, (batch, time) headings and (batch, joints, 3) bones.

    Returns (batch, time, joints, 3), relative to the root.
    """
    batch, time = headings.shape
    entries = _matrix_entries(ops.reshape(rotations, [batch * time, 6 * len(parents)]))
    if len(parents) <= MAX_UNROLLED_JOINTS:
        points = _joint_by_joint(entries, offsets, parents, batch, time)
    else:
        bones = ops.repeat(ops.transpose(offsets, [1, 2, 0]), time, axis=2)
        points = ops.reshape(_by_doubling(entries, bones, parents), [batch, time, len(parents), 3])
    return rotate_about_up(points, headings, up)


def rig_positions(rotations: Tensor, offsets: np.ndarray, parents: Sequence[int]) -> Tensor:
    """The same in few operations, for (frames, 6 * joints) rotations of one rig. Returns (frames, 3 * joints)."""
    entries = _matrix_entries(rotations)
    return _by_doubling(entries, ops.zeros_like(entries[0])[:, None] + backend.constant(offsets[..., None]), parents)


def rotate_about_up(points: Tensor, angles: Tensor, up: int) -> Tensor:
    """Turns (batch, time, joints, 3) points by (batch, time) angles."""
    axes = list(ops.unstack(points, axis=3))
    x = axes[(up + 1) % 3]
    y = axes[(up + 2) % 3]
    cos = ops.cos(angles)[..., None]
    sin = ops.sin(angles)[..., None]
    axes[(up + 1) % 3] = cos * x - sin * y
    axes[(up + 2) % 3] = sin * x + cos * y
    return ops.stack(axes, axis=3)


def _matrix_entries(rotations: Tensor) -> list[Tensor]:
    """The nine (joints, frames) entries, column by column. With frames last, each operation runs over long rows."""
    columns = ops.reshape(ops.transpose(rotations), [rotations.shape[1] // 6, 2, 3, -1])
    first, second = _gram_schmidt(columns[:, 0], columns[:, 1], axis=1)
    a, b, c = ops.unstack(first, axis=1)
    d, e, f = ops.unstack(second, axis=1)
    return [a, b, c, d, e, f, b * f - c * e, c * d - a * f, a * e - b * d]  # the third column is the cross product


def _joint_by_joint(entries: list[Tensor], offsets: Tensor, parents: Sequence[int], batch: int, time: int) -> Tensor:
    """From the fingertips inwards, each joint carries the points of its descendants into its parent's frame."""
    transposed = ops.unstack(ops.reshape(ops.stack(entries, axis=2), [len(parents), batch, time, 3, 3]))
    descendants: list[list[Tensor]] = [[] for _ in parents]
    bones = ops.unstack(offsets[:, None, None], axis=3)
    origin = ops.zeros([batch, time, 1, 3])
    for joint in reversed(range(len(parents))):
        points = origin
        if descendants[joint]:
            points = ops.concatenate([points, ops.concatenate(descendants[joint], axis=2) @ transposed[joint]], axis=2)
        if joint:
            descendants[parents[joint]].insert(0, points + bones[joint])
    return points


def _by_doubling(entries: list[Tensor], bones: Tensor, parents: Sequence[int]) -> Tensor:
    """Each round joins a joint's transform to that of the joint where it begins, and so doubles its reach."""
    count = len(parents)
    bones = bones * ops.cast(ops.arange(count) > 0, "float32")[:, None, None]
    # A transform is (4, 3, frames): the three columns of its rotation, then its translation. The last is the world's.
    transforms = ops.reshape(ops.concatenate([ops.stack(entries, axis=1), bones], axis=1), [count, 4, 3, -1])
    world = ops.zeros_like(transforms[:1]) + backend.constant(np.eye(4, 3, dtype=np.float32)[..., None])
    transforms = ops.concatenate([transforms, world])
    begins = np.array([count, *parents[1:], count], np.int32)
    while (begins < count).any():
        *columns, translation = ops.split(ops.take(transforms, backend.constant(begins), axis=0), 4, axis=1)
        rotated = sum_of([part * column for part, column in zip(ops.split(transforms, 3, 2), columns, strict=True)])
        transforms = rotated + translation * backend.constant(np.array([0, 0, 0, 1], np.float32)[:, None, None])
        begins = begins[begins]
    return ops.transpose(ops.reshape(transforms[:count, 3], [3 * count, -1]))


def _gram_schmidt(first: Tensor, second: Tensor, axis: int) -> list[Tensor]:
    first = _normalize(first, axis)
    second = second - first * ops.sum(first * second, axis, keepdims=True)
    return [first, _normalize(second, axis)]


def _normalize(vectors: Tensor, axis: int) -> Tensor:
    return vectors * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), axis, keepdims=True), 1e-6))
