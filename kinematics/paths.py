"""Bends a take that goes straight onto a path. Points on the ground are complex numbers, as `on_ground` gives them."""

import cmath

import numpy as np

from .locomotion import MAX_TURN_RATE, on_ground, placed

LOOK_AHEAD_SECONDS = 0.45
MIN_LOOK_AHEAD = 0.3  # in skeleton sizes
SPACING = 0.02  # of a path's points, in skeleton sizes
MIN_PROGRESS = 0.25  # along the path, as a share of the way gone; else a figure could circle a sharp bend for ever
SWAY_SECONDS = 0.5  # what is quicker than this is the gait's sway, and is kept
ARRIVAL_SECONDS = 1.5  # in which the take closes what gap there is to the path's end


def follow_path(
    poses: np.ndarray, course: complex, path: np.ndarray, up: int, size: float, fps: float, start: complex | None = None
) -> np.ndarray | None:
    """The poses up to the path's end, or None if they do not go that far.

    Args:
        course: The unit vector along which the poses go.
        start: Where the figure stood before them, if they continue a motion. It then makes its way to the path.
    """
    trail = on_ground(poses, up)
    trail = (trail - (trail[0] if start is None else start)) / course
    points = evenly_spaced(path if start is None else np.append(start, path), SPACING * size)
    steps = np.diff(trail.real, prepend=0)
    reaches = np.maximum(LOOK_AHEAD_SECONDS * fps * smooth(steps, SWAY_SECONDS * fps, "even"), MIN_LOOK_AHEAD * size)
    pursuit = _pure_pursuit(points, steps, reaches, MAX_TURN_RATE / fps, None if start is None else cmath.phase(course))
    if pursuit is None:
        return None
    places, angles = pursuit
    sway = trail.imag - smooth(trail.imag, SWAY_SECONDS * fps, "odd")
    places += 1j * sway[: len(places)] * np.exp(1j * angles)
    arrival = min(round(ARRIVAL_SECONDS * fps), len(places) - 1)
    places[len(places) - arrival :] += (points[-1] - places[-1]) * np.linspace(0, 1, arrival + 1)[1:]
    return placed(poses[: len(places)], places, angles - cmath.phase(course), up)


def path_length(path: np.ndarray) -> float:
    return float(np.abs(np.diff(path)).sum())


def evenly_spaced(path: np.ndarray, spacing: float) -> np.ndarray:
    distances = np.abs(np.diff(path, prepend=path[0])).cumsum()
    return np.interp(np.linspace(0, distances[-1], int(distances[-1] / spacing) + 2), distances, path)


def distances_to(line: np.ndarray, points: np.ndarray, size: float) -> np.ndarray:
    """How far each of the points lies from a line of straight pieces."""
    from scipy.spatial import KDTree

    line = evenly_spaced(line, SPACING * size)
    return KDTree(np.column_stack([line.real, line.imag])).query(np.column_stack([points.real, points.imag]))[0]


def _pure_pursuit(
    points: np.ndarray, steps: np.ndarray, reaches: np.ndarray, max_turn: float, angle: float | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Pure pursuit: each step is on the arc to the point that lies `reach` further along. Gives places and angles."""
    spacing = path_length(points) / (len(points) - 1)
    gains = np.diff(np.maximum.accumulate(steps.cumsum()).clip(0), prepend=0)
    last = len(points) - 1
    place, progress = points[0], 0.0
    places, angles = [], []
    for step, gain, reach in zip(steps, gains, reaches, strict=True):
        ahead = points[int(progress) : int(progress + reach / spacing) + 2]
        aim = ahead[-1] - place
        if angle is None:
            angle = cmath.phase(points[1] - points[0])
        bearing = cmath.phase(aim * cmath.rect(1, -angle))
        turn = min(max(2 * bearing * step / max(abs(aim), reach / 2), -max_turn), max_turn)
        place += step * cmath.rect(1, angle + turn / 2)
        angle += turn
        places.append(place)
        angles.append(angle)
        progress = max(int(progress) + np.abs(ahead - place).argmin(), progress + MIN_PROGRESS * gain / spacing)
        if progress + step / spacing / 2 >= last:
            return np.array(places), np.array(angles)
    return None


def smooth(values: np.ndarray, frames: float, ends: str) -> np.ndarray:
    """With "odd" ends, the first and last values stay as they are."""
    half = round(2 * frames)
    window = np.hanning(2 * half + 3)[1:-1]
    padded = np.pad(values, half, "reflect", reflect_type=ends)  # type: ignore[call-overload]
    return np.convolve(padded, window / window.sum(), "valid")
