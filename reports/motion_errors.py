"""Measures a freely running motion model's error, beside the zero-velocity baseline of holding the last frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.motion.motion_clip import MotionClip
from ..data.motion.windows import frames_of
from ..kinematics.locomotion import from_frames
from ..kinematics.skeleton import interpolate
from ..models.motion_generator import MotionGenerator
from ..models.motion_schedule import class_vector

PREDICTORS = ("error", "zero_velocity")
MAX_WINDOWS = 256  # in a batch
MAX_VALUES = 2**22  # in a batch of generated frames


@dataclass(frozen=True)
class Protocol:
    """How far ahead the model is judged, how much it is given, and the time between windows, all in `unit`."""

    unit: str
    horizons: tuple[int, ...]
    context: int
    stride: int


FOR_SKELETONS = Protocol("ms", (80, 160, 320, 400, 1000), context=400, stride=200)
FOR_TABLES = Protocol("frames", (2, 4, 8, 10, 25), context=10, stride=5)  # the same, at 25 frames a second


class _Totals:
    """Sums of errors, for each predictor, horizon, and joint or column."""

    def __init__(self, protocol: Protocol, channels: int) -> None:
        self.protocol = protocol
        self.windows = 0
        self.sums = np.zeros((len(PREDICTORS), len(protocol.horizons), channels))
        self.counts = np.zeros(len(protocol.horizons), int)  # of the windows whose clip reaches each horizon

    def add(self, errors: np.ndarray, reached: np.ndarray) -> None:
        self.windows += len(errors)
        self.sums += np.where(reached[:, None, :, None], errors, 0).sum(axis=0, dtype=float)
        self.counts += reached.sum(axis=0)

    def means(self, channel: int | None = None) -> dict[str, Any]:
        sums = self.sums.mean(axis=-1) if channel is None else self.sums[..., channel]
        report: dict[str, Any] = {"examples": self.windows}
        for horizon, count, totals in zip(self.protocol.horizons, self.counts, sums.T, strict=True):
            for predictor, total in zip(PREDICTORS, totals, strict=True):
                report[f"{predictor}_{horizon}{self.protocol.unit}"] = float(total / count) if count else None
        return report


def horizon_errors(model: MotionGenerator, clips: Sequence[MotionClip]) -> dict[str, Any]:
    """Overall and by class, and for a table by column. `examples` counts the windows."""
    protocol = FOR_SKELETONS if model.skeleton else FOR_TABLES
    channels = len(model.skeleton.names) if model.skeleton else model.width
    overall = _Totals(protocol, channels)
    by_class = {name: _Totals(protocol, channels) for name in sorted({clip.class_name for clip in clips})}
    for clip in clips:
        for errors, reached in _window_errors(model, clip, protocol):
            overall.add(errors, reached)
            by_class[clip.class_name].add(errors, reached)
    report = overall.means() | {"by_class": {name: totals.means() for name, totals in by_class.items()}}
    if not model.skeleton:
        names = model.columns if model.columns and len(set(model.columns)) == channels else range(1, channels + 1)
        report["by_column"] = {str(name): overall.means(column) for column, name in enumerate(names)}
    return report


def _window_errors(
    model: MotionGenerator, clip: MotionClip, protocol: Protocol
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (windows, predictors, horizons, joints or columns) errors, and which horizons lie within the clip."""
    frames_a_unit = model.fps / 1000 if model.skeleton else 1
    horizons = np.array(protocol.horizons) * frames_a_unit
    context_frames = max(int(protocol.context * frames_a_unit + 1e-6), 1)
    context_rows = context_frames + (clip.skeleton is not None)  # a frame holds the step from the pose before
    end = (len(clip.frames) - 1) / clip.step + 1e-4
    present = np.arange(context_rows - 1, end - horizons[0], protocol.stride * frames_a_unit)
    batch_size = min(max(MAX_VALUES // (math.ceil(horizons[-1]) * model.width), 1), MAX_WINDOWS)
    for start in range(0, len(present), batch_size):
        now = present[start : start + batch_size, None]
        past = interpolate(clip.frames, (now + np.arange(1 - context_rows, 1)) * clip.step)
        truth = _points(clip, interpolate(clip.frames, np.minimum(now + horizons, end) * clip.step))
        predictions = [_predict(model, clip, past, horizons), past[:, -1:]]
        errors = [np.linalg.norm(_points(clip, rows) - truth, axis=-1) for rows in predictions]
        yield np.stack(errors, axis=1), now + horizons <= end


def _predict(model: MotionGenerator, clip: MotionClip, past: np.ndarray, horizons: np.ndarray) -> np.ndarray:
    """The likeliest rows at each horizon, which may fall between two frames."""
    classes = np.tile(class_vector(model.class_names, clip.class_name), (len(past), 1, 1))
    no_noise = np.zeros((len(past), math.ceil(horizons[-1]), model.width), np.float32)
    future, _ = model.rollout(frames_of(clip, past, model.up_axis), classes, no_noise)
    if clip.skeleton:
        future = from_frames(future, model.up_axis, clip.skeleton.size, past[:, -1])
    time_first = np.concatenate([past[:, -1:], future], axis=1).swapaxes(0, 1)
    return interpolate(time_first, horizons).swapaxes(0, 1)


def _points(clip: MotionClip, rows: np.ndarray) -> np.ndarray:
    """What distances are measured between: joints relative to the root, or each column as a point on a line."""
    if clip.skeleton is None:
        return rows[..., None]
    positions = clip.skeleton.positions(rows)
    return positions - positions[..., :1, :]
