"""Finds the T-poses that converters and performers put before and after a recording."""

import numpy as np

from ...kinematics.joint_names import bone_sides
from ...kinematics.skeleton import Skeleton

MAX_SECONDS = 30  # a pose that is held longer is the motion itself
MIN_SECONDS_PERFORMED = 0.2
HELD_TOLERANCE = 0.05  # in an entry of a rotation, about 3 degrees, or in skeleton sizes
MIN_JUMP = 0.5  # the sum of the changes in a pose
LATER_FRAMES = 5  # the changes between these tell a jump from motion
MIN_ARM_BONE = 0.12  # in skeleton sizes


def begins_with_rest_pose(skeleton: Skeleton, rows: np.ndarray) -> bool:
    """Converters put a T-pose before the recording. The figure jumps out of it, and most of its angles are zero."""
    if len(rows) < 3:
        return False
    rotations = skeleton.to_poses(rows[:6])[:, 3:]
    return _begins_with_jump(rotations, 1.5 if _mostly_zero(skeleton, rows[0], rows[1]) else 8)


def leading_rest_frames(skeleton: Skeleton, rows: np.ndarray, fps: float) -> int:
    """How many frames at the start hold a rest pose. A figure that stands still, and then moves off, has none."""
    held = _held_frames(skeleton, rows[: int(MAX_SECONDS * fps)])
    if not held or len(rows) < held + 3:
        return 0
    is_t_pose = _is_t_pose(skeleton, rows[0])
    is_frozen = held > 1 and np.array_equal(rows[0], rows[held - 1])
    is_zero = not any(rows[0, columns].any() for joint, _, columns in skeleton.columns("rotation") if joint)
    if (is_t_pose and held > MIN_SECONDS_PERFORMED * fps) or (is_frozen and (is_t_pose or is_zero)):
        return held
    release = _poses(skeleton, rows[held - 1 : held + LATER_FRAMES])
    if is_t_pose or _mostly_zero(skeleton, rows[0], rows[held]):
        return held if _begins_with_jump(release, 1.5) else 0
    return held if is_frozen and _begins_with_jump(release, 8) else 0


def _poses(skeleton: Skeleton, rows: np.ndarray) -> np.ndarray:
    poses = skeleton.to_poses(rows)
    poses[:, :3] /= skeleton.size
    return poses


def _held_frames(skeleton: Skeleton, rows: np.ndarray) -> int:
    """How many frames stay near the first, or 0 if all do. It converts few more than that."""
    start = 1
    while start < len(rows):
        end = min(8 * start, start + 512)
        poses = _poses(skeleton, np.vstack([rows[0], rows[start:end]]))
        has_moved = np.abs(poses[1:] - poses[0]).max(axis=1) > HELD_TOLERANCE
        if has_moved.any():
            return start + int(has_moved.argmax())
        start = end
    return 0


def _begins_with_jump(poses: np.ndarray, factor: float) -> bool:
    first_change, *later_changes = np.abs(np.diff(poses, axis=0)).sum(axis=1)
    return bool(first_change > MIN_JUMP and first_change > factor * np.median(later_changes))


def _mostly_zero(skeleton: Skeleton, row: np.ndarray, row_in_motion: np.ndarray) -> bool:
    angles = [column for *_, columns in skeleton.columns("rotation") for column in columns]
    return bool(2 * np.count_nonzero(row[angles]) < np.count_nonzero(row_in_motion[angles]))


def _is_t_pose(skeleton: Skeleton, row: np.ndarray) -> bool:
    """Whether two long bones on the left point one way, and two on the right the opposite way."""
    (points,) = skeleton.positions(skeleton.to_poses(row[None]), with_ends=True)
    bones = points[1:] - points[skeleton.point_parents[1:]]
    lengths = np.linalg.norm(bones, axis=1, keepdims=True)
    sides = bone_sides(skeleton) * (lengths[:, 0] > MIN_ARM_BONE * skeleton.size)
    left, right = (bones[sides == side] / lengths[sides == side] for side in (1, -1))
    in_line = np.cos(np.radians(20))
    return bool((((left @ left.T > in_line).sum(axis=1) >= 2) & ((left @ right.T < -in_line).sum(axis=1) >= 2)).any())
