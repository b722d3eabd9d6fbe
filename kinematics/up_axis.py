"""Tells which way is up in a clip. A figure's longest extent does not: a dog is longer than it is tall."""

import numpy as np

from .joint_names import bone_sides
from .skeleton import Skeleton, pack_poses

UP_NAMES = ("x", "y", "z", "-x", "-y", "-z")
UP_VECTORS = np.vstack([np.eye(3), -np.eye(3)])
CUSTOM = np.array([-0.8, 0.2, 0.15, -0.8, -0.8, -0.8])  # nearly all files have y or z up
FLOOR_TOLERANCE = 0.12  # in skeleton sizes
LONG_WAY = 3  # in skeleton sizes


def up_scores(skeleton: Skeleton, poses: np.ndarray) -> np.ndarray:
    """How much speaks for each of `UP_VECTORS`. Any one sign may mislead, as the limbs of a figure that lies down do.

    The limbs point down, and do so at rest. The figure stands on a floor at zero, and travels along it.
    """
    points = skeleton.positions(poses, with_ends=True) / skeleton.size
    at_rest = pack_poses(np.zeros((1, 3)), np.tile(np.eye(3), (1, len(skeleton.names), 1, 1)))
    heights = points @ UP_VECTORS.T  # (time, points, directions)
    on_floor = (np.abs(heights.min(axis=1)) < FLOOR_TOLERANCE) & (heights[:, 0] > 0.03)
    travel = np.minimum(np.ptp(heights[:, 0], axis=0) / LONG_WAY, 1)
    rest_limbs = _limbs_point_down(skeleton, skeleton.positions(at_rest, with_ends=True) / skeleton.size)
    return _limbs_point_down(skeleton, points) + 0.4 * rest_limbs + on_floor.mean(axis=0) - 0.7 * travel + CUSTOM


def turn_upright(up: int, new_up: int) -> np.ndarray:
    """A rotation of the world that takes one of `UP_VECTORS` to another."""
    old = UP_VECTORS[up]
    new = UP_VECTORS[new_up]
    if old @ new < 0:
        return np.diag(2 * np.roll(np.abs(old), 1) - 1)  # a half turn about another axis
    cross = np.outer(new, old) - np.outer(old, new)
    return np.eye(3) + cross + cross @ cross


def _limbs_point_down(skeleton: Skeleton, points: np.ndarray) -> np.ndarray:
    """From 0 to 1 for each direction. Long bones count most, so legs outweigh raised arms."""
    bones = points[:, 1:] - points[:, skeleton.point_parents[1:]]
    in_limb = bone_sides(skeleton) != 0
    bones = bones[:, in_limb] if in_limb.any() else bones
    lengths = np.linalg.norm(bones, axis=-1, keepdims=True)
    down = (bones * lengths).sum(axis=1)
    # Where the bones all but cancel out, as outstretched arms do, what is left counts for little.
    down /= np.maximum(np.linalg.norm(down, axis=-1, keepdims=True), 0.25 * np.square(lengths).sum(axis=1)) + 1e-9
    if not in_limb.any():  # the bones may as well be a spine, or a robot's arm, which point up
        down = -np.abs(down)
    return np.maximum(-down @ UP_VECTORS.T, 0).mean(axis=0)
