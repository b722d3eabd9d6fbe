"""Reads TIFF frames and stacks with their own values, by the axes that ImageJ, OME and tifffile state."""

import contextlib
import dataclasses
import logging
import math
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ..array_files import MAX_CHANNELS
from ..files import check_pixels
from .arrays import array_clips, frames_of, without_alpha
from .raw_clip import RawClip
from .video_files import animation_frames

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
MIN_IS_BLACK = 1
RGB = 2
ORIENTATION_TAG = 274
GDAL_NODATA_TAG = 42113
STAND_INS_FOR_TIME = {"Z": "Slices", "C": "Channels", "S": "Bands"}  # Q and I are axes with no stated meaning
MAX_BYTES_IN_MEMORY = 2**26  # a larger stack is mapped, through a temporary file if it is compressed


def is_stack(path: Path) -> bool:
    with _open(path) as tiff, _naming_damage(path):
        stacks = _full_size(tiff)
        return len(stacks) > 1 or bool(_outer_axes(stacks[0]))


def tiff_clips(path: Path, array_order: str, color: bool) -> Iterator[RawClip]:
    """A stack is a clip. One with channels or slices beside time has a clip for each."""
    with _open(path) as tiff:
        with _naming_damage(path):
            clips = list(_clips_in(path, tiff, array_order, color))
            stated = tiff.pages.first.tags.valueof(GDAL_NODATA_TAG)
            no_data = None if stated is None else float(stated)
        for clip in clips:
            yield dataclasses.replace(clip, no_data=no_data)


def _clips_in(path: Path, tiff: Any, array_order: str, color: bool) -> Iterator[RawClip]:
    stacks = _full_size(tiff)
    page = stacks[0].keyframe
    is_plain = page.photometric in (MIN_IS_BLACK, RGB) and page.tags.valueof(ORIENTATION_TAG, 1) == 1
    if page.bitspersample <= 8 and not is_plain and not tiff.is_imagej:  # ImageJ's palette only tints a display
        yield RawClip(str(path), animation_frames(path, []))
    elif not any(map(_outer_axes, stacks)):  # pages that were written one by one
        yield RawClip(str(path), (without_alpha(_read(path, stack)) for stack in stacks))
    else:
        for number, stack in enumerate(stacks, 1):
            name = f"{path}, series {number}" if len(stacks) > 1 else str(path)
            yield from _stack_clips(name, _read(path, stack), _outer_axes(stack), array_order, color)


def _stack_clips(name: str, array: np.ndarray, axes: str, order: str, color: bool) -> Iterator[RawClip]:
    """`array` has the outer `axes`, then rows, columns and colours."""
    if len(axes) == 1 and not (order == "time_last" and axes in "QI"):
        note = f"{STAND_INS_FOR_TIME[axes]} are taken for time" if axes in STAND_INS_FOR_TIME else None
        yield RawClip(name, frames_of(array), note=note)
    elif "T" in axes:
        others = axes.replace("T", "")
        array = np.moveaxis(array, axes.index("T"), len(others))
        for index in np.ndindex(array.shape[: len(others)]):
            place = "".join(f", {axis.lower()} {number + 1}" for axis, number in zip(others, index, strict=True))
            yield RawClip(name + place, frames_of(array[index]), note="Each channel, slice or position is a clip")
    else:
        yield from array_clips(name, array[..., 0] if array.shape[-1] == 1 else array, order, color)


def _read(path: Path, stack: Any) -> np.ndarray:
    """(*outer axes, height, width, colours)"""
    sizes = dict(zip(stack.axes, stack.shape, strict=True))
    check_pixels(path, sizes.get("Y", 1) * sizes.get("X", 1))
    if stack.dtype.kind not in "biuf" or not {"Y", "X"} <= sizes.keys():
        raise UserError(f"{path}: it holds no pictures, but other values ({stack.dtype}, {stack.shape}).")
    is_large = math.prod(stack.shape) * stack.dtype.itemsize > MAX_BYTES_IN_MEMORY
    with _naming_damage(path):
        array = stack.asarray(out="memmap" if is_large else None).reshape(stack.shape)
    inner = [stack.axes.index(axis) for axis in _inner_axes(stack)]
    array = np.moveaxis(array, inner, range(-len(inner), 0))
    return array if len(inner) == 3 else array[..., None]


def _inner_axes(stack: Any) -> str:
    has_colours = "S" in stack.axes and stack.shape[stack.axes.index("S")] <= MAX_CHANNELS
    return "YXS" if has_colours else "YX"


def _outer_axes(stack: Any) -> str:
    return "".join(axis for axis in stack.axes if axis not in _inner_axes(stack))


def _full_size(tiff: Any) -> list[Any]:
    """The file's series, without thumbnails."""
    return [stack for stack in tiff.series if not stack.keyframe.is_reduced] or tiff.series[:1]


def _open(path: Path) -> Any:
    import tifffile

    with _naming_damage(path):
        return tifffile.TiffFile(path, _multifile=False)  # OME's metadata could name files outside the data


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    """tifffile only logs that a stack ends early, and goes on with the pages that it has."""

    def collect_errors(record: logging.LogRecord) -> bool:
        if record.thread != thread:  # about another file
            return True
        if record.levelno >= logging.ERROR:
            errors.append(record)
        return False

    thread = threading.get_ident()
    errors: list[logging.LogRecord] = []
    damaged = UserError(f"{path}: the TIFF is cut off or damaged. Copy it again.")
    logger = logging.getLogger("tifffile")
    logger.addFilter(collect_errors)
    try:
        yield
    except UserError:
        raise
    except (ValueError, RuntimeError, LookupError, struct.error):
        raise damaged from None
    finally:
        logger.removeFilter(collect_errors)
    if errors:
        raise damaged
