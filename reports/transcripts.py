"""Reads the lines and pages of `--input`, and writes their texts as a table, as plain text or into copies of XML."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.atomic import check_outputs, write_bytes, write_text
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.output_guard import Input, guard_outputs, names_folder
from ..data.files import ReadOptions, unreadable
from ..data.images.decoding import read_image, read_in_batches
from ..data.pages.cutting import Framing
from ..data.pages.inputs import Inputs, count_rows, sort_inputs
from ..data.pages.layout import Layout, Line, Prediction
from ..data.pages.page_images import PageImage
from ..data.pages.pairing import XML_SUFFIXES, Page, absolute
from ..data.pages.xml_files import filled_xml, read_layout
from ..data.problems import report_problems
from ..data.splits import evenly_spaced
from ..data.text.lines import LineFormat, scale_line
from .tables import TABLE_SUFFIXES, write_predictions

ROWS_OF_A_PAGE = 6  # an image with this many rows of writing is no line, whatever the model makes of it
LARGE_HEIGHT = 400  # pixels
TRIAL_LINES = 8  # of a page, on which the framings are compared
LITTLE_DOUBT = 0.02
CLEAR_GAIN = 0.6  # a model that learnt from pages must keep the framing of its training


@dataclass(frozen=True)
class Recognizer:
    """A model, as prediction needs it.

    Attributes:
        read: Gives the text, in logical order, and the confidence of each line in `line_format`.
    """

    read: Callable[[list[np.ndarray]], Sequence[tuple[str, float]]]
    line_format: LineFormat
    batch_size: int


@dataclass(frozen=True)
class _Transcript:
    layout: Layout
    predictions: dict[Line, Prediction]  # in reading order

    @property
    def text(self) -> str:
        return "".join(f"{prediction.text}\n" for prediction in self.predictions.values())


def write_transcripts(
    names: Sequence[str], output: str | None, samples: Path, recognizer: Recognizer, options: ReadOptions
) -> None:
    """Without `output`, the table is printed and the pages' copies go into `samples`."""
    inputs = sort_inputs(names)
    if inputs.problems:
        report_problems(inputs.problems, inputs.count, "pages", _common_folder(inputs.sources), options)
    with guard_outputs(lambda: (Input(path, "read through --input") for path in inputs.sources)):
        if inputs.pages:
            _write_pages(inputs, output, samples, recognizer, options)
        else:
            write_predictions(["file", "text", "confidence"], _line_rows(inputs, recognizer, options), output)


def _write_pages(
    inputs: Inputs, output: str | None, samples: Path, recognizer: Recognizer, options: ReadOptions
) -> None:
    target = samples / "pages" if output is None else Path(output).expanduser()
    suffix = "" if output is None or names_folder(output) else target.suffix.lower()
    if suffix and suffix not in (suffixes := (*XML_SUFFIXES, ".txt", *TABLE_SUFFIXES)):
        raise UserError(f"--output={output} must be a folder, or end in one of {listing(suffixes)}.")
    transcripts = _read_pages(inputs, recognizer, options)
    line_rows = _line_rows(inputs, recognizer, options)
    if suffix in XML_SUFFIXES:
        if inputs.count > 1:
            raise UserError(f"--output={output} can hold one page, and --input has more. Name a folder.")
        check_outputs(target)
        [transcript] = transcripts
        write_bytes(target, filled_xml(transcript.layout, transcript.predictions))
    elif suffix == ".txt":
        check_outputs(target)
        texts = [*(transcript.text for transcript in transcripts), *(f"{text}\n" for _, text, _ in line_rows)]
        write_text(target, "\n".join(texts))
    else:
        table = output
        if suffix not in TABLE_SUFFIXES:
            transcripts = _saving(transcripts, _copies(inputs.pages, target))
            table = output and str(target / "lines.csv")
        rows = itertools.chain(_page_rows(transcripts), ([*row, ""] for row in line_rows))
        write_predictions(["file", "text", "confidence", "line"], rows, table)
    if suffix not in TABLE_SUFFIXES:
        log.info(f"Wrote {target}")


