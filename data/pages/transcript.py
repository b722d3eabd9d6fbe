"""A page that has been read: what every output is made from. Points are in the pixels of the page as it was read."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .layout import NO_POINTS, Layout
from .scans import Scan


@dataclass(frozen=True)
class PlacedWord:
    text: str
    visual: str  # its characters as they stand from left to right
    corners: np.ndarray  # (4, 2), clockwise from its top left as a reader holds it
    confidence: float


@dataclass(frozen=True, eq=False)
class ReadLine:
    name: str
    text: str
    confidence: float
    words: Sequence[PlacedWord] = ()
    baseline: np.ndarray = field(default_factory=NO_POINTS.copy)
    outline: np.ndarray = field(default_factory=NO_POINTS.copy)
    is_right_to_left: bool = False


@dataclass(frozen=True)
class Transcript:
    """`layout` is the XML that the lines came from, if any, and has them in the same order."""

    scan: Scan
    size: tuple[int, int]  # width and height
    lines: Sequence[ReadLine]  # in reading order
    block_ranges: Sequence[range]
    layout: Layout | None = None

    @property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)

    @property
    def blocks(self) -> list[list[ReadLine]]:
        """The lines that have a place on the page."""
        blocks = ([self.lines[i] for i in block if len(self.lines[i].outline)] for block in self.block_ranges)
        return list(filter(None, blocks))
