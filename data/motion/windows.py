"""Cuts motion clips into the sequences that training sees, and augments them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...kinematics.locomotion import to_frames
from ...kinematics.skeleton import interpolate
from ..stream import Example, Examples, SampleContext
from .mirroring import Mirror
from .motion_clip import MotionClip

STRIDE = 5  # frames between an epoch's sequences
MIN_EXAMPLES = 640  # in an epoch: a hundred passes over a small set would be too few steps
MAX_LOG_SPEED_CHANGE = 0.2
FADE_PROBABILITY = 0.35
MAX_TEMPO_CHANGE = 0.7
TEMPO_FRAMES = 3  # from one random tempo to the next
MAX_LOG_SWING_CHANGE = 0.2
POSTURE_STD = 0.25  # as a share of the difference between two of a sequence's frames


@dataclass(frozen=True)
class Augmentation:
    noise_std: np.ndarray  # for each channel: the largest step of the random walk that is added to the context
    mirrors: Sequence[Mirror | None]  # for each class


def frames_of(clip: MotionClip, rows: np.ndarray, up: int) -> np.ndarray:
    """Rows of a clip, already at the model's rate, as the model's frames. Poses give one fewer."""
    return to_frames(rows, up, clip.skeleton.size) if clip.skeleton else rows


def motion_examples(
    clips: Sequence[MotionClip],
    labels: Sequence[int],
    up: int,
    length: int,
    context_length: int,
    training: bool,
    augmentation: Augmentation | None = None,
    steered_share: float = 0.0,
) -> Examples:
    """Sequences of `length` frames, of which the model is given the first `context_length` before it runs freely.

    An example has the true "frames", the "context" as the model sees it, the "length" that is not padding, the
    "label", and for a skeleton the bones' "offsets". "steered" is 1 for the share of training examples that are given
    key poses.
    """
    counts = np.array([math.ceil(max(clip.length - context_length, 1) / STRIDE) for clip in clips])
    if training:
        counts = _oversample(counts, labels)
    ends = np.cumsum(counts)

    def load(index: int, sample: SampleContext | None) -> Example:
        clip_index = int(np.searchsorted(ends, index, side="right"))
        clip = clips[clip_index]
        is_steered = sample is not None and steered_share > 0 and sample.rng.random() < steered_share
        if sample is None:
            window = _window(clip, float(index - ends[clip_index] + counts[clip_index]) * STRIDE, clip.step, length)
        else:
            window = _random_window(clip, length, context_length, augmentation is not None, is_steered, sample.rng)
        if sample is None or augmentation is None:
            frames = frames_of(clip, window.rows, up)
            context = frames[:context_length]
        else:
            window = _mirror_at_random(window, augmentation.mirrors[labels[clip_index]], sample.rng)
            frames = frames_of(clip, window.rows, up)
            if steered_share and not is_steered:
                frames = _vary_amplitude_and_posture(frames, window.length, sample.rng)
            elif sample.rng.random() < FADE_PROBABILITY:
                frames = _fade_and_recover(frames, window.length, context_length, sample.rng)
            context = _add_drift(frames[:context_length], augmentation.noise_std, sample.rng)
        example = {} if window.offsets is None else {"offsets": window.offsets}
        return example | {
            "frames": frames,
            "context": context.astype(np.float32),
            "length": np.array(window.length, np.int32),
            "label": np.array(labels[clip_index], np.int32),
            "steered": np.array(is_steered, np.float32),
        }

    return Examples(int(ends[-1]), load)


def _oversample(counts: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """Raises each clip's number of sequences, so that every class is shown a third as often as the largest or more."""
    class_counts = np.bincount(labels, counts)
    boosts = np.maximum(class_counts.max() / 3 / class_counts[list(labels)], 1)
    return np.ceil(counts * boosts * max(MIN_EXAMPLES / counts.sum(), 1)).astype(int)


