"""Brings videos of different or varying frame rates to one rate, by their timestamps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

JITTER = 0.35  # of an interval: timestamps this near an even grid were only rounded, as a GIF's or Matroska's are
SAME_RATE = 0.02  # 29.97 frames a second pass for 30
SNAP = 0.1  # of an interval: a moment this near a frame takes that frame
MAX_BLENDED_INTERVALS = 4  # a frame that lasts longer than this many usual ones is a still, and is held
SLOW_PERCENTILE = 90


@dataclass(frozen=True)
class Timing:
    fps: float  # for a varying rate, that of its slow stretches
    times: Sequence[float] | None = None  # each frame's, in seconds, if the rate varies


@dataclass(frozen=True, eq=False)
class Retimed:
    """Stands in for an array of frames. Each is one of `source`, or a blend of two, made when it is asked for."""

    source: np.ndarray
    positions: np.ndarray  # in `source`; 2.25 is a quarter of the way from frame 2 to frame 3

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Retimed(self.source, self.positions[index])
        return np.asarray(Retimed(self.source, self.positions[[index]]))[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        earlier = self.source[np.floor(self.positions).astype(int)]
        later = self.source[np.ceil(self.positions).astype(int)]
        share = (self.positions % 1).astype(np.float32).reshape(-1, *[1] * (self.source.ndim - 1))
        blend = earlier * (1 - share) + later * share
        return np.asarray(np.rint(blend) if self.source.dtype == np.uint8 else blend, dtype or self.source.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.source.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def blended(self) -> int:
        return int(np.count_nonzero(self.positions % 1))


def timing_of(times: Sequence[float]) -> Timing | None:
    if len(times) < 2:
        return None
    intervals = np.diff(times)
    grid = np.linspace(times[0], times[-1], len(times))
    if np.abs(grid - times).max() <= JITTER * intervals.mean():
        return Timing(float(1 / intervals.mean()))
    slow = np.percentile(intervals, SLOW_PERCENTILE, method="lower")
    return Timing(float(1 / intervals[np.abs(intervals / slow - 1) < 0.2].mean()), list(times))


def common_rate(timings: Sequence[Timing]) -> float | None:
    """The rate of the slow videos, as frames can be left out but not made up. A few odd ones do not set it."""
    if not timings:
        return None
    return float(f"{np.percentile([timing.fps for timing in timings], 100 - SLOW_PERCENTILE, method='lower'):.5g}")


def retimed_length(count: int, timing: Timing, fps: float) -> int:
    seconds = (count - 1) / timing.fps if timing.times is None else timing.times[-1] - timing.times[0]
    return int(seconds * fps + SNAP) + 1


def retime(frames: np.ndarray, timing: Timing, fps: float) -> np.ndarray | Retimed:
    """The frames at each `1 / fps` seconds from the first."""
    stride = round(timing.fps / fps)
    if timing.times is None and abs(stride * fps / timing.fps - 1) <= SAME_RATE:
        return frames[::stride]
    times = np.arange(len(frames)) / timing.fps if timing.times is None else np.subtract(timing.times, timing.times[0])
    positions = np.interp(np.arange(retimed_length(len(frames), timing, fps)) / fps, times, np.arange(len(frames)))
    earlier = np.floor(positions + 1e-6).astype(int)
    intervals = np.diff(times, append=times[-1])[earlier]
    is_still = intervals > MAX_BLENDED_INTERVALS / timing.fps
    is_near = np.abs(positions - positions.round()) <= SNAP
    return Retimed(frames, np.where(is_still, earlier, np.where(is_near, positions.round(), positions)))
