"""Brings frames to the model's size and colours. Bytes stay bytes; all else is float32, with NaN for no data."""

import contextlib
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...core.errors import UserError
from .raw_clip import RawClip, strips

BATCH_PIXELS = 2**20  # frames are resized about this many pixels at a time
MIN_SIDE = 2
MAX_SIDE = 512  # of a model's frame
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's weights
Resize = Callable[[np.ndarray, int, int], np.ndarray]  # (count, height, width, channels) to a given height and width


@dataclass
class ClipFacts:
    """What was seen of a clip in its files, before it was resized."""

    size: Sequence[int] = (0, 0)
    dtype: str = ""
    has_colour: bool = False
    minimum: float = math.inf
    maximum: float = -math.inf
    pixels: int = 0
    missing: int = 0  # pixels with no data
    pixel_aspect: float = 1.0


def frame_size_for(sources: Iterable[Iterator[RawClip]], side: int) -> tuple[int, int]:
    """A height and width of about `side` squared pixels, in the median shape that a player gives these sources."""
    ratios = []
    for clips in sources:
        with contextlib.suppress(UserError, OSError, StopIteration):  # decoding the source reports it
            clip = next(clips)
            height, width = next(clip.frames).shape[:2]
            ratios.append(clip.pixel_aspect * width / height)
    stretch = math.sqrt(statistics.median_high(ratios or [1]))
    side = min(side, round(MAX_SIDE / max(stretch, 1 / stretch)))
    height, width = (min(max(round(length), MIN_SIDE), MAX_SIDE) for length in (side / stretch, side * stretch))
    return height, width


def converted_frames(clip: RawClip, color: bool, no_data: float | None, facts: ClipFacts) -> Iterator[np.ndarray]:
    """Each frame as (height, width), or with `color` as (height, width, 3). Fills in `facts` on the way."""
    markers = [value for value in (clip.no_data, no_data) if value is not None]
    facts.pixel_aspect = clip.pixel_aspect
    for number, frame in enumerate(clip.frames, 1):
        if frame.dtype == bool:
            frame = frame * np.uint8(255)
        if facts.dtype and (facts.dtype == "uint8") != (frame.dtype == np.uint8):
            raise UserError(
                f"{clip.name}: its frames' values are of two kinds ({facts.dtype}, and from frame {number} "
                f"{frame.dtype.name}), which have no common scale. Save them all alike."
            )
        facts.dtype = frame.dtype.name
        facts.size = frame.shape[:2]
        facts.pixels += math.prod(facts.size)
        parts = [_convert(strip, color, markers, facts) for strip in strips(frame)]
        yield parts[0] if len(parts) == 1 else np.concatenate(parts)


def _convert(pixels: np.ndarray, color: bool, markers: Sequence[float], facts: ClipFacts) -> np.ndarray:
    known = pixels
    if pixels.dtype != np.uint8 or markers:
        pixels, is_missing = _with_nan(pixels, markers)
        facts.missing += int(np.count_nonzero(is_missing))
        known = pixels[~is_missing]
    if known.size:
        facts.minimum = min(facts.minimum, float(known.min()))
        facts.maximum = max(facts.maximum, float(known.max()))
    if pixels.ndim == 2:
        return np.repeat(pixels[..., None], 3, axis=-1) if color else pixels
    noise = 4 if pixels.dtype == np.uint8 else 0  # of a codec
    facts.has_colour = facts.has_colour or bool((np.ptp(pixels[::8, ::8], axis=-1) > noise).any())
    if color:
        return pixels
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).convert("L"))
    return pixels @ LUMA


def _with_nan(pixels: np.ndarray, markers: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The pixels as float32, and which have no data. A colour has none if all its channels hold a marker."""
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32)
        channels = values.reshape(*values.shape[:2], -1)
        is_missing = np.asarray(~np.isfinite(channels).all(axis=-1))
        for no_data in markers:
            tolerance = 1e-5 if abs(no_data) > 1e10 else 0  # 9.96921e36 and its like are never typed in full
            is_missing |= np.isclose(channels, np.float32(no_data), rtol=tolerance, atol=0).all(axis=-1)
    values[is_missing] = np.nan
    return values, is_missing


def resized_batches(frames: Iterator[np.ndarray], size: Sequence[int], resize: Resize) -> Iterator[np.ndarray]:
    """Frames at `size`, some at a time, so that memory does not grow with a video's length."""
    for shape, same_size in itertools.groupby(frames, np.shape):
        largest_stage = math.prod(map(max, shape, size)) * math.prod(shape[2:])
        while batch := list(itertools.islice(same_size, BATCH_PIXELS // largest_stage + 1)):
            stacked = batch[0][None] if len(batch) == 1 else np.stack(batch)  # a large frame is not copied
            if shape[:2] == tuple(size):
                yield stacked
            else:
                resized = resize(stacked.reshape(*stacked.shape[:3], -1), size[0], size[1])
                yield resized.reshape(len(batch), *size, *shape[2:])