@dataclass(frozen=True)
class _Window:
    rows: np.ndarray  # poses or a table's rows, with the last repeated past the clip's end
    length: int  # the model's frames that lie within the clip
    offsets: np.ndarray | None  # the bones, in skeleton sizes


def _window(clip: MotionClip, start: float, step: float, length: int, lead: np.ndarray | None = None) -> _Window:
    """`lead` gives, for each frame, how many frames ahead of its time it is taken."""
    extra_pose = int(clip.skeleton is not None)  # a frame holds the root's step from the pose before
    times = start + np.arange(length + extra_pose)
    indexes = (times if lead is None else times + np.pad(lead, (extra_pose, 0))) * step
    within_clip = max(int(np.count_nonzero(indexes <= len(clip.frames) - 1 + 1e-3)), 1 + extra_pose)
    rows = interpolate(clip.frames, np.minimum(indexes, indexes[within_clip - 1]))
    offsets = np.array(clip.skeleton.offsets, np.float32) / clip.skeleton.size if clip.skeleton else None
    return _Window(rows, within_clip - extra_pose, offsets)


def _random_window(
    clip: MotionClip, length: int, context_length: int, change_speed: bool, change_tempo: bool, rng: np.random.Generator
) -> _Window:
    """At least half of the frames after the context lie within the clip, if it is long enough."""
    step = clip.step
    if change_speed:
        step *= np.exp(rng.uniform(-MAX_LOG_SPEED_CHANGE, MAX_LOG_SPEED_CHANGE))
    start = rng.uniform(0, max((len(clip.frames) - 1) / step - (context_length + length) / 2, 0))
    lead = _changing_tempo(length, context_length, rng) if change_tempo else None
    return _window(clip, start if clip.skeleton else round(start), step, length, lead)


def _changing_tempo(length: int, context_length: int, rng: np.random.Generator) -> np.ndarray:
    """Hurries and lingers after the context. A steady gait is so easy to predict that key poses would go unheeded."""
    knots = np.arange(context_length - 1, length + TEMPO_FRAMES, TEMPO_FRAMES)
    changes = rng.uniform(-MAX_TEMPO_CHANGE, MAX_TEMPO_CHANGE, len(knots))
    return np.interp(np.arange(length), knots, [0, *changes[1:]]).cumsum()


def _mirror_at_random(window: _Window, mirror: Mirror | None, rng: np.random.Generator) -> _Window:
    if mirror is None or window.offsets is None or rng.random() >= 0.5:
        return window
    return _Window(mirror.of_poses(window.rows), window.length, mirror.of_offsets(window.offsets))


def _add_drift(frames: np.ndarray, noise_std: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds a random walk, like the error that builds up in the model's own outputs."""
    return frames + noise_std * rng.random() * rng.standard_normal(frames.shape, np.float32).cumsum(axis=0)


def _vary_amplitude_and_posture(frames: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """The same motion with wider or narrower swings, about another posture."""
    mean = frames[:length].mean(axis=0)
    one, other = frames[rng.integers(length, size=2)]
    gain = math.exp(rng.uniform(-MAX_LOG_SWING_CHANGE, MAX_LOG_SWING_CHANGE))
    return mean + gain * (frames - mean) + float(rng.normal(0, POSTURE_STD)) * (one - other)


def _fade_and_recover(frames: np.ndarray, length: int, context_length: int, rng: np.random.Generator) -> np.ndarray:
    """Blends the context towards a still pose, and back to the true motion over the frames that are run freely.

    A model that is unsure of the timing shrinks every swing a little, and within seconds a run has become a glide.
    Real clips never show it such a state, nor how to leave it.
    """
    still = frames[:length].mean(axis=0)
    still += rng.uniform(0, 0.5) * (frames[rng.integers(length)] - still)
    fading = rng.uniform(0, 0.95) * np.interp(np.arange(len(frames)), [context_length - 1, len(frames) - 1], [1, 0])
    return frames + fading[:, None].astype(np.float32) * (still - frames)
