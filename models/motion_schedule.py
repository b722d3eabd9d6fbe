"""Turns the classes and blends that a take is asked for into each frame's shares of the classes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.errors import UserError, listing

CHANGE_SECONDS = 0.5  # from one motion of a sequence to the next
Motion = str | Mapping[str, float]  # a class, or each class's share


def class_schedule(
    class_names: Sequence[str], stages: Sequence[tuple[Motion, int]], frames: int, fps: float
) -> np.ndarray:
    """(time, classes) shares, up to the end of the last change. A change begins when a stage's frames are over."""
    lengths = [length for _, length in stages]
    if not stages or min(lengths[:-1], default=1) < 1 or (len(stages) > 1 and sum(lengths[:-1]) >= frames):
        raise ValueError(f"Expected stages of 1 frame or more that all begin within {frames}; received {lengths}.")
    vectors = [class_vector(class_names, motion) for motion, _ in stages]
    if len(vectors) == 1:
        return np.array(vectors)
    change = max(round(CHANGE_SECONDS * fps), 1)
    schedule = np.repeat(vectors, [*lengths[:-1], change + 1], axis=0)
    # A Hann window over the frames just past eases into each change, and out of it.
    window = np.hanning(change + 3)[1:-1]
    padded = np.pad(schedule, [(change, 0), (0, 0)], "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, change + 1, axis=0) @ (window / window.sum())


def class_vector(class_names: Sequence[str], motion: Motion) -> np.ndarray:
    """A blend of classes as the network takes it: each class's share, summing to 1."""
    shares = {motion: 1.0} if isinstance(motion, str) else motion
    if unknown := [name for name in shares if name not in class_names]:
        raise UserError(f"There is no class {unknown[0]!r}. The model knows: {listing(class_names, 100)}.")
    if not all(0 <= share < math.inf for share in shares.values()) or not sum(shares.values()):
        raise UserError(f"The shares of a blend must be 0 or more, and not all 0; they are {dict(shares)}.")
    return np.array([shares.get(name, 0) for name in class_names]) / sum(shares.values())
