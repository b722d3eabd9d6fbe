"""A page that is learnt from, with where its lines are, and the examples that are cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..examples import fingerprint
from ..text.lines import LineFormat, TextLine, frames_needed
from .baselines import WORKING_SIZE, Baseline, MarkedPage, usual_size, zoomed
from .line_pairs import Pair
from .page_images import fitted_pixels
from .reading_order import joined
from .scans import Scan
from .xml_files import read_layout


@dataclass(frozen=True, eq=False)
class TrainingPage:
    """Its texts are in its XML, or else typed in a file of their own.

    Attributes:
        file: The one that has its texts.
        xml: The one that gives its lines; None if those were found.
        typed: The lines of a typed text that are not empty, by their numbers there.
        pairs: For each of those, which of `lines` show it.
    """

    file: Path
    scan: Scan
    xml: Path | None
    lines: Sequence[Baseline] = ()
    typed: Sequence[tuple[int, str]] = ()
    pairs: Sequence[Pair] = ()
    scan_digest: str = ""

    @property
    def digest(self) -> str:
        """By which a typed page is known, whatever its files are called."""
        return fingerprint(self.scan_digest, self.typed)

    @property
    def texts(self) -> list[str]:
        return [text for _, text in self.typed]

    @property
    def paired_lines(self) -> list[Baseline | None]:
        return [joined([self.lines[index] for index in pair]) if pair else None for pair in self.pairs]

    @property
    def other_lines(self) -> list[Baseline]:
        paired = {index for pair in self.pairs for index in pair}
        return [line for index, line in enumerate(self.lines) if index not in paired]

    @property
    def level_lines(self) -> list[Baseline]:
        """All that the finder should mark, which is no writing that is turned."""
        lines = list(filter(None, self.paired_lines)) if self.typed else self.lines
        return [line for line in lines if line.length > np.ptp(line.points[:, 1])]

    def marked(self) -> MarkedPage:
        """For the finder to learn from, a little larger than it sees a page. A line that no one typed may be false."""
        zoom = min(1.4 * WORKING_SIZE / usual_size(self.level_lines), 1)
        doubtful = [line.scaled(zoom) for line in self.other_lines] if self.typed else []
        lines = [line.scaled(zoom) for line in self.level_lines]
        return MarkedPage(np.asarray(zoomed(self.pixels(), zoom)), lines, doubtful)

    def pixels(self) -> np.ndarray:
        return self.scan.pixels() if self.xml is None else fitted_pixels(read_layout(self.xml), self.scan.file)[0]

    def geometry(self) -> dict[str, Any]:
        """Its lines and pairs, as JSON holds them."""
        lines = [[line.points.round(1).tolist(), round(line.size, 2), round(line.by_hand, 2)] for line in self.lines]
        return {"lines": lines, "pairs": self.pairs}

    def with_geometry(self, geometry: dict[str, Any]) -> Self:
        lines = [Baseline(np.array(points), size, by_hand) for points, size, by_hand in geometry["lines"]]
        return replace(self, lines=lines, pairs=geometry["pairs"])


@dataclass(frozen=True, slots=True, kw_only=True)
class PageLine(TextLine):
    page: TrainingPage
    is_paired: bool = True  # if not, it is a typed line whose image is blank


def pages_of(lines: Sequence[TextLine]) -> list[TrainingPage]:
    return list(dict.fromkeys(line.page for line in lines if isinstance(line, PageLine)))


def with_images(lines: Sequence[TextLine]) -> list[TextLine]:
    return [line for line in lines if not isinstance(line, PageLine) or line.is_paired]


def lengthened(picture: np.ndarray, text: str, line_format: LineFormat) -> np.ndarray:
    """Adds blank paper until the text has a finite loss. Leaving such a line out would flatter the test's score."""
    width, frames = picture.shape[1], frames_needed(text)
    while line_format.frames_in(width) < frames:
        width += 1
    return np.pad(picture, [(0, 0), (0, width - picture.shape[1])], "edge") if width > picture.shape[1] else picture
