"""Tells which axes of an array are clips, time, rows, columns and colours."""

import math
from collections.abc import Iterator

import numpy as np

from ...core.errors import UserError
from ..array_files import MAX_CHANNELS
from .raw_clip import RawClip

BLOCK_BYTES = 2**26  # where time comes last, frames are gathered about this much at a time
MAX_ASPECT = 2.5  # few frames are longer than this many times their breadth
CLEARLY = 1.4  # how much more alike two axes must be than two others to count as rows and columns


def array_clips(name: str, array: np.ndarray, order: str, color: bool = False) -> Iterator[RawClip]:
    """The clips of an array, whose axes are as `order` says or as their lengths and content suggest."""
    note = None
    if array.ndim == 4 and array.shape[-2] == 3 and order in ("auto", "time_last") and array.shape[-1] > MAX_CHANNELS:
        array = np.moveaxis(array, -1, 0)  # MATLAB's (height, width, colours, time)
        note = "Time is taken to be the last axis"
    elif order == "time_last" and array.ndim > 2:
        has_colours = array.ndim == 5 or (array.ndim == 4 and array.shape[-1] in (1, 3))
        array = np.moveaxis(array if has_colours else array[..., None], -2, -4)
    elif _colours_precede_rows(array.shape, color):
        array = np.moveaxis(array, -3, -1)
    elif array.ndim == 5 and array.shape[1] == 3 and array.shape[-1] > MAX_CHANNELS:
        array = np.moveaxis(array, 1, -1)  # PyTorch's (clips, colours, time, height, width)
    elif order == "auto" and _time_comes_last(name, array):
        array = np.moveaxis(array[..., None], -2, -4)
        note = "Time is taken to be the last axis (--array_order=clip_first says otherwise)"
    clips = clips_first(name, array, "clip_first" if note or order == "time_last" else order)
    for number, clip in enumerate(clips, 1):
        yield RawClip(f"{name}, clip {number}" if len(clips) > 1 else name, frames_of(clip), note=note)


def clips_first(name: str, array: np.ndarray, order: str) -> np.ndarray:
    """To (clips, time, height, width, colours), from an array in which time precedes the rows."""
    shape = array.shape
    if array.ndim == 5 and shape[2] in (1, 3) and shape[4] > MAX_CHANNELS:
        array = np.moveaxis(array, 2, -1)
    if array.ndim in (3, 4) and shape[-1] > MAX_CHANNELS:
        array = array[..., None]
    if array.ndim not in (4, 5) or array.shape[-1] not in (1, 3, 4) or not array.size:
        raise UserError(
            f"{name}: its shape is {shape}. Expected (time, height, width), with an axis of clips before or after "
            "time, and one of 1 or 3 colours last, if need be."
        )
    if array.ndim == 4:
        return array[None]
    if order == "time_first" or (order == "auto" and _time_comes_first(name, array)):
        return array.swapaxes(0, 1)
    return array


def frames_of(clip: np.ndarray) -> Iterator[np.ndarray]:
    """Of a (time, height, width, colours) array. A mapped file with time last is not swept once for each frame."""
    is_interleaved = abs(clip.strides[0]) < abs(clip.strides[1])
    count = max(BLOCK_BYTES // clip[0].nbytes, 1)
    for start in range(0, len(clip), count):
        block = clip[start : start + count]
        yield from map(without_alpha, np.ascontiguousarray(block) if is_interleaved else block)


def without_alpha(frame: np.ndarray) -> np.ndarray:
    """To (height, width) or (height, width, 3)."""
    return frame if frame.ndim == 2 else frame[..., 0 if frame.shape[-1] < 3 else slice(3)]


def _colours_precede_rows(shape: tuple[int, ...], color: bool) -> bool:
    """(time, 3, height, width) could be three grey clips too, so it takes `--color`."""
    return color and len(shape) == 4 and shape[1] == 3 and shape[-1] > MAX_CHANNELS


def _time_comes_last(name: str, array: np.ndarray) -> bool:
    """Of three axes the middle one is in the frame. Its partner has a like length, and changes as fast along it."""
    if array.ndim not in (3, 4) or min(array.shape[-3:]) <= MAX_CHANNELS or not array.size:
        return False
    first, middle, last = array.shape[-3:]
    if middle == last != first or _ratio(first, middle) > MAX_ASPECT:
        return False
    along_first, along_middle, along_last = _changes_along_axes(array if array.ndim == 3 else array[0])
    evidence_for_last = _ratio(along_last, along_middle) / _ratio(along_first, along_middle)
    if first == middle != last:
        if evidence_for_last > 1 / CLEARLY:
            return True
    elif evidence_for_last < CLEARLY and _ratio(middle, last) <= max(2, _ratio(first, middle)):
        return False
    raise UserError(
        f"{name}: it could be {first} frames of {middle}x{last}, or {last} frames of {first}x{middle}. "
        "Pass --array_order=clip_first or time_first if time precedes the rows, or --array_order=time_last."
    )


def _changes_along_axes(array: np.ndarray) -> list[float]:
    """The mean difference between neighbours along each axis, in the middle of the array."""
    middle = array[tuple(slice(max(side // 2 - 64, 0), side // 2 + 64) for side in array.shape)].astype(np.float32)
    return [_mean_change(middle, axis) for axis in range(3)]


def _mean_change(values: np.ndarray, axis: int) -> float:
    changes = np.abs(np.diff(np.where(np.isfinite(values), values, np.nan), axis=axis))
    return float(np.nansum(changes, dtype=float)) / max(int(np.count_nonzero(~np.isnan(changes))), 1)


def _ratio(one: float, other: float) -> float:
    """Of the larger to the smaller."""
    return math.exp(abs(math.log((one + 1e-30) / (other + 1e-30))))


def _time_comes_first(name: str, array: np.ndarray) -> bool:
    """Neighbours in time look more alike than neighbouring clips."""
    if 1 in array.shape[:2]:
        return array.shape[1] == 1
    sample = array[:12, :12, :: max(array.shape[2] // 64, 1), :: max(array.shape[3] // 64, 1)].astype(np.float32)
    along_first, along_second = (_mean_change(sample, axis) for axis in (0, 1))
    if min(along_first, along_second) >= 0.85 * max(along_first, along_second):
        raise UserError(
            f"{name}: it could be {array.shape[0]} clips of {array.shape[1]} frames, or the other way round. "
            "Pass --array_order=clip_first or --array_order=time_first."
        )
    return along_first < along_second
