"""Measures how far a freely running motion model strays, beside the error of holding the last frame."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..data.motion.clips import MotionClip
from ..data.motion.windows import frames_of
from ..kinematics.locomotion import from_frames
from ..kinematics.skeleton import interpolate
from ..models.motion_generator import MotionGenerator

# Horizons, context and the time between starts. A table has no clock, so it takes what these are at 25 frames a second.
IN_MILLISECONDS = (80, 160, 320, 400, 1000), 400, 200
IN_FRAMES = (2, 4, 8, 10, 25), 10, 5
WINDOWS_AT_A_TIME = 256


def horizon_errors(model: MotionGenerator, clips: Sequence[MotionClip]) -> dict[str, Any]:
    """Overall and by class, and for a table by column. `examples` counts the windows."""
    (horizons, context, stride), unit = (IN_MILLISECONDS, "ms") if model.skeleton else (IN_FRAMES, "frames")
    frames_a_unit = model.fps / 1000 if model.skeleton else 1
    by_class: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    for clip in clips:
        by_class[clip.class_name] += _errors(
            model, clip, np.array(horizons) * frames_a_unit, context * frames_a_unit, stride * frames_a_unit
        )

    def means(pieces: list[np.ndarray], channels: slice = slice(None)) -> dict[str, Any]:
        errors = np.concatenate(
            [piece[..., channels].mean(axis=-1) for piece in pieces] or [np.zeros((0, 2, len(horizons)))]
        )
        return {"examples": len(errors)} | {
            f"{name}_{horizon}{unit}": float(reached.mean()) if (reached := values[~np.isnan(values)]).size else None
            for horizon, pair in zip(horizons, errors.T, strict=True)
            for name, values in zip(("error", "zero_velocity"), pair, strict=True)
        }

    everything = [piece for pieces in by_class.values() for piece in pieces]
    report = means(everything) | {"by_class": {name: means(pieces) for name, pieces in sorted(by_class.items())}}
    if not model.skeleton:
        names = model.columns if len(set(model.columns or ())) == model.width else range(1, model.width + 1)
        report["by_column"] = {str(name): means(everything, slice(at, at + 1)) for at, name in enumerate(names or ())}
    return report


def _errors(
    model: MotionGenerator, clip: MotionClip, horizons: np.ndarray, context: float, stride: float
) -> Iterator[np.ndarray]:
    """(windows, the model's and the held frame's, horizons, joints or columns), with NaN past the clip's end."""
    last = (len(clip.frames) - 1) / clip.step + 1e-4
    # A pose more gives the first frame its step, so both kinds of clip show the model the same number of frames.
    seen = np.arange(-max(int(context + 1e-6), 1) + (clip.skeleton is None), 1)
    starts = np.arange(-seen[0], last - horizons[0], stride)

    def measure(rows: np.ndarray) -> np.ndarray:
        if clip.skeleton is None:
            return rows[..., None]
        return (places := clip.skeleton.positions(rows)) - places[..., :1, :]

    for first in range(0, len(starts), WINDOWS_AT_A_TIME):
        now = starts[first : first + WINDOWS_AT_A_TIME, None]
        past = interpolate(clip.frames, (now + seen) * clip.step)
        classes = np.tile(model.blend({clip.class_name: 1}), (len(now), 1)).astype(np.float32)
        calm = np.zeros((len(now), int(np.ceil(horizons[-1])), model.width), np.float32)
        future = model.run_on(frames_of(clip, past, model.up_axis), classes, calm).numpy()
        if clip.skeleton:
            future = from_frames(future, model.up_axis, clip.skeleton.size, past[:, -1])
        predicted = interpolate(np.concatenate([past[:, -1:], future], axis=1).swapaxes(0, 1), horizons).swapaxes(0, 1)
        truth = measure(interpolate(clip.frames, np.minimum(now + horizons, last) * clip.step))
        errors = np.stack(
            [np.linalg.norm(measure(guess) - truth, axis=-1) for guess in (predicted, past[:, -1:])], axis=1
        )
        yield np.where((now + horizons <= last)[:, None, :, None], errors, np.nan)