def _copies(pages: Sequence[Page], folder: Path) -> dict[Path, Path]:
    """Where each XML file's copy goes. Folders are kept as far as they differ."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --output a folder, or a name that ends in .xml, .txt or .csv.")
    top = _common_folder([page.xml for page in pages])
    copies = {page.xml: folder / absolute(page.xml).relative_to(top) for page in pages}
    check_outputs(*copies.values(), *(path.with_suffix(".txt") for path in copies.values()))
    return copies


def _saving(transcripts: Iterator[_Transcript], copies: dict[Path, Path]) -> Iterator[_Transcript]:
    for transcript in transcripts:
        copy = copies[transcript.layout.path]
        write_bytes(copy, filled_xml(transcript.layout, transcript.predictions))
        write_text(copy.with_suffix(".txt"), transcript.text)
        yield transcript


def _page_rows(transcripts: Iterator[_Transcript]) -> Iterator[list[Any]]:
    for transcript in transcripts:
        for line, prediction in transcript.predictions.items():
            yield [str(transcript.layout.path), prediction.text, round(prediction.confidence, 4), line.name]


def _read_pages(inputs: Inputs, recognizer: Recognizer, options: ReadOptions) -> Iterator[_Transcript]:
    """Holds one page at a time. Those that cannot be read are reported together at the end."""
    problems = []
    for page in inputs.pages:
        try:
            yield _read_page(page, recognizer)
        except UserError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(unreadable(error.filename or page.image, error))
    report_problems(problems, inputs.count - len(problems), "pages", _common_folder(inputs.sources), options)


def _read_page(page: Page, recognizer: Recognizer) -> _Transcript:
    layout = read_layout(page.xml)
    if not layout.lines:
        log.warning(f"{page.xml} has no lines. Unless the page is blank, run a layout analysis that finds them.")
    image = PageImage(layout, page.image, recognizer.line_format)
    if layout.lines and not image.lines:
        raise UserError(f"{page.xml}: none of its lines has a baseline or an outline on the image. Export it again.")
    if placeless := [line.name for line in layout.lines if line not in image.lines]:
        log.warning(f"{page.xml}: these lines have no place on the image, and so no text: {listing(placeless, 5)}")
    lines = list(image.lines)
    framing = _best_framing(image, evenly_spaced(lines, TRIAL_LINES), recognizer)
    if framing is not Framing.BY_INK:
        log.info(f"{page.xml}: its lines are cut {framing.name.lower().replace('_', ' ')}, as that suits the model.")
    read = dict(zip(lines, _read_lines(image, lines, framing, recognizer), strict=True))
    return _Transcript(layout, {line: read.get(line, Prediction("", 0.0)) for line in layout.lines})


def _read_lines(image: PageImage, lines: Sequence[Line], framing: Framing, recognizer: Recognizer) -> list[Prediction]:
    predictions = []
    for start in range(0, len(lines), recognizer.batch_size):
        pictures = [image.picture(line, framing) for line in lines[start : start + recognizer.batch_size]]
        predictions += [Prediction(text, confidence) for text, confidence in recognizer.read(pictures)]
    return predictions


def _best_framing(image: PageImage, lines: Sequence[Line], recognizer: Recognizer) -> Framing:
    """A model that learnt from line images knows only their margins, and misreads letters of another size."""

    @functools.cache
    def doubt(framing: Framing) -> float:
        """The negative log-likelihood of a character. The added 1 keeps a sure reading of nothing from winning."""
        predictions = _read_lines(image, lines, framing, recognizer)
        total = sum(-math.log(max(prediction.confidence, 1e-300)) for prediction in predictions)
        return (total + 1) / (sum(len(prediction.text) for prediction in predictions) + 1)

    if doubt(Framing.BY_INK) < LITTLE_DOUBT:
        return Framing.BY_INK
    best = min(Framing, key=doubt)
    return best if doubt(best) < CLEAR_GAIN * doubt(Framing.BY_INK) else Framing.BY_INK


def _line_rows(inputs: Inputs, recognizer: Recognizer, options: ReadOptions) -> Iterator[list[Any]]:
    def read(path: Path) -> np.ndarray:
        pixels = read_image(path, "L")
        line = scale_line(pixels, path, recognizer.line_format)
        if _is_page(pixels, line, recognizer):
            raise UserError(
                f"{path}: it looks like a whole page, and has no PAGE or ALTO XML that says where its lines are. "
                "Make that with eScriptorium, Transkribus or `tesseract X.png X alto`, and put it beside the image. "
                "See docs/ocr_pages.md."
            )
        return line

    if not inputs.lines:
        return
    for files, lines in read_in_batches(inputs.lines, read, recognizer.batch_size, options, len(inputs.pages)):
        for path, (text, confidence) in zip(files, recognizer.read(lines), strict=True):
            yield [str(path), text, round(confidence, 4)]


def _is_page(pixels: np.ndarray, line: np.ndarray, recognizer: Recognizer) -> bool:
    """A sparse page looks much like a photograph of one word, so there it counts whether the model can read it."""
    rows = count_rows(pixels)
    height, width = pixels.shape
    if rows >= ROWS_OF_A_PAGE:
        return True
    if rows < 2 and (height < LARGE_HEIGHT or width > 3 * height):
        return False
    [(text, confidence)] = recognizer.read([line])
    letters = sum(character.isalnum() for character in text)
    return letters == 0 or (letters < (3 if rows < 3 else 10) and confidence < 0.9)


def _common_folder(files: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([absolute(path).parent for path in files]))
