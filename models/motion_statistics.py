"""What the motion model takes from its training clips before it is trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..kinematics.locomotion import ROOT_FEATURES

SEED_FRAMES = 12
# An entry of a rotation that barely moves must not be scaled up to the size of the others.
MIN_ROTATION_STD = 0.1
MIN_ROTATION_VELOCITY_STD = 0.005


@dataclass(frozen=True)
class MotionStatistics:
    """
    Attributes:
        class_means: (classes, width).
        seed_frames: (classes, SEED_FRAMES, width): a typical excerpt of each class, less its mean, to start from.
        std: (width,).
        velocity_std: (width,): the root mean square change between frames. A channel where it is 0 never moves.
        limits: (2, width): the minimum and maximum of generated frames.
        noise_mixing: (rank, width): turns independent noise into noise that is correlated between channels.
    """

    class_means: np.ndarray
    seed_frames: np.ndarray
    std: np.ndarray
    velocity_std: np.ndarray
    limits: np.ndarray
    noise_mixing: np.ndarray


def motion_statistics(
    clips: Sequence[np.ndarray], labels: Sequence[int], num_classes: int, has_rotations: bool, noise_rank: int | None
) -> MotionStatistics:
    """From clips of (time, width) frames. Every class needs at least one."""
    by_class: list[list[np.ndarray]] = [[] for _ in range(num_classes)]
    for clip, label in zip(clips, labels, strict=True):
        by_class[label].append(clip)
    class_means = np.stack([np.concatenate(group).mean(axis=0, dtype=float) for group in by_class])
    minimum = np.min([clip.min(axis=0) for clip in clips], axis=0)
    maximum = np.max([clip.max(axis=0) for clip in clips], axis=0)
    std = np.concatenate(clips).std(axis=0, dtype=float)
    velocity_std = np.sqrt(np.square(_differences(clips, order=1), dtype=float).mean(axis=0))
    if has_rotations:
        rotations = slice(ROOT_FEATURES, None)
        std[rotations] = np.maximum(std[rotations], MIN_ROTATION_STD)
        moves = velocity_std[rotations] > 1e-6
        velocity_std[rotations] = np.where(moves, np.maximum(velocity_std[rotations], MIN_ROTATION_VELOCITY_STD), 0)
    varies = std > 1e-6 * np.abs(class_means).max(axis=0) + 1e-12
    return MotionStatistics(
        class_means=class_means,
        seed_frames=np.stack([_typical_excerpt(group) for group in by_class]) - class_means[:, None],
        std=np.where(varies, std, 1),
        velocity_std=velocity_std,
        limits=np.stack([minimum - 2 * std, maximum + 2 * std]),
        noise_mixing=_noise_mixing(_differences(clips, order=2), noise_rank),
    )


def _differences(clips: Sequence[np.ndarray], order: int) -> np.ndarray:
    return np.concatenate([np.diff(clip, order, axis=0) for clip in clips])


def _noise_mixing(accelerations: np.ndarray, rank: int | None) -> np.ndarray:
    """A matrix M for which `M.T @ M` is the accelerations' correlation. Independent noise would look like a tremor.

    Without a rank, M is that correlation's square root, which takes time cubic in the width. With one, M is simply
    that many of the accelerations, so it has the correlation of a sample.
    """
    if rank is not None and len(accelerations) > rank:
        accelerations = accelerations[np.linspace(0, len(accelerations) - 1, rank).astype(int)]
    accelerations = accelerations.astype(float)
    accelerations /= np.sqrt(np.square(accelerations).sum(axis=0)) + 1e-30
    if rank is not None:
        return np.pad(accelerations, [(0, rank - len(accelerations)), (0, 0)])
    eigenvalues, eigenvectors = np.linalg.eigh(accelerations.T @ accelerations)
    return eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T


def _typical_excerpt(clips: Sequence[np.ndarray]) -> np.ndarray:
    """Of the clips' excerpts of `SEED_FRAMES`, the one with the median amount of movement."""
    excerpts = []
    for clip in clips:
        if len(clip) < SEED_FRAMES:
            clip = np.pad(clip, [(SEED_FRAMES - len(clip), 0), (0, 0)], "edge")
        excerpts += [clip[start : start + SEED_FRAMES] for start in range(0, len(clip) - SEED_FRAMES + 1, 4)]
    excerpts.sort(key=lambda excerpt: np.abs(np.diff(excerpt, axis=0)).sum())
    return excerpts[len(excerpts) // 2]
