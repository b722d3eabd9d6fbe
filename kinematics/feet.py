"""Finds a skeleton's feet, and pins them to the ground while they are planted."""

from collections.abc import Sequence

import numpy as np

from .joint_names import words_of
from .skeleton import Skeleton, pack_poses, unpack_poses

FOOT_WORDS = {"foot", "ankle", "toe", "toes", "toebase", "paw", "hoof"}
MAX_FOOT_HEIGHT = 0.25  # above the lowest tip, in skeleton sizes
MAX_CORRECTION = 0.12  # how far a foot is held from where the model put it, in skeleton sizes
RELEASE_SECONDS = 0.12  # in which a lifted foot returns most of that way
SMOOTHING_SECONDS = 0.2  # of the root's correction


def foot_points(skeleton: Skeleton, poses: np.ndarray, up: int) -> list[int]:
    """The joints and End Sites that are named as feet or hang on one. Failing that, the tips that stay low."""
    names = [*skeleton.names, *[""] * (len(skeleton.point_parents) - len(skeleton.names))]
    feet: set[int] = set()
    for point, (name, parent) in enumerate(zip(names, skeleton.point_parents, strict=True)):
        if parent in feet or FOOT_WORDS.intersection(words_of(name)):
            feet.add(point)
    if feet:
        return sorted(feet)
    tips = np.setdiff1d(np.arange(len(names)), skeleton.point_parents)
    heights = np.median(skeleton.positions(poses, with_ends=True)[:, tips, up], axis=0)
    return tips[heights < heights.min() + MAX_FOOT_HEIGHT * skeleton.size].tolist()


def find_feet(skeleton: Skeleton, poses: np.ndarray, up: int) -> list[list[int]]:
    """The joints of each foot, its ankle first."""
    points = foot_points(skeleton, poses, up)
    feet: list[list[int]] = []
    for joint in sorted({point if point < len(skeleton.names) else skeleton.point_parents[point] for point in points}):
        foot = next((foot for foot in feet if skeleton.parents[joint] in foot), None)
        if foot is None:
            feet.append([joint])
        else:
            foot.append(joint)
    return feet


def pin_by_root(
    skeleton: Skeleton, poses: np.ndarray, contacts: np.ndarray, feet: Sequence[Sequence[int]], up: int, fps: float
) -> np.ndarray:
    """Moves the root of (time, pose) poses against the slip that the planted feet share. The first pose stays.

    `contacts` has each foot's probability of being planted.
    """
    holds = _pin_weights(contacts)
    shared = (holds * _slips(skeleton, poses, feet, up)).sum(axis=1) / np.maximum(holds.sum(axis=1), 1)
    half = round(SMOOTHING_SECONDS * fps / 2)
    window = np.hanning(2 * half + 3)[1:-1]
    shared = np.lib.stride_tricks.sliding_window_view(np.pad(shared, [(half, half), (0, 0)]), len(window), axis=0)
    poses = poses.astype(float)
    poses[1:, :3] -= np.cumsum(shared[1:] @ (window / window.sum()), axis=0)
    return poses


def pin_by_legs(
    skeleton: Skeleton, poses: np.ndarray, contacts: np.ndarray, feet: Sequence[Sequence[int]], up: int, fps: float
) -> np.ndarray:
    """As `pin_by_root`, but the root stays, and each leg bends against its own foot's slip."""
    holds = _pin_weights(contacts)
    corrections = -holds * _slips(skeleton, poses, feet, up)
    kept = holds + (1 - holds) * np.exp(-1 / (RELEASE_SECONDS * fps))
    limit = MAX_CORRECTION * skeleton.size
    for time in range(1, len(poses)):
        correction = corrections[time] + kept[time] * corrections[time - 1]
        corrections[time] = correction * limit / np.linalg.norm(correction, axis=-1, keepdims=True).clip(limit)

    positions, world = skeleton.world_transforms(poses)
    root, rotations = unpack_poses(poses)
    for number, leg in _legs(skeleton, feet).items():
        turned = _two_bone_ik([positions[joint] for joint in leg], world[:, leg], corrections[:, number])
        parents = [world[:, skeleton.parents[leg[0]]], *turned[:-1]]
        for joint, parent, rotation in zip(leg, parents, turned, strict=True):
            rotations[:, joint] = parent.swapaxes(-1, -2) @ rotation
    return pack_poses(root, rotations)


