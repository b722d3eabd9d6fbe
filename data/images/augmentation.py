"""Random views of a photograph."""

import numpy as np

from ..stream import Example, SampleContext, Uniform

GREY = 128


def augment_images(batch: Example, uniform: Uniform, shift: float, erase: float) -> Example:
    """Shifts each square image, and greys out a square of it. `shift` and `erase` are fractions of its side."""
    count, side, _, colours = batch["image"].shape
    margin = round(shift * side)
    tops, lefts, erased_rows, erased_columns = (uniform(4) * np.repeat([2 * margin + 1, side], 2)).astype(int).T
    padded = _reflected(batch["image"], margin)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side, colours), axis=(1, 2, 3))
    views = windows[np.arange(count), tops, lefts, 0]
    if radius := round(erase * side) // 2:
        centres = np.stack([erased_rows, erased_columns], axis=1)
        corners = np.hstack([np.maximum(centres - radius, 0), centres + radius]).tolist()
        for index, (top, left, bottom, right) in enumerate(corners):
            views[index, top:bottom, left:right] = GREY
    return batch | {"image": views}


def _reflected(images: np.ndarray, margin: int) -> np.ndarray:
    """As `np.pad` would, which is slower where the last axis is short."""
    count, side, _, colours = images.shape
    sources = np.pad(np.arange(side), margin, "reflect")
    rows = images.reshape(count, side, -1)
    left, _, right = np.split(colours * sources[:, None] + np.arange(colours), [margin, margin + side])
    rows = np.concatenate([rows.take(left.ravel(), axis=2), rows, rows.take(right.ravel(), axis=2)], axis=2)
    return rows.take(sources, axis=1).reshape(count, len(sources), len(sources), colours)


def is_mirrored(index: int, context: SampleContext) -> bool:
    """Mirroring on every other pass, not at random, shows both views in any two (Jordan, arXiv 2404.00498)."""
    return (index + context.epoch) % 2 == 1
