"""Brings values of more than eight bits down to bytes, in the same way for training and for prediction."""

from collections.abc import Sequence

import numpy as np

STRIP_VALUES = 2**20  # a large image is turned into floats a strip at a time


def to_bytes(values: np.ndarray, value_range: Sequence[float]) -> np.ndarray:
    """`value_range` has the values of black and of white. Those beyond are clipped, and NaN is black."""
    black, white = value_range
    pixels = np.empty(values.shape, np.uint8)
    rows = STRIP_VALUES * len(values) // max(values.size, 1) + 1
    for top in range(0, len(values), rows):
        strip = np.nan_to_num(values[top : top + rows].astype(np.float64), nan=black).clip(black, white)
        pixels[top : top + rows] = np.rint((strip - black) / (white - black) * 255)
    return pixels
