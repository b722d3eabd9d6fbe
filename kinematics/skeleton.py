"""A skeleton, and the way between its BVH channels and poses.

A pose is a row of the root's position and, for each joint, the first two columns of its rotation matrix. Unlike Euler
angles that form has no jumps (Zhou et al., arXiv 1812.07035), so poses can be interpolated and learnt.
"""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Skeleton:
    """Joints in the order of a BVH file, each after its parent.

    Attributes:
        parents: Each joint's parent, or -1 for the root.
        offsets: Each joint's place in its parent's frame.
        channels: Each joint's channels, such as "Zrotation".
        ends: Each joint's End Site, or None.
    """

    names: list[str]
    parents: list[int]
    offsets: list[list[float]]
    channels: list[list[str]]
    ends: list[list[float] | None]

    @functools.cached_property
    def size(self) -> float:
        """A length that grows with the figure, whatever its units: the longest chain of bones."""
        reaches = [0.0]
        for parent, offset in zip(self.parents[1:], self.offsets[1:], strict=True):
            reaches.append(reaches[parent] + float(np.linalg.norm(offset)))
        return max(reaches) or 1.0

    def columns(self, kind: str) -> Iterator[tuple[int, str, list[int]]]:
        """For each joint with channels of a kind, "position" or "rotation": their axes, and their columns in a row."""
        start = 0
        for joint, channels in enumerate(self.channels):
            found = [place for place, channel in enumerate(channels) if channel.endswith(kind)]
            if found:
                yield joint, "".join(channels[place][0] for place in found), [start + place for place in found]
            start += len(channels)

    def translations(self, rows: np.ndarray) -> np.ndarray:
        """Each joint's place in its parent's frame, (frames, joints, 3). A position channel replaces the offset."""
        places = np.tile(np.array(self.offsets, float), (len(rows), 1, 1))
        for joint, axes, columns in self.columns("position"):
            places[:, joint, ["XYZ".index(axis) for axis in axes]] = rows[:, columns]
        return places

    def to_poses(self, rows: np.ndarray) -> np.ndarray:
        turns = np.tile(np.eye(3), (len(rows), len(self.names), 1, 1))
        for joint, axes, columns in self.columns("rotation"):
            turns[:, joint] = Rotation.from_euler(axes, rows[:, columns], degrees=True).as_matrix()
        return pack(self.translations(rows)[:, 0], turns)

    def to_rows(self, poses: np.ndarray) -> np.ndarray:
        root, turns = unpack(poses)
        rows = np.zeros((len(poses), sum(map(len, self.channels))))
        for joint, axes, columns in self.columns("position"):
            place = np.array([self.offsets[joint]]) if joint else root
            rows[:, columns] = place[:, ["XYZ".index(axis) for axis in axes]]
        for joint, axes, columns in self.columns("rotation"):
            # Only the middle angle is limited to a half turn, so an axis that the joint lacks goes there.
            order = axes if len(axes) == 3 else axes[0] + "".join(sorted(set("XYZ") - set(axes))) + axes[1:]
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # in gimbal lock, any answer is right
                angles = Rotation.from_matrix(turns[:, joint]).as_euler(order, degrees=True)
            rows[:, columns] = np.unwrap(angles[:, {1: [0], 2: [0, 2], 3: [0, 1, 2]}[len(axes)]], axis=0, period=360)
        return rows

    def positions(self, poses: np.ndarray, with_ends: bool = False) -> np.ndarray:
        """Every joint's place in the world, (..., joints, 3), and then every End Site's if asked."""
        root, turns = unpack(poses)
        places = [root]
        for joint, parent in enumerate(self.parents[1:], 1):
            places.append(places[parent] + turns[..., parent, :, :] @ self.offsets[joint])
            turns[..., joint, :, :] = turns[..., parent, :, :] @ turns[..., joint, :, :]
        if with_ends:
            places += [places[joint] + turns[..., joint, :, :] @ end for joint, end in enumerate(self.ends) if end]
        return np.stack(places, axis=-2)


def pack(root: np.ndarray, turns: np.ndarray) -> np.ndarray:
    return np.concatenate([root, turns[..., :2].swapaxes(-1, -2).reshape(*root.shape[:-1], -1)], axis=-1)


def unpack(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The root's position, and the (..., joints, 3, 3) rotations nearest to what the poses hold."""
    columns = poses[..., 3:].reshape(*poses.shape[:-1], -1, 2, 3)
    first = _unit(columns[..., 0, :])
    third = _unit(np.cross(first, columns[..., 1, :]))
    return poses[..., :3], np.stack([first, np.cross(third, first), third], axis=-1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-24)[..., None]


def interpolate(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Rows at fractional places, in a straight line between their neighbours."""
    before = np.floor(places).astype(int).clip(0, len(rows) - 1)
    share = (places - before).astype(rows.dtype).reshape(*places.shape, *[1] * (rows.ndim - 1))
    return rows[before] * (1 - share) + rows[np.minimum(before + 1, len(rows) - 1)] * share


def resample(rows: np.ndarray, step: float) -> np.ndarray:
    """Every `step`th row, ending on the last."""
    return interpolate(rows, len(rows) - 1 - step * np.arange(int((len(rows) - 1) / step + 1e-4) + 1)[::-1])
