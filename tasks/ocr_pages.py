"""What `ocr_ctc` does for whole pages: it finds their lines, checks the pairs of typed ones, and adapts the finder."""

import contextlib
import functools
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..configs.ocr_ctc import OcrConfig
from ..core.errors import UserError
from ..core.log import log, quiet
from ..data.pages.baselines import Mark, find_baselines, training_crops
from ..data.pages.line_pairs import pair_by_text
from ..data.pages.page_files import PageFiles
from ..data.pages.page_images import marked_page
from ..data.pages.pairing import pair_pages
from ..data.pages.scans import Scan
from ..data.pages.training_pages import TrainingPage, pages_of
from ..data.pages.typed_pages import lines_on
from ..data.splits import evenly_spaced
from ..data.stream import Examples
from ..data.text.lines import LineFormat, TextLine
from ..models.layers.scaling import resize_line
from ..models.line_finder import FinderWeights, LineFinder
from ..models.line_reader import LineReader, frames_in
from ..reports.page_reading import Recognizer
from .task import Stages

MAX_FINDER_PAGES = 100  # the finder adapts to so many, which are held in memory
FINDER_BATCH_SIZE = 4
FINDER_STEPS_PER_PAGE = 30
MIN_FINDER_STEPS, MAX_FINDER_STEPS = 150, 900
SAMPLED_PAGES = 3
# A pair does not fit if the first model's reading differs from it by twice the usual share and this much more.
MISFIT_MARGIN = 0.2
MAX_MISFIT = 0.65
MAX_USUAL_MISFIT = 0.55  # beyond it, the first model cannot read well enough to check anything


def marker(weights: FinderWeights | None = None) -> Mark:
    """The finder is made only when it is first needed. Without `weights` it is the general one."""
    return lambda page: _finder(weights).mark(page)


_finder = functools.lru_cache(maxsize=2)(LineFinder.with_weights)


def recognizer_of(model: LineReader, config: OcrConfig) -> Recognizer:
    read = functools.partial(model.read_words, beam_width=config.beam_width)
    mark = marker(model.finder_weights if config.line_finder == "adapted" else None)
    line_format = LineFormat(model.line_height, resize_line, frames_in)
    batch_size = 4 * config.batch_size  # reading keeps no activations
    return Recognizer(read, mark, line_format, batch_size, knows_pages=model.finder_weights is not None)


def looks_handwritten(files: PageFiles) -> bool:
    """As the general finder sees a few of the pages."""
    with quiet():
        described = pair_pages(evenly_spaced(files.xml, SAMPLED_PAGES), files.images).versions
    mark = marker()
    lines = []
    for scan in evenly_spaced([*map(Scan, described), *files.typed.values()], SAMPLED_PAGES):
        with contextlib.suppress(UserError, OSError):  # it is reported when the data is read
            lines += find_baselines(scan.pixels(), mark)
    return sum(line.length * (line.by_hand - 0.5) for line in lines) >= 0


def adapt_finder(pages: Sequence[TrainingPage], stages: Stages) -> FinderWeights | None:
    pages = evenly_spaced([page for page in pages if page.level_lines], MAX_FINDER_PAGES)
    if not pages:
        return None

    def crops() -> Examples:
        return training_crops([page.marked() for page in pages])

    steps = int(np.clip(FINDER_STEPS_PER_PAGE * len(pages), MIN_FINDER_STEPS, MAX_FINDER_STEPS))
    return stages.fit("line_finder", LineFinder.with_weights, crops, FINDER_BATCH_SIZE, steps).export_weights()


def typed_pages(lines: Sequence[TextLine]) -> list[TrainingPage]:
    return [page for page in pages_of(lines) if page.typed]


def paired_by_reading(page: TrainingPage, recognizer: Recognizer) -> tuple[TrainingPage, list[float]]:
    """Also gives the share of each typed line that differs from what is read in its pair."""
    image = marked_page(page.pixels(), page.lines, recognizer.line_format)
    readings = [one.text for one in recognizer.read_lines(image, page.lines)]
    pairs, misfits = pair_by_text(page.lines, page.texts, readings)
    return replace(page, pairs=pairs), misfits


def check_pairs(pages: Sequence[TrainingPage], recognizer: Recognizer) -> list[TrainingPage]:
    """Pairs the lines anew by what a first model reads, and undoes the pairs that do not fit."""
    read = [paired_by_reading(page, recognizer) for page in pages]
    usual = statistics.median(misfit for _, misfits in read for misfit in misfits)
    if usual > MAX_USUAL_MISFIT:
        log.warning(
            f"The first model cannot read the typed pages (most lines differ by {usual:.0%} or more), so their pairs "
            "stay unchecked. See with --dry_run that they are right, and type more pages or train for longer."
        )
        return list(pages)
    limit = min(2 * usual + MISFIT_MARGIN, MAX_MISFIT)
    return [
        replace(page, pairs=[pair if misfit <= limit else [] for pair, misfit in zip(page.pairs, misfits, strict=True)])
        for page, misfits in read
    ]


def found_and_paired(page: TrainingPage, recognizer: Recognizer) -> TrainingPage:
    return paired_by_reading(replace(page, lines=lines_on(page, recognizer.mark, recognizer.line_format)), recognizer)[
        0
    ]
