"""Between poses and the frames that the motion model learns, which are the same wherever a figure stands and faces.

A frame is the root's step along the ground (2) and its turn (1) since the frame before, its height (1), and the
joints' rotations as in a pose, the root's being relative to its heading. Lengths are in units of the skeleton's size.
`up` is the index of the axis that points up, and `size` is `Skeleton.size`.
"""

import numpy as np

TURN = 2
HEIGHT = 3
ROOT_FEATURES = 4  # the rotations begin here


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


def _ground_axes(up: int) -> list[int]:
    return [(up + 1) % 3, (up + 2) % 3]


def _rotate_about_up(vectors: np.ndarray, angles: np.ndarray, up: int) -> np.ndarray:
    first, second = _ground_axes(up)
    rotated = vectors.copy()
    rotated[..., first] = np.cos(angles) * vectors[..., first] - np.sin(angles) * vectors[..., second]
    rotated[..., second] = np.sin(angles) * vectors[..., first] + np.cos(angles) * vectors[..., second]
    return rotated
