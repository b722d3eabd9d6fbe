"""Between poses and the frames that the motion model learns, which are the same wherever a figure stands and faces.

A frame is the root's step along the ground (2) and its turn (1) since the frame before, its height (1), and the
joints' rotations as in a pose, the root's being relative to its heading. Lengths are in units of the skeleton's size.
"""

import numpy as np

ROOT_FEATURES = 4


def to_frames(poses: np.ndarray, up: int, size: float) -> np.ndarray:
    """(..., time, pose) to (..., time - 1, frame)."""
    first, second = _ground(up)
    headings = heading(poses, up)
    steps = _turned(np.diff(poses[..., :3], axis=-2), -headings[..., 1:], up) / size
    turns = (np.diff(headings) + np.pi) % (2 * np.pi) - np.pi
    motion = np.stack([steps[..., first], steps[..., second], turns, poses[..., 1:, up] / size], axis=-1)
    root = [_turned(poses[..., 1:, start : start + 3], -headings[..., 1:], up) for start in (3, 6)]
    return np.concatenate([motion, *root, poses[..., 1:, 9:]], axis=-1, dtype=np.float32)


def from_frames(frames: np.ndarray, up: int, size: float, before: np.ndarray | None = None) -> np.ndarray:
    """The poses that follow the pose `before`, or that start from the origin."""
    headings = np.cumsum(frames[..., 2], axis=-1, dtype=float)
    headings += 0 if before is None else heading(before, up)[..., None]
    steps = np.zeros((*frames.shape[:-1], 3))
    steps[..., _ground(up)] = frames[..., :2] * size
    places = np.cumsum(_turned(steps, headings, up), axis=-2) + (0 if before is None else before[..., None, :3])
    places[..., up] = frames[..., 3] * size
    root = [_turned(frames[..., start : start + 3], headings, up) for start in (4, 7)]
    return np.concatenate([places, *root, frames[..., 10:]], axis=-1)


def heading(poses: np.ndarray, up: int) -> np.ndarray:
    """The root's twist about the upward axis. It stays defined while the figure bends over or lies down."""
    (x, y, z), (u, v, w) = np.moveaxis(poses[..., 3:6], -1, 0), np.moveaxis(poses[..., 6:9], -1, 0)
    columns, (first, second) = [(x, y, z), (u, v, w), (y * w - z * v, z * u - x * w, x * v - y * u)], _ground(up)
    return np.arctan2(columns[first][second] - columns[second][first], columns[first][first] + columns[second][second])


def _ground(up: int) -> list[int]:
    return [(up + 1) % 3, (up + 2) % 3]


def _turned(vectors: np.ndarray, angles: np.ndarray, up: int) -> np.ndarray:
    (first, second), turned = _ground(up), vectors.copy()
    turned[..., first] = np.cos(angles) * vectors[..., first] - np.sin(angles) * vectors[..., second]
    turned[..., second] = np.sin(angles) * vectors[..., first] + np.cos(angles) * vectors[..., second]
    return turned
