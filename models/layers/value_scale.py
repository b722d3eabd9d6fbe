"""Maps values in their own units, such as rain in mm/h, to the network's 256 levels and back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from keras import ops

from ..backends import Tensor
from .scaling import array_module

TOP = 255  # the highest level
MU = 255.0  # of the mu-law. Its lowest levels are 46 times finer than linear ones, and its highest 2.2% apart.
SKEWED = 1 / 16  # where the median lies in the range of data that takes the logarithmic scale
MARGIN = 0.1  # of the training range, kept free at the ends of a linear scale
LOG_HEADROOM = 2.0  # a logarithmic scale reaches this many times the training range, for an eighth of its levels
SAMPLED_VALUES = 1_000  # of each block of frames


@dataclass(frozen=True)
class ValueScale:
    """`low` is level 0 and `high` is level 255. In between, the levels are evenly spaced or follow the mu-law."""

    low: float
    high: float
    log: bool = False

    def to_levels(self, values: Tensor) -> Tensor:
        """Bytes. Values beyond an end take its level, and NaN takes level 0."""
        values = ops.cast(values, "float32")
        share = ops.clip((values - self.low) / (self.high - self.low), 0.0, 1.0)
        share = ops.where(ops.isfinite(values), share, 0.0)
        if self.log:
            share = ops.log1p(MU * share) / math.log1p(MU)
        return ops.cast(ops.round(TOP * share), "uint8")

    def to_values(self, levels: Tensor) -> Tensor:
        share = np.linspace(0, 1, TOP + 1)
        if self.log:
            share = np.expm1(share * math.log1p(MU)) / MU
        return ops.take(np.float32(self.low + share * (self.high - self.low)), ops.cast(levels, "int32"), axis=0)

    def __str__(self) -> str:
        return f"{self.low:.6g} to {self.high:.6g}, on a {'logarithmic' if self.log else 'linear'} scale"


def fit_value_scale(blocks: Iterable[np.ndarray], spacing: str, bounds: tuple[float, ...]) -> ValueScale | None:
    """A scale that cuts off no training value, or None if they are all the same or missing.

    Args:
        spacing: "linear", "log", or "auto" for log where most values are small beside the largest.
        bounds: The lowest and the highest value, or nothing to take them from the data.
    """
    low = math.inf
    high = -math.inf
    samples = []
    for block in blocks:
        known = block[np.isfinite(block)]
        if known.size:
            low = min(low, float(known.min()))
            high = max(high, float(known.max()))
            above_floor = known[known > known.min()]  # dry pixels say nothing about how rain is spread
            samples.append(above_floor[:: above_floor.size // SAMPLED_VALUES + 1].astype(np.float32))
    low, high = bounds or (low, high)
    if not low < high:
        return None
    sample = np.concatenate([np.array([high], np.float32), *samples])
    holds_bytes = low >= 0 and TOP / 2 < high <= TOP and not (sample % 1).any()
    is_skewed = np.median(sample) - low < SKEWED * (high - low) and not holds_bytes
    log = spacing == "log" or (spacing == "auto" and bool(is_skewed))
    if bounds:
        return ValueScale(low, high, log)
    if log:
        low = 0.0 if 0 <= low < (high - low) / MU else low
        return ValueScale(low, low + LOG_HEADROOM * (high - low), log=True)
    for white in (1.0, float(TOP)):  # pictures that were saved as other numbers keep their very levels
        if 0 <= low < white / 4 and 3 * white / 4 < high <= white:
            return ValueScale(0.0, white)
    margin = MARGIN * (high - low)
    return ValueScale(max(low - margin, 0.0) if low >= 0 else low - margin, high + margin)


def values_to_frame(images: Tensor, height: int, width: int, crop: bool = False) -> Tensor:
    """Like `scaling.to_frame`, for float (count, height, width, channels) images.

    NaN stands for no data. It enters no average, and a new pixel is NaN where over half of what it covers is.
    """
    xp = array_module(images)
    old_height, old_width, height, width = (
        xp.array(side, "float32") for side in (*xp.shape(images)[1:3], height, width)
    )
    step = xp.minimum(old_height / height, old_width / width)

    def weights(old: Tensor, new: Tensor) -> Tensor:
        """(new, old): a triangle around each new pixel's centre, as wide as two of the larger pixels."""
        kept = xp.maximum(xp.round(step * new), 1.0) if crop else old
        places = xp.arange(old, dtype="float32") + 0.5 - xp.floor((old - kept) / 2)
        centres = (xp.arange(new, dtype="float32")[:, None] + 0.5) * (kept / new)
        triangles = xp.maximum(1 - xp.abs(places - centres) / xp.maximum(kept / new, 1.0), 0.0)
        triangles = xp.where((places > 0) & (places < kept), triangles, 0.0)
        return triangles / xp.sum(triangles, axis=1, keepdims=True)

    def resize(values: Tensor) -> Tensor:
        planes = xp.transpose(values, [0, 3, 1, 2])
        return xp.transpose(
            weights(old_height, height) @ planes @ xp.transpose(weights(old_width, width)), [0, 2, 3, 1]
        )

    is_known = xp.isfinite(images)
    shares = resize(xp.array(is_known, "float32"))
    return xp.where(shares >= 0.5, resize(xp.where(is_known, images, 0.0)) / xp.maximum(shares, 0.5), math.nan)
