"""Cuts motion clips into the sequences that training sees."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from ...kinematics.locomotion import to_frames
from ...kinematics.skeleton import interpolate
from ..stream import Example, Examples, SampleContext
from .clips import MotionClip
from .mirroring import Mirror

SPEED_CHANGE = 0.2
FADED_SHARE = 0.35
STRIDE = 5  # frames between an epoch's sequences
LEAST_EXAMPLES = 640  # in an epoch: a hundred passes over a small set would teach too little


def frames_of(clip: MotionClip, rows: np.ndarray, up: int) -> np.ndarray:
    """Rows of a clip, already at the model's rate, as the model's frames. Poses give one fewer."""
    return to_frames(rows, up, clip.skeleton.size) if clip.skeleton else rows


def motion_examples(
    clips: Sequence[MotionClip],
    labels: Sequence[int],
    up: int,
    lengths: tuple[int, int],
    training: bool,
    mirror: Mirror | None = None,
    noise: np.ndarray | None = None,
) -> Examples:
    """
    Args:
        lengths: Of a sequence, and of its part that the model sees before it runs freely.
        noise: Each channel's spread of the noise on what the model sees. None turns all augmentation off.
    """
    length, seen = lengths
    counts = np.array([math.ceil(max(clip.length - seen, 1) / STRIDE) for clip in clips])
    if training:  # a class with few frames would hardly be learnt, so it is shown up to a third as often as the largest
        of_class: collections.Counter[int] = collections.Counter()
        for label, count in zip(labels, counts, strict=True):
            of_class[label] += count
        boosts = np.array([max(max(of_class.values()) / 3 / of_class[label], 1) for label in labels])
        counts = np.ceil(counts * boosts * max(LEAST_EXAMPLES / counts.sum(), 1)).astype(int)
    ends = np.cumsum(counts)

    def load(index: int, context: SampleContext | None) -> Example:
        which = int(np.searchsorted(ends, index, side="right"))
        clip, start = clips[which], float(index - ends[which] + counts[which]) * STRIDE
        step, extra = clip.step, int(clip.skeleton is not None)
        if context is not None:
            step *= 1 if noise is None else np.exp(context.rng.uniform(-SPEED_CHANGE, SPEED_CHANGE))
            start = context.rng.uniform(0, max((len(clip.frames) - 1) / step - (seen + length) / 2, 0))
            start = start if clip.skeleton else round(start)
        places = (start + np.arange(length + extra)) * step
        count = max(int(np.count_nonzero(places <= len(clip.frames) - 1 + 1e-3)), 1 + extra)
        rows, example = interpolate(clip.frames, np.minimum(places, places[count - 1])), {}
        if clip.skeleton:
            offsets = np.array(clip.skeleton.offsets, np.float32) / clip.skeleton.size
            if context is not None and mirror is not None and context.rng.random() < 0.5:
                rows, offsets = mirror.of_poses(rows), mirror.of_offsets(offsets)
            example["offsets"] = offsets
        frames = frames_of(clip, rows, up)
        if context is not None and noise is not None and context.rng.random() < FADED_SHARE:
            frames = _recovering(frames, count - extra, seen, context.rng)
        shown = frames[:seen]
        if context is not None and noise is not None:  # a slow error, such as the model's own outputs gather
            shown = shown + noise * context.rng.random() * context.rng.standard_normal(shown.shape, np.float32).cumsum(
                axis=0
            )
        sizes = {"length": np.array(count - extra, np.int32), "label": np.array(labels[which], np.int32)}
        return example | {"frames": frames, "seen": shown.astype(np.float32)} | sizes

    return Examples(int(ends[-1]), load)


def _recovering(frames: np.ndarray, count: int, seen: int, rng: np.random.Generator) -> np.ndarray:
    """The motion faded towards a still pose, and coming back to life in the frames that the model runs freely on.

    Unsure of the timing, a model shrinks every swing a little, and within seconds a run has become a glide. Real
    clips never show it such a state, nor the way back.
    """
    still = frames[:count].mean(axis=0)
    still += rng.uniform(0, 0.5) * (frames[rng.integers(count)] - still)
    fading = rng.uniform(0, 0.95) * np.interp(np.arange(len(frames)), [seen - 1, len(frames) - 1], [1, 0])
    return frames + fading[:, None].astype(np.float32) * (still - frames)
