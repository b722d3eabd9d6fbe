"""A skeleton, and the conversions between its BVH channels and poses.

A pose is a row of the root's position and, for each joint, the first two columns of its rotation matrix. Unlike Euler
angles that form has no jumps (Zhou et al., arXiv 1812.07035), so poses can be interpolated and learnt.
"""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Skeleton:
    """Joints in the order of a BVH file, each after its parent.

    Attributes:
        parents: Each joint's parent, or -1 for the root.
        offsets: Each joint's position in its parent's frame.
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
        distances = [0.0]
        for parent, offset in zip(self.parents[1:], self.offsets[1:], strict=True):
            distances.append(distances[parent] + float(np.linalg.norm(offset)))
        return max(distances) or 1.0

    @property
    def num_channels(self) -> int:
        return sum(map(len, self.channels))

    @functools.cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.parents]
        for joint, parent in enumerate(self.parents[1:], 1):
            children[parent].append(joint)
        return children

    @functools.cached_property
    def rest_positions(self) -> np.ndarray:
        """(joints, 3): where the joints are when all angles are zero, relative to the root."""
        positions = np.zeros((len(self.parents), 3))
        for joint, parent in enumerate(self.parents[1:], 1):
            positions[joint] = positions[parent] + self.offsets[joint]
        return positions

    @functools.cached_property
    def point_parents(self) -> list[int]:
        """The joint that each joint hangs on, and then each End Site, as `positions` orders them."""
        return [*self.parents, *(joint for joint, end in enumerate(self.ends) if end)]

    def columns(self, kind: str) -> Iterator[tuple[int, str, list[int]]]:
        """For each joint with channels of a kind, "position" or "rotation": their axes, and their columns in a row."""
        start = 0
        for joint, channels in enumerate(self.channels):
            found = [index for index, channel in enumerate(channels) if channel.endswith(kind)]
            if found:
                yield joint, "".join(channels[index][0] for index in found), [start + index for index in found]
            start += len(channels)

    def translations(self, rows: np.ndarray) -> np.ndarray:
        """Each joint's position in its parent's frame, (frames, joints, 3). A position channel replaces the offset."""
        positions = np.tile(np.array(self.offsets, float), (len(rows), 1, 1))
        for joint, axes, columns in self.columns("position"):
            positions[:, joint, ["XYZ".index(axis) for axis in axes]] = rows[:, columns]
        return positions

    def to_poses(self, rows: np.ndarray) -> np.ndarray:
        """(frames, channels) rows of a BVH file to (frames, 3 + 6 * joints) poses."""
        from scipy.spatial.transform import Rotation  # slow to import, and not needed to train on cached poses

        rotations = np.tile(np.eye(3), (len(rows), len(self.names), 1, 1))
        for joint, axes, columns in self.columns("rotation"):
            rotations[:, joint] = Rotation.from_euler(axes, rows[:, columns], degrees=True).as_matrix()
        return pack_poses(self.translations(rows)[:, 0], rotations)

    def to_rows(self, poses: np.ndarray) -> np.ndarray:
        """The inverse of `to_poses`. Angles run on past 180 degrees, so that they have no jumps."""
        from scipy.spatial.transform import Rotation

        root, rotations = unpack_poses(poses)
        rows = np.zeros((len(poses), self.num_channels))
        for joint, axes, columns in self.columns("position"):
            position = np.array([self.offsets[joint]]) if joint else root
            rows[:, columns] = position[:, ["XYZ".index(axis) for axis in axes]]
        for joint, axes, columns in self.columns("rotation"):
            # Only the middle angle is limited to a half turn, so an axis that the joint lacks goes there.
            order = axes if len(axes) == 3 else axes[0] + "".join(sorted(set("XYZ") - set(axes))) + axes[1:]
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # in gimbal lock, any answer is right
                angles = Rotation.from_matrix(rotations[:, joint]).as_euler(order, degrees=True)
            own_angles = _without_flips(angles) if len(axes) == 3 else angles[:, [order.index(axis) for axis in axes]]
            rows[:, columns] = np.unwrap(own_angles, axis=0, period=360)
        return rows

    def positions(self, poses: np.ndarray, with_ends: bool = False) -> np.ndarray:
        """Every joint's position in the world, (..., joints, 3), and then every End Site's if asked."""
        positions, rotations = self.world_transforms(poses)
        if with_ends:
            positions += [
                positions[joint] + rotations[..., joint, :, :] @ end for joint, end in enumerate(self.ends) if end
            ]
        return np.stack(positions, axis=-2)

    def world_transforms(self, poses: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Each joint's (..., 3) position in the world, and the (..., joints, 3, 3) rotations there."""
        root, rotations = unpack_poses(poses)
        positions = [root]
        for joint, parent in enumerate(self.parents[1:], 1):
            positions.append(positions[parent] + rotations[..., parent, :, :] @ self.offsets[joint])
            rotations[..., joint, :, :] = rotations[..., parent, :, :] @ rotations[..., joint, :, :]
        return positions, rotations


def pack_poses(root: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    return np.concatenate([root, rotations[..., :2].swapaxes(-1, -2).reshape(*root.shape[:-1], -1)], axis=-1)


def unpack_poses(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The root's position, and the (..., joints, 3, 3) rotations nearest to what the poses hold."""
    columns = poses[..., 3:].reshape(*poses.shape[:-1], -1, 2, 3)
    first = _normalize(columns[..., 0, :])
    third = _normalize(np.cross(first, columns[..., 1, :]))
    return poses[..., :3], np.stack([first, np.cross(third, first), third], axis=-1)


def _without_flips(angles: np.ndarray) -> np.ndarray:
    """Every rotation has two triples of Euler angles. Each frame takes the one that is nearer to the frame before.

    Otherwise a knee that bends past 90 degrees on its middle axis would turn the other two by half a turn.
    """
    others = 180 + angles * [1, -1, 1]

    def steps_to(following: np.ndarray) -> np.ndarray:
        return np.abs((following[1:] - angles[:-1] + 180) % 360 - 180).sum(axis=1)

    flips = np.cumsum(steps_to(others) < steps_to(angles))
    return np.concatenate([angles[:1], np.where(flips[:, None] % 2, others[1:], angles[1:])])


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-24)[..., None]


def interpolate(rows: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    """Rows at fractional indexes, by linear interpolation."""
    before = np.floor(indexes).astype(int).clip(0, len(rows) - 1)
    after = np.minimum(before + 1, len(rows) - 1)
    fraction = (indexes - before).astype(rows.dtype).reshape(*indexes.shape, *[1] * (rows.ndim - 1))
    return rows[before] * (1 - fraction) + rows[after] * fraction


def resampled_length(length: int, step: float) -> int:
    return int((length - 1) / step + 1e-4) + 1


def resample(rows: np.ndarray, step: float) -> np.ndarray:
    """Every `step`th row, ending on the last."""
    steps_from_end = np.arange(resampled_length(len(rows), step))[::-1]
    return interpolate(rows, len(rows) - 1 - step * steps_from_end)
