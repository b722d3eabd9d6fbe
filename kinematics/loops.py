"""Cuts a loop out of a longer take: between the two moments that are most alike, with a cross-fade over the seam."""

import numpy as np

from .locomotion import MIN_TRAVEL, TURN, from_frames, on_ground, placed, to_frames
from .skeleton import Skeleton

SEARCH_SECONDS = 8  # in which a loop may begin
FADE_SECONDS = 0.5
MAX_STRETCH = 0.25  # a loop's length is within this share of what was asked for,
MAX_STRETCH_SECONDS = 0.75  # and within this time, which is over half a stride
VELOCITY_SECONDS = 0.15  # two moments are compared by their poses, and by where they would be this much later
MIN_TRAVEL_A_ROUND = 0.03  # in skeleton sizes; less is the error of guessing the step across the seam
SWAY_SECONDS = 0.4  # a loop on a treadmill keeps the root's motion that is quicker than this


def frames_to_search(frames: int, starts: int, fps: float) -> int:
    """How long a take must be for a loop of about `frames` that begins in its first `starts`."""
    return starts + frames + round((MAX_STRETCH_SECONDS + FADE_SECONDS) * fps) + 3


def loop_of_rows(rows: np.ndarray, features: np.ndarray, frames: int, starts: int, fps: float) -> np.ndarray:
    """About `frames` rows whose last leads to the first. Row n is still about the take's row n.

    Args:
        features: (time, n): what the rows are compared by.
    """
    velocities = np.gradient(features, axis=0)
    start, length = _best_cut(np.hstack([features, VELOCITY_SECONDS * fps * velocities]), frames, starts, fps)
    fade = min(round(FADE_SECONDS * fps), length)
    shares = np.cos(np.linspace(0, np.pi / 2, fade + 2)[1:-1, None]) ** 2
    loop = rows[start : start + length].copy()
    loop[:fade] += shares * (rows[start + length : start + length + fade] - loop[:fade])
    # The file's ends are put at a calm moment, where a player that drops or repeats a frame shows least.
    speeds = np.roll(np.linalg.norm(velocities[start : start + length], axis=1), start)
    return np.roll(loop, start - speeds[: max(fade, 1)].argmin(), axis=0)


def loop_of_poses(
    skeleton: Skeleton, poses: np.ndarray, frames: int, starts: int, up: int, fps: float, in_place: bool
) -> np.ndarray:
    """It ends with the heading that it began with. Unless in place, each round starts where the last one ended."""
    joints = skeleton.positions(poses[1:], with_ends=True)
    joints -= joints[:, :1] * (np.arange(3) != up)
    loop = loop_of_rows(to_frames(poses, up, skeleton.size), joints.reshape(len(joints), -1), frames, starts, fps)
    loop[:, TURN] -= ((loop[:, TURN].sum(dtype=float) + np.pi) % (2 * np.pi) - np.pi) / len(loop)
    looped = from_frames(loop, up, skeleton.size, poses[0])
    trail = on_ground(looped, up) - on_ground(poses[0], up)
    if in_place:
        from scipy.ndimage import gaussian_filter1d

        travel = trail[-1]
        trail -= travel * np.arange(1, len(trail) + 1) / len(trail)
        if abs(travel) > MIN_TRAVEL * skeleton.size * len(trail) / fps:  # a standing figure's feet would slide by this
            trail -= gaussian_filter1d(trail, SWAY_SECONDS * fps, mode="wrap")
    return placed(looped, trail, 0, up)


def with_closing_pose(loop: np.ndarray, size: float) -> np.ndarray:
    """Adds the first pose of the next round, for players that take a clip's first and last keys for one moment."""
    closing = loop[0].copy()
    steps = np.diff(loop[:, :3], axis=0)
    if len(steps):
        travel = loop[-1, :3] + (steps[0] + steps[-1]) / 2 - loop[0, :3]
        closing[:3] += travel * (np.abs(travel) > MIN_TRAVEL_A_ROUND * size)
    return np.vstack([loop, closing])


def _best_cut(features: np.ndarray, frames: int, starts: int, fps: float) -> tuple[int, int]:
    """The start and length whose ends differ least. Of equally good lengths, the one nearer to `frames` wins."""
    stretch = int(min(MAX_STRETCH * frames, MAX_STRETCH_SECONDS * fps))
    lengths = np.arange(frames - stretch, frames + stretch + 1)
    gaps = np.stack(
        [np.linalg.norm(features[length : length + starts] - features[:starts], axis=1) for length in lengths]
    )
    gaps = (gaps + 1e-9) * (1 + 2 * np.abs(lengths[:, None] / frames - 1))
    row, start = np.unravel_index(gaps.argmin(), gaps.shape)
    return int(start), int(lengths[row])
