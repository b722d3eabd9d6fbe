"""What every kind of source is decoded to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

STRIP_PIXELS = 2**20  # a larger frame is converted a strip at a time


@dataclass(frozen=True)
class RawClip:
    """A clip as its source holds it.

    Attributes:
        frames: Each is (height, width) or (height, width, 3), in the source's own size and type of number.
        times: When each frame begins, in seconds, once `frames` has run out. Empty for a source with no timestamps.
        no_data: The value that the file itself states for pixels that were not measured.
        note: What was guessed about it, for the log.
        pixel_aspect: How much wider than high a player shows each pixel.
        array: Its array's name in an .npz file.
    """

    name: str
    frames: Iterator[np.ndarray]
    times: list[float] = field(default_factory=list)
    no_data: float | None = None
    note: str | None = None
    pixel_aspect: float = 1.0
    array: str = ""


def strips(frame: np.ndarray) -> list[np.ndarray]:
    """Views of a frame's rows, few enough at a time that converting them takes little memory."""
    rows = max(STRIP_PIXELS // frame.shape[1], 1)
    return [frame[top : top + rows] for top in range(0, len(frame), rows)]
