"""Reads the lines and pages of `--input`, one page at a time, and writes their texts as `--output` says."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..core.atomic import atomic_write, check_outputs, write_bytes, write_text
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.output_guard import Input, guard_outputs, names_folder
from ..core.pictures import save_png
from ..data.files import ReadOptions, unreadable
from ..data.images.decoding import read_in_batches
from ..data.pages.baselines import Baseline, find_baselines, is_page, may_be_page
from ..data.pages.inputs import sort_inputs
from ..data.pages.layout import Prediction
from ..data.pages.pairing import XML_SUFFIXES, Page, absolute
from ..data.pages.scans import Scan
from ..data.pages.transcript import Transcript
from ..data.pages.xml_files import filled_xml
from ..data.problems import report_problems
from ..data.text.lines import read_line
from .page_markup import HOCR_END, HOCR_START, alto_xml, hocr_page, page_xml
from .page_reading import Recognizer, read_described, read_scan
from .tables import TABLE_SUFFIXES, write_predictions

SORTED_BATCHES = 16  # of line images are held at a time
PLACED_SUFFIXES = (*sorted(XML_SUFFIXES), ".hocr", ".pdf")  # of the forms that say where on a page the text is


def write_transcripts(
    names: Sequence[str],
    output: str | None,
    samples: Path,
    recognizer: Recognizer,
    options: ReadOptions,
    xml_format: str = "auto",
) -> None:
    """Without `output`, the table is printed and the pages' files go into `samples`."""
    target = samples / "pages" if output is None else Path(output).expanduser()
    suffix = "" if output is None or names_folder(output) else target.suffix.lower()
    if suffix:
        check_outputs(target)
    if suffix and suffix not in (suffixes := (".txt", *PLACED_SUFFIXES, *TABLE_SUFFIXES)):
        raise UserError(f"--output={output} must be a folder, or end in one of {listing(suffixes, 20)}.")
    inputs = sort_inputs(names)
    source = _common_folder(inputs.sources)
    report_problems(inputs.problems, len(inputs.items), "pages", source, options)
    with guard_outputs(lambda: (Input(path, "read through --input") for path in inputs.sources)):
        if suffix:
            check_outputs(target)  # again, as a page's XML and image may lie beside what was named
        pages, lines = _pages_and_lines(inputs.items, recognizer, all_are_pages=suffix in PLACED_SUFFIXES)
        line_rows = _line_rows(lines, recognizer, options, len(pages))
        if not pages:
            write_predictions(["file", "text", "confidence"], line_rows, output)
            return
        transcripts = _read_pages(pages, recognizer, options, source, len(lines))
        if suffix in XML_SUFFIXES:
            if len(pages) > 1:
                raise UserError(f"--output={output} can hold one page, and --input has more. Name a folder.")
            [page] = transcripts
            write_bytes(target, _xml_of(page, page.scan.file.name, xml_format))
        elif suffix == ".txt":
            texts = [*(page.text for page in transcripts), *(f"{text}\n" for _, text, _ in line_rows)]
            write_text(target, "\n".join(texts))
        elif suffix == ".hocr":
            with atomic_write(target) as draft, draft.open("wb") as file:
                file.writelines(
                    itertools.chain([HOCR_START], map(hocr_page, transcripts, itertools.count()), [HOCR_END])
                )
        elif suffix == ".pdf":
            from .searchable_pdf import write_pdf  # which loads large libraries

            write_pdf(target, transcripts)
        else:
            if not suffix:
                transcripts = _saving(transcripts, _xml_paths(pages, target), xml_format)
            rows = itertools.chain(_page_rows(transcripts), ([*row, "", ""] for row in line_rows))
            table = output if suffix else output and str(target / "lines.csv")
            write_predictions(["file", "text", "confidence", "line", "page"], rows, table)
    if suffix not in TABLE_SUFFIXES:
        log.info(f"Wrote {target}")


Pages = dict[Page | Scan, list[Baseline] | None]  # each with its lines, where those have been found already


