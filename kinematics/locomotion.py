"""Between poses and the frames that the motion model learns, which are the same wherever a figure stands and faces.

A frame is the root's step along the ground (2) and its turn (1) since the frame before, its height (1), and the
joints' rotations as in a pose, the root's being relative to its heading. Lengths are in units of the skeleton's size.
`up` is the index of the axis that points up, and `size` is `Skeleton.size`.
"""

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import UserError
from .joint_names import side_of
from .skeleton import Skeleton

TURN = 2
HEIGHT = 3
ROOT_FEATURES = 4  # the rotations begin here
MAX_TURN_RATE = 3.0  # of a figure that is steered, in radians a second
MIN_TRAVEL = 0.2  # in sizes a second; a class whose mean step is less goes nowhere in particular


def to_frames(poses: np.ndarray, up: int, size: float) -> np.ndarray:
    """(..., time, pose) to (..., time - 1, frame)."""
    first, second = _ground_axes(up)
    headings = heading(poses, up)
    steps = _rotate_about_up(np.diff(poses[..., :3], axis=-2), -headings[..., 1:], up) / size
    turns = (np.diff(headings) + np.pi) % (2 * np.pi) - np.pi
    root_motion = np.stack([steps[..., first], steps[..., second], turns, poses[..., 1:, up] / size], axis=-1)
    root_columns = [_rotate_about_up(poses[..., 1:, start : start + 3], -headings[..., 1:], up) for start in (3, 6)]
    return np.concatenate([root_motion, *root_columns, poses[..., 1:, 9:]], axis=-1, dtype=np.float32)


def from_frames(frames: np.ndarray, up: int, size: float, before: np.ndarray | None = None) -> np.ndarray:
    """The poses that follow the pose `before`, or that start from the origin."""
    headings = np.cumsum(frames[..., TURN], axis=-1, dtype=float)
    if before is not None:
        headings += heading(before, up)[..., None]
    steps = np.zeros((*frames.shape[:-1], 3))
    steps[..., _ground_axes(up)] = frames[..., :2] * size
    positions = np.cumsum(_rotate_about_up(steps, headings, up), axis=-2)
    if before is not None:
        positions = positions + before[..., None, :3]
    positions[..., up] = frames[..., HEIGHT] * size
    root_columns = [_rotate_about_up(frames[..., start : start + 3], headings, up) for start in (4, 7)]
    return np.concatenate([positions, *root_columns, frames[..., 10:]], axis=-1)


def heading(poses: np.ndarray, up: int) -> np.ndarray:
    """The root's twist about the upward axis, in radians. It stays defined while the figure bends over or lies down."""
    x, y, z = np.moveaxis(poses[..., 3:6], -1, 0)
    u, v, w = np.moveaxis(poses[..., 6:9], -1, 0)
    columns = [(x, y, z), (u, v, w), (y * w - z * v, z * u - x * w, x * v - y * u)]
    first, second = _ground_axes(up)
    return np.arctan2(columns[first][second] - columns[second][first], columns[first][first] + columns[second][second])


def facing(skeleton: Skeleton, up: int) -> np.ndarray:
    """The unit step that goes where the figure looks, told by its left and right. Without those, the first axis."""
    left = np.array([side_of(name) for name in skeleton.names]) @ skeleton.rest_positions
    angle = np.angle(on_ground(left, up)) - np.pi / 2 if on_ground(left, up) else 0
    return np.array([np.cos(angle), np.sin(angle)], np.float32)


def on_ground(poses: np.ndarray, up: int) -> np.ndarray:
    """Where the roots of poses, or any points, lie on the ground: complex numbers, whose angles turn as headings do."""
    first, second = _ground_axes(up)
    return poses[..., first] + 1j * poses[..., second]


def ground_points(coordinates: ArrayLike, up: int, name: str) -> np.ndarray:
    """As `on_ground`, from a user's rows of x, y and z, or of the two of those that are not up."""
    rows = np.atleast_2d(np.asarray(coordinates, float))
    if rows.ndim != 2 or rows.shape[1] not in (2, 3) or not rows.size or not np.isfinite(rows).all():
        axes = " and ".join("xyz".replace("xyz"[up], ""))
        raise UserError(f"Expected {name} as finite {axes}, or x, y and z; received {rows.shape[-1]} numbers a row.")
    return on_ground(np.insert(rows, up, 0, axis=1) if rows.shape[1] == 2 else rows, up)


def placed(poses: np.ndarray, places: np.ndarray, turns: np.ndarray | float, up: int) -> np.ndarray:
    """The poses, each turned about its root, and moved to a place on the ground."""
    poses = poses.astype(float)
    poses[:, _ground_axes(up)] = np.column_stack([places.real, places.imag])
    for start in (3, 6):
        poses[:, start : start + 3] = _rotate_about_up(poses[:, start : start + 3], np.asarray(turns), up)
    return poses


def _ground_axes(up: int) -> list[int]:
    return [(up + 1) % 3, (up + 2) % 3]


def _rotate_about_up(vectors: np.ndarray, angles: np.ndarray, up: int) -> np.ndarray:
    first, second = _ground_axes(up)
    rotated = vectors.copy()
    rotated[..., first] = np.cos(angles) * vectors[..., first] - np.sin(angles) * vectors[..., second]
    rotated[..., second] = np.sin(angles) * vectors[..., first] + np.cos(angles) * vectors[..., second]
    return rotated
