"""Reads one page: takes its lines from its XML or finds them, cuts them out, and places their words."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.errors import UserError, listing
from ..core.log import log
from ..data.pages.baselines import Baseline, Mark, find_baselines
from ..data.pages.cutting import Framing
from ..data.pages.page_images import PageImage, described_page, marked_page
from ..data.pages.pairing import Page
from ..data.pages.reading_order import blocks_of, reading_order
from ..data.pages.scans import Scan
from ..data.pages.transcript import PlacedWord, ReadLine, Transcript
from ..data.pages.xml_files import read_layout
from ..data.splits import evenly_spaced
from ..data.text.direction import line_direction, prevailing_direction
from ..data.text.lines import LineFormat
from ..models.word_positions import Transcription

TRIAL_LINES = 8  # of a page, on which the framings are compared
LITTLE_DOUBT = 0.02
CLEAR_GAIN = 0.6


@dataclass(frozen=True)
class Recognizer:
    """A model, as reading a page needs it.

    Attributes:
        read: Reads a batch of lines in `line_format`.
        mark: Its line finder's.
        knows_pages: Whether it learnt from lines that were cut as they are here.
    """

    read: Callable[[list[np.ndarray]], Sequence[Transcription]]
    mark: Mark
    line_format: LineFormat
    batch_size: int
    knows_pages: bool = False

    def read_by_width(self, picture: Callable[[int], np.ndarray], widths: Sequence[float]) -> list[Transcription]:
        """Lines of like width share a batch, as it takes as long as its widest. They come back in their own order."""
        by_width = iter(np.argsort(widths, kind="stable").tolist())
        read: dict[int, Transcription] = {}
        while batch := list(itertools.islice(by_width, self.batch_size)):
            read |= zip(batch, self.read(list(map(picture, batch))), strict=True)
        return [read[index] for index in range(len(widths))]

    def read_lines(
        self, image: PageImage, lines: Sequence[Any], framing: Framing = Framing.BY_INK
    ) -> list[Transcription]:
        lengths = [image.courses[line].length for line in lines]
        return self.read_by_width(lambda index: image.picture(lines[index], framing), lengths)


def read_described(page: Page, recognizer: Recognizer) -> Transcript:
    """A page whose XML has no lines is read as if it had no XML."""
    layout = read_layout(page.xml)
    if not layout.lines:
        return read_scan(Scan(page.image), recognizer)
    image = described_page(layout, page.image, recognizer.line_format)
    if not image.courses:
        raise UserError(f"{page.xml}: none of its lines has a baseline or an outline on the image. Export it again.")
    if placeless := [line.name for line in layout.lines if line not in image.courses]:
        log.warning(f"{page.xml}: these lines have no place on the image, and so no text: {listing(placeless, 5)}")
    read = _read(image, recognizer, page.xml)
    lines = [replace(read.get(line, ReadLine("", "", 0.0)), name=line.name) for line in layout.lines]
    regions = itertools.groupby(range(len(lines)), lambda index: layout.lines[index].element.getparent())
    blocks = [range(indexes[0], indexes[-1] + 1) for indexes in (list(group) for _, group in regions)]
    return Transcript(Scan(page.image), _size(image), lines, blocks, layout)


def read_scan(scan: Scan, recognizer: Recognizer, found: Sequence[Baseline] | None = None) -> Transcript:
    """`found` are its lines, if they have been found already. Those in which nothing is read are left out."""
    pixels = scan.pixels()
    found = find_baselines(pixels, recognizer.mark) if found is None else found
    image = marked_page(pixels, found, recognizer.line_format)
    read = {baseline: line for baseline, line in _read(image, recognizer, scan).items() if line.text.strip()}
    if not read:
        log.warning(f"{scan}: no writing was found. If it has some, turn it upright, or get a sharper scan.")
    baselines = list(read)
    is_right_to_left = prevailing_direction(line.text for line in read.values()) == "rtl"
    baselines = [baselines[index] for index in reading_order(baselines, is_right_to_left)]
    lines = [replace(read[baseline], name=f"line_{number}") for number, baseline in enumerate(baselines, 1)]
    return Transcript(scan, _size(image), lines, blocks_of(baselines))


def _size(image: PageImage) -> tuple[int, int]:
    return image.pixels.shape[1], image.pixels.shape[0]


def _read(image: PageImage, recognizer: Recognizer, place: object) -> dict[Any, ReadLine]:
    lines = list(image.courses)
    framing = _best_framing(image, evenly_spaced(lines, TRIAL_LINES), recognizer)
    if framing is not Framing.BY_INK:
        log.info(f"{place}: its lines are cut {framing.name.lower().replace('_', ' ')}, as that suits the model.")
    transcriptions = recognizer.read_lines(image, lines, framing)
    direction = prevailing_direction(one.text for one in transcriptions) or "ltr"
    read = {}
    for line, (text, confidence, words) in zip(lines, transcriptions, strict=True):
        placed = [
            PlacedWord(one.text, one.visual, image.corners(line, one.start, one.end), one.confidence) for one in words
        ]
        shapes = image.baseline(line).points, image.courses[line].outline
        read[line] = ReadLine("", text, confidence, placed, *shapes, line_direction(text, direction) == "rtl")
    return read


def _best_framing(image: PageImage, lines: Sequence[Any], recognizer: Recognizer) -> Framing:
    """A model that learnt from line images knows only their margins, and misreads letters of another size."""

    @functools.cache
    def doubt(framing: Framing) -> float:
        """The negative log-likelihood of a character. The added 1 keeps a sure reading of nothing from winning."""
        readings = recognizer.read_lines(image, lines, framing)
        total = sum(-math.log(max(reading.confidence, 1e-300)) for reading in readings)
        return (total + 1) / (sum(len(reading.text) for reading in readings) + 1)

    if recognizer.knows_pages or doubt(Framing.BY_INK) < LITTLE_DOUBT:
        return Framing.BY_INK
    best = min(Framing, key=doubt)
    return best if doubt(best) < CLEAR_GAIN * doubt(Framing.BY_INK) else Framing.BY_INK