def _pages_and_lines(
    items: Iterable[Page | Scan], recognizer: Recognizer, all_are_pages: bool
) -> tuple[Pages, list[Path]]:
    """The finder tells which of the single images are pages."""
    pages: Pages = {}
    lines = []
    for item in items:
        if all_are_pages or isinstance(item, Page) or item.number:
            pages[item] = None
            continue
        with contextlib.suppress(UserError, OSError):  # it is reported when it is read as a line
            if may_be_page(*item.stored_size()):
                pixels = item.pixels()
                if is_page(found := find_baselines(pixels, recognizer.mark), len(pixels)):
                    pages[item] = found
        if item not in pages:
            lines.append(item.file)
    return pages, lines


def _read_pages(
    pages: Pages, recognizer: Recognizer, options: ReadOptions, source: Path, other_inputs: int
) -> Iterator[Transcript]:
    """Those that cannot be read are reported together at the end."""
    problems = []
    for page, found in tqdm(pages.items(), "Reading", unit="page", leave=False, disable=None, delay=1):
        try:
            yield read_described(page, recognizer) if isinstance(page, Page) else read_scan(page, recognizer, found)
        except UserError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(unreadable(error.filename or source, error))
    report_problems(problems, len(pages) + other_inputs - len(problems), "pages", source, options)


def _line_rows(files: Sequence[Path], recognizer: Recognizer, options: ReadOptions, pages: int) -> Iterator[list[Any]]:
    def read(path: Path) -> np.ndarray:
        return read_line(path, recognizer.line_format)

    at_once = SORTED_BATCHES * recognizer.batch_size
    for paths, lines in read_in_batches(files, read, at_once, options, pages) if files else ():
        readings = recognizer.read_by_width(lines.__getitem__, [line.shape[1] for line in lines])
        for path, (text, confidence, _) in zip(paths, readings, strict=True):
            yield [str(path), text, round(confidence, 4)]


def _page_rows(transcripts: Iterator[Transcript]) -> Iterator[list[Any]]:
    for page in transcripts:
        file = page.layout.path if page.layout else page.scan.file
        for line in page.lines:
            yield [str(file), line.text, round(line.confidence, 4), line.name, page.scan.number or 1]


def _xml_of(page: Transcript, image_name: str, xml_format: str) -> bytes:
    """A copy of the page's own XML, unless it has none or another format is asked for."""
    if page.layout is None or xml_format not in ("auto", page.layout.format.lower()):
        return (page_xml if xml_format == "page" else alto_xml)(page, image_name)
    read = zip(page.layout.lines, page.lines, strict=True)
    return filled_xml(page.layout, {line: Prediction(one.text, one.confidence) for line, one in read})


def _xml_paths(pages: Pages, folder: Path) -> dict[Path | Scan, Path]:
    """Where each page's XML goes, by the file that it copies or by its scan. Folders are kept as far as they differ."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --output a folder, or a name that ends in .xml, .txt or .csv.")
    names: dict[Path | Scan, Path] = {}
    for page in pages:
        if isinstance(page, Scan):
            names[page] = page.file.with_name(f"{page.stem}.xml")
        else:
            names[page.xml if page.lines else Scan(page.image)] = page.xml
    if shared := [name for name, count in collections.Counter(names.values()).items() if count > 1]:
        alike = listing(page for page, name in names.items() if name == shared[0])
        raise UserError(f"The texts of {alike} would have one name. Rename a file, or read them one at a time.")
    top = _common_folder(names.values())
    paths = {page: folder / absolute(name).relative_to(top) for page, name in names.items()}
    check_outputs(*paths.values(), *(path.with_suffix(".txt") for path in paths.values()))
    return paths


def _saving(transcripts: Iterator[Transcript], paths: dict[Path | Scan, Path], xml_format: str) -> Iterator[Transcript]:
    """XML describes an image, so a page of a PDF or a TIFF is saved as one."""
    for page in transcripts:
        path = paths[page.layout.path if page.layout else page.scan]
        image = page.scan.file
        if page.scan.number:
            save_png(image := path.with_suffix(".png"), page.scan.pixels(None))
        write_bytes(path, _xml_of(page, image.name, xml_format))
        write_text(path.with_suffix(".txt"), page.text)
        yield page


def _common_folder(files: Iterable[Path]) -> Path:
    return Path(os.path.commonpath([absolute(path).parent for path in files]))
