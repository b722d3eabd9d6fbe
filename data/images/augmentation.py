"""Random views of a photograph."""

import numpy as np

from ..stream import SampleContext

GREY = 128


def augment_image(image: np.ndarray, context: SampleContext, shift: float, erase: float) -> np.ndarray:
    """Shifts a square image, and greys out a square. `shift` and `erase` are fractions of its side."""
    side = len(image)
    max_shift = round(shift * side)
    down, right, erased_row, erased_column = context.rng.integers(
        [-max_shift, -max_shift, 0, 0], [max_shift + 1, max_shift + 1, side, side]
    )
    rows = _shifted_indexes(side, down)
    columns = _shifted_indexes(side, right)
    view = image.take(rows, axis=0).take(columns, axis=1)
    radius = round(erase * side) // 2
    view[_around(erased_row, radius), _around(erased_column, radius)] = GREY
    return view


def is_mirrored(index: int, context: SampleContext) -> bool:
    """Mirroring on every other pass, not at random, shows both views in any two (Jordan, arXiv 2404.00498)."""
    return (index + context.epoch) % 2 == 1


def _shifted_indexes(side: int, offset: int) -> np.ndarray:
    """Indexes past either edge are reflected back."""
    return side - 1 - np.abs(side - 1 - np.abs(np.arange(side) + offset))


def _around(centre: int, radius: int) -> slice:
    return slice(max(centre - radius, 0), centre + radius)
