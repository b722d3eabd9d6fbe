"""Pages typed as plain text, a line for a line: `page.txt` beside `page.jpg`, or `book-3.txt` beside `book.pdf`."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ..cache import CacheKey, Decoding, cached_arrays
from ..files import ReadOptions, decode_text, digest_file, read_encoded, with_suffix
from ..labels.text_files import find_text_files
from ..labels.usable import normalize_text
from ..splits import evenly_spaced
from ..text.lines import MAX_CHARACTERS, LineFormat, TextLine
from .baselines import Baseline, Mark, find_baselines
from .line_pairs import pair_by_length
from .page_images import described_page, marked_page
from .scans import SCAN_SUFFIXES, TIFF_SUFFIXES, Scan, is_pdf, scans_in
from .training_pages import PageLine, TrainingPage, lengthened
from .xml_files import read_layout

MAX_TYPED_LINES = 2000  # of one page
SAMPLED_TEXTS = 20


def typed_files(files: Sequence[Path]) -> dict[Path, Scan]:
    """The text files with their pages. There are none if most texts have one line, as those of line images do."""
    texts = with_suffix(files, {".txt"})
    if not _have_several_lines(texts):
        return {}
    scans = with_suffix(files, SCAN_SUFFIXES)
    typed = {text: Scan(scan, 1 if is_pdf(scan) else None) for scan, text in find_text_files(scans, texts).items()}
    books = {scan.with_suffix(""): scan for scan in with_suffix(scans, {".pdf", *TIFF_SUFFIXES})}
    for text in texts:
        numbered = re.fullmatch(r"(.+)[-_ ]([0-9]{1,6})(\.gt)?", text.stem)
        if text not in typed and numbered and (book := books.get(text.with_name(numbered[1]))):
            typed[text] = Scan(book, int(numbered[2]))
    return {text: typed[text] for text in texts if text in typed} if _have_several_lines(list(typed)) else {}


def _have_several_lines(texts: Sequence[Path]) -> bool:
    counts = []
    for path in evenly_spaced(texts, SAMPLED_TEXTS):
        with contextlib.suppress(UserError):
            counts.append(len(decode_text(path).strip().splitlines()))
    return sum(count > 1 for count in counts) > counts.count(1)


def read_typed(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    """The lines that are not empty, with their numbers. A tab or a run of spaces, as between columns, is one space."""
    lines = (" ".join(normalize_text(line).split()) for line in read_encoded(path, encoding).splitlines())
    typed = [(number, text) for number, text in enumerate(lines, 1) if text]
    if len(typed) > MAX_TYPED_LINES:
        raise UserError(f"{path}: it is over the limit of {MAX_TYPED_LINES:,} lines. Give each page a file.")
    for number, text in typed:
        if len(text) > MAX_CHARACTERS:
            raise UserError(
                f"{path}, line {number}: it is over the limit of {MAX_CHARACTERS:,} characters. Type a line for a line."
            )
    return typed


def lines_on(page: TrainingPage, mark: Mark, line_format: LineFormat) -> list[Baseline]:
    """Those of its XML, or else those that the finder finds."""
    if page.xml is None:
        return find_baselines(page.scan.pixels(), mark)
    image = described_page(read_layout(page.xml), page.scan.file, line_format)
    return [image.baseline(line) for line in image.courses]


def first_pairs(page: TrainingPage, mark: Mark, line_format: LineFormat) -> Decoding:
    """Has no pixels. Its facts are the page's `geometry`, and a digest of its scan."""
    scans = scans_in(page.scan.file)
    names_no_page = page.file.stem.removesuffix(".gt") == page.scan.file.stem
    if page.scan not in scans or (len(scans) > 1 and names_no_page):
        raise UserError(
            f'{page.file}: "{page.scan.file.name}" has {len(scans):,} pages. Give each typed page a file with its '
            f'number, as in "{scans[-1].stem}.txt".'
        )
    lines = lines_on(page, mark, line_format)
    yield np.zeros(0, np.uint8)
    geometry = replace(page, lines=lines, pairs=pair_by_length(lines, page.texts)).geometry()
    return {"geometry": geometry, "digest": f"{digest_file(page.scan.file)}{page.scan.number or ''}"}


def cut_pairs(
    pages: Sequence[TrainingPage], kind: str, line_format: LineFormat, options: ReadOptions
) -> dict[str, PageLine]:
    """An example for each typed line, by its name. The cache keeps one set of pairs of each `kind`."""
    if not pages:
        return {}

    def cut(page: TrainingPage) -> Decoding:
        paired = page.paired_lines
        image = marked_page(page.pixels(), [*filter(None, paired), *page.other_lines], line_format)
        widths = []
        for line, text in zip(paired, page.texts, strict=True):
            picture = np.full((line_format.height, 1), 255, np.uint8) if line is None else image.picture(line)
            picture = lengthened(picture, text, line_format)
            widths.append(picture.shape[1])
            yield picture.ravel()
        return {"widths": widths}

    def decode() -> Iterator[Decoding]:
        return map(cut, pages)

    files = [file for page in pages for file in (page.file, page.scan.file)]
    settings = [line_format.height, [[page.geometry(), page.typed] for page in pages]]
    entries = cached_arrays(options.cache_dir, CacheKey(kind, files[0], files, settings), len(pages), decode)
    examples = {}
    for page, entry in zip(pages, entries, strict=True):
        if entry.problem:
            raise UserError(entry.problem)
        pictures = np.split(entry.array, np.cumsum(entry.facts["widths"], dtype=int) * line_format.height)
        for (number, text), pair, picture in zip(page.typed, page.pairs, pictures, strict=False):
            name = f"{page.file}#line {number}"
            examples[name] = PageLine(
                (picture.reshape(line_format.height, -1),), text, name, page=page, is_paired=bool(pair)
            )
    return examples


def recut(lines: Sequence[TextLine], cut: Mapping[str, PageLine]) -> list[TextLine]:
    """The lines, with the images of `cut_pairs` for those that it has."""
    return [replace(cut[line.name], text=line.text) if line.name in cut else line for line in lines]
