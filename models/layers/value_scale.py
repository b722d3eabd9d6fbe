"""Maps values in their own units, such as rain in mm/h, to the network's 256 levels and back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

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

    def to_levels(self, values: tf.Tensor) -> tf.Tensor:
        """Bytes. Values beyond an end take its level, and NaN takes level 0."""
        values = tf.cast(values, tf.float32)
        share = tf.clip_by_value((values - self.low) / (self.high - self.low), 0.0, 1.0)
        share = tf.where(tf.math.is_finite(values), share, 0.0)
        if self.log:
            share = tf.math.log1p(MU * share) / math.log1p(MU)
        return tf.cast(tf.round(TOP * share), tf.uint8)

    def to_values(self, levels: tf.Tensor) -> tf.Tensor:
        share = np.linspace(0, 1, TOP + 1)
        if self.log:
            share = np.expm1(share * math.log1p(MU)) / MU
        return tf.gather(np.float32(self.low + share * (self.high - self.low)), tf.cast(levels, tf.int32))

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


def values_to_frame(images: tf.Tensor, height: int, width: int, crop: bool = False) -> tf.Tensor:
    """Like `scaling.to_frame`, for float (count, height, width, channels) images.

    NaN stands for no data. It enters no average, and a new pixel is NaN where over half of what it covers is.
    """
    if crop:
        old = tf.shape(images)[1:3]
        step = tf.reduce_min(tf.cast(old, tf.float32) / [height, width])
        kept = tf.maximum(tf.cast(tf.round(step * tf.constant([height, width], tf.float32)), tf.int32), 1)
        start = (old - kept) // 2
        images = images[:, start[0] : start[0] + kept[0], start[1] : start[1] + kept[1]]
    is_known = tf.math.is_finite(images)
    sums = tf.image.resize(tf.where(is_known, images, 0.0), (height, width), antialias=True)
    shares = tf.image.resize(tf.cast(is_known, tf.float32), (height, width), antialias=True)
    return tf.where(shares >= 0.5, sums / shares, math.nan)
