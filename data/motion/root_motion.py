"""Brings a figure's travel to its root, from hips that have position channels of their own."""

import dataclasses

import numpy as np

from ...kinematics.joint_names import words_of
from ...kinematics.skeleton import Skeleton, pack_poses, unpack_poses

ROOT_CHANNELS = ["Xposition", "Yposition", "Zposition", "Zrotation", "Xrotation", "Yrotation"]
# How far a joint that is not called hips must move from its parent to count as them, in skeleton sizes.
MIN_TRAVEL_ALONE = 0.02
MIN_TRAVEL_AMONG_SIBLINGS = 0.5  # a spine that stretches moves less


def path_to_hips(skeleton: Skeleton, rows: np.ndarray) -> list[int]:
    """The joints from the root down to the one that carries the body. Most files have the root alone."""
    joint_counts = [1] * len(skeleton.parents)  # in each joint's branch
    for joint in range(len(skeleton.parents) - 1, 0, -1):
        joint_counts[skeleton.parents[joint]] += joint_counts[joint]
    position_columns = {joint: columns for joint, _, columns in skeleton.columns("position")}
    trunk = [0]
    path = [0]
    while (children := skeleton.children[trunk[-1]]) and not _is_called_hips(skeleton.names[trunk[-1]]):
        joint = max(children, key=joint_counts.__getitem__)
        if 3 * joint_counts[joint] < 2 * (len(skeleton.parents) - len(trunk)):
            break
        trunk.append(joint)
        if joint in position_columns:
            travel = np.ptp(rows[:, position_columns[joint]], axis=0).max() / skeleton.size
            minimum = MIN_TRAVEL_ALONE if len(children) == 1 else MIN_TRAVEL_AMONG_SIBLINGS
            if travel > minimum or _is_called_hips(skeleton.names[joint]):
                path = trunk.copy()
    return path


def with_root_at_hips(skeleton: Skeleton, path: list[int]) -> Skeleton:
    """Keeps every joint, so that a take fits the rig that it came from."""
    offsets = [[0.0] * 3 if joint in path[1:] else offset for joint, offset in enumerate(skeleton.offsets)]
    root_channels = skeleton.channels[0] if len(skeleton.channels[0]) == 6 else ROOT_CHANNELS
    return dataclasses.replace(skeleton, offsets=offsets, channels=[root_channels, *skeleton.channels[1:]])


def poses_with_root_at_hips(skeleton: Skeleton, rows: np.ndarray, path: list[int]) -> np.ndarray:
    """The root takes the hips' place and rotation in the world, and the joints down to the hips rest."""
    position, rotations = unpack_poses(skeleton.to_poses(rows))
    translations = skeleton.translations(rows)
    for joint in path[1:]:
        position = position + np.einsum("tij,tj->ti", rotations[:, 0], translations[:, joint])
        rotations[:, 0] = rotations[:, 0] @ rotations[:, joint]
        rotations[:, joint] = np.eye(3)
    return pack_poses(position, rotations)


def _is_called_hips(name: str) -> bool:
    return words_of(name)[-1:] in (["hips"], ["hip"], ["pelvis"])