def _pin_weights(contacts: np.ndarray) -> np.ndarray:
    """(time, feet, 1): how firmly each foot is held, from 0 to 1."""
    return np.clip((contacts - 0.3) / 0.3, 0, 1)[..., None]


def _slips(skeleton: Skeleton, poses: np.ndarray, feet: Sequence[Sequence[int]], up: int) -> np.ndarray:
    """(time, feet, 3): how far each foot's stillest point has moved along the ground since the pose before."""
    points = skeleton.positions(poses, with_ends=True)
    steps = np.diff(points, axis=0, prepend=points[:1])
    steps[..., up] = 0
    slips = []
    for foot in feet:
        own = steps[:, [*foot, *(point for point, parent in enumerate(skeleton.point_parents) if parent in foot)]]
        slips.append(own[np.arange(len(own)), np.linalg.norm(own, axis=-1).argmin(axis=1)])
    return np.stack(slips, axis=1)


def _legs(skeleton: Skeleton, feet: Sequence[Sequence[int]]) -> dict[int, list[int]]:
    """The hip, knee and ankle of each foot that has a leg of its own, with joints that can turn."""
    legs = {}
    turning = {joint for joint, _, _ in skeleton.columns("rotation")}
    for number, (ankle, *_) in enumerate(feet):
        knee = skeleton.parents[ankle]
        hip = skeleton.parents[knee] if knee > 0 else 0
        has_bones = np.any(skeleton.offsets[knee]) and np.any(skeleton.offsets[ankle])
        if hip > 0 and has_bones and {hip, knee} <= turning:
            legs[number] = [hip, knee, ankle]
    hips = [hip for hip, _, _ in legs.values()]
    return {number: leg for number, leg in legs.items() if hips.count(leg[0]) == 1}


def _two_bone_ik(positions: Sequence[np.ndarray], rotations: np.ndarray, correction: np.ndarray) -> list[np.ndarray]:
    """Two-bone inverse kinematics: a leg's rotations in the world that move its ankle, without turning it."""
    hip, knee, ankle = positions
    thigh, shin, leg = knee - hip, ankle - knee, ankle - hip
    upper, lower = _length(thigh), _length(shin)
    # A leg is not pulled straighter than nearly straight, where the knee would snap.
    longest = np.maximum(_length(leg), 0.995 * (upper + lower))
    distance = np.clip(_length(leg + correction), np.abs(upper - lower) + 1e-6 * upper, longest)
    along = _unit(leg + correction)
    bend = thigh - _unit(leg) * np.sum(thigh * _unit(leg), axis=-1, keepdims=True)
    # A straight knee has no direction to bend in, so it takes its usual one.
    usual = rotations[:, 0] @ np.einsum("tji,tj->i", rotations[:, 0], bend) / len(bend)
    bend += usual * np.clip(1 - _length(bend) / (0.05 * upper), 0, 1)
    bend = _unit(bend - along * np.sum(bend * along, axis=-1, keepdims=True))
    depth = (upper**2 - lower**2 + distance**2) / (2 * distance)
    new_thigh = along * depth + bend * np.sqrt(np.maximum(upper**2 - depth**2, 0))
    new_shin = along * distance - new_thigh
    return [
        _shortest_arc(thigh, new_thigh) @ rotations[:, 0],
        _shortest_arc(shin, new_shin) @ rotations[:, 1],
        rotations[:, 2],
    ]


def _shortest_arc(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The smallest rotations that turn (time, 3) directions into others, each as two reflections."""

    def reflection(normal: np.ndarray) -> np.ndarray:
        return np.eye(3) - 2 * normal[:, :, None] * normal[:, None, :]

    return reflection(_unit(end)) @ reflection(_unit(_unit(start) + _unit(end)))


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(_length(vectors), 1e-12)
