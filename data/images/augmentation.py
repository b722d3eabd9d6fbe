"""Random views of a photograph."""

import numpy as np

from ..stream import Example, SampleContext, Uniform

GREY = 128


def augment_images(batch: Example, uniform: Uniform, shift: float, erase: float) -> Example:
    """Shifts each square image, and greys out a square of it. `shift` and `erase` are fractions of its side."""
    count, side, _, colours = batch["image"].shape
    margin = round(shift * side)
    tops, lefts, erased_rows, erased_columns = (uniform(4) * np.repeat([2 * margin + 1, side], 2)).astype(int).T
    padded = np.pad(batch["image"], [(0, 0), (margin, margin), (margin, margin), (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side, colours), axis=(1, 2, 3))
    views = windows[np.arange(count), tops, lefts, 0]
    if radius := round(erase * side) // 2:
        for view, row, column in zip(views, erased_rows.tolist(), erased_columns.tolist(), strict=True):
            view[max(row - radius, 0) : row + radius, max(column - radius, 0) : column + radius] = GREY
    return batch | {"image": views}


def is_mirrored(index: int, context: SampleContext) -> bool:
    """Mirroring on every other pass, not at random, shows both views in any two (Jordan, arXiv 2404.00498)."""
    return (index + context.epoch) % 2 == 1
