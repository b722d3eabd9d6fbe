"""Random views of a photograph."""

import numpy as np

from ..stream import SampleContext


def augment_image(
    image: np.ndarray, index: int, context: SampleContext, shift: float, mirror: bool, erase: float
) -> np.ndarray:
    """Shifts a square image by up to `shift` of its side, mirrors it, and greys out a square of side `erase`."""
    side = len(image)
    reach, hole = round(shift * side), round(erase * side)
    down, right, top, left = context.rng.integers([-reach, -reach, 0, 0], [reach + 1, reach + 1, side, side])
    rows, columns = (side - 1 - np.abs(side - 1 - np.abs(np.arange(side) + by)) for by in (down, right))  # reflected
    # Mirroring on every other pass, not at random, shows both views in any two (Jordan, arXiv 2404.00498).
    if mirror and (index + context.epoch) % 2:
        columns = columns[::-1]
    view = image.take(rows, axis=0).take(columns, axis=1)
    view[max(top - hole // 2, 0) : top + hole // 2, max(left - hole // 2, 0) : left + hole // 2] = 128
    return view
