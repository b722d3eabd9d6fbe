"""Reads a folder of transcribed pages as lines to train on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..files import ReadOptions, digest_file, note_unused, part_of, walk, with_suffix
from ..images.decoding import IMAGE_SUFFIXES
from ..problems import report_problems
from ..splits import Corpus, fingerprint
from ..text.layouts import normalize_text
from ..text.lines import MAX_CHARACTERS, LineFormat, TextLine, frames_needed
from .page_images import PageImage
from .pairing import Page, absolute, layout_files, page_name, pair_pages
from .xml_files import read_layout

CUT_VERSION = 3  # raise it when lines are cut or read differently, so that caches are made anew


@dataclass(frozen=True, slots=True, kw_only=True)
class PageLine(TextLine):
    page: str  # its XML file


def page_files(root: Path, labels: str | None) -> list[Path]:
    """The PAGE and ALTO files that give the data its texts; none if it is a set of line images.

    Args:
        labels: May name the folders whose XML to use, such as `alto`.
    """
    files = walk(root)
    xml_files = layout_files(files)
    if not xml_files:
        return []
    if labels is not None:
        chosen = {absolute(root / labels), absolute(Path(labels).expanduser())}
        return [path for path in xml_files if path.parent.name == labels or chosen & {*absolute(path / "_").parents}]
    # Lines that were cut out beforehand often have the pages' XML lying about.
    pages = set(map(_bare_name, xml_files))
    texts = set(map(_bare_name, with_suffix(files, {".txt"}))) - pages
    images = list(map(_bare_name, with_suffix(files, IMAGE_SUFFIXES)))
    has_line_texts = 2 * sum(name in texts for name in images) > len(images)
    has_table = bool(with_suffix(files, {".csv", ".tsv", ".txt", ".json", ".jsonl"}))
    has_listed_lines = has_table and len(images) > 2 * len(pages) and pages.isdisjoint(images)
    return [] if has_line_texts or has_listed_lines else xml_files


def _bare_name(path: Path) -> str:
    return page_name(re.sub(r"\.(gt|bin|nrm|dew|raw|alto|page)$", "", path.stem))


def read_pages(
    root: Path, xml_files: Sequence[Path], line_format: LineFormat, options: ReadOptions
) -> Corpus[TextLine]:
    """The transcribed lines of `page_files`. Those of one page share a key, and so stay in one split."""
    files = walk(root)
    images = with_suffix(files, IMAGE_SUFFIXES)
    pairing = pair_pages(xml_files, images)
    pages = [_one_version(versions) for versions in pairing.versions.values()]
    if passed_over := [page.xml for versions in pairing.versions.values() for page in versions[1:]]:
        log.info(f"Not read, as another file describes the same page: {listing(passed_over, 3)}")
    if undescribed := [path for path in images if absolute(path) not in pairing.versions]:
        log.warning(f"{len(undescribed):,} images have no XML, and are left out: {listing(undescribed, 3)}")
    note_unused(files, {*images, *xml_files}, "pages, PAGE or ALTO")

    def decode() -> Iterator[Decoding]:
        return (_cut_page(page, line_format) for page in pages)

    sources = [path for page in pages for path in (page.xml, page.image)]
    key = CacheKey("lines of pages", root, sources, [CUT_VERSION, line_format.height])
    entries = cached_arrays(options.cache_dir, key, len(pages), decode)

    problems = list(pairing.problems.values())
    items: list[TextLine] = []
    parts = []
    keys = []
    shapes = []
    for page, entry in zip(pages, entries, strict=True):
        if entry.problem:
            problems.append(entry.problem)
            continue
        problems += entry.facts["problems"]
        lines = list(_lines_of(page, entry, line_format.height))
        items += lines
        parts += [_part(page, root)] * len(lines)
        keys += [entry.facts["digest"]] * len(lines)
        shapes.append(entry.facts["shapes"])
    report_problems(problems, len(items), "lines", root, options)
    if not items:
        raise UserError(f"The pages in {root} have no lines with texts. Export them with their transcriptions.")
    _note_omissions(pages, entries)

    formats = " and ".join(sorted({page.format for page in pages}))
    layout = f"{len(pages):,} page{'s' if len(pages) > 1 else ''} in {formats}, at height {line_format.height}"
    return Corpus(layout, fingerprint(keys, shapes, parts, [line.text for line in items]), items, parts, keys)


def _part(page: Page, root: Path) -> str | None:
    return part_of(page.xml, root, exactly=False) or part_of(page.image, absolute(root), exactly=False)


def _one_version(versions: Sequence[Page]) -> Page:
    best = versions[0]
    for other in versions[1:]:
        if other.merit == best.merit and other.texts != best.texts:
            raise UserError(
                f"{best.xml} and {other.xml} both describe {best.image}, with different texts. Remove one, or "
                f"name the folder of those to use, as in --labels={best.xml.parent.name}."
            )
    return best


def _cut_page(page: Page, line_format: LineFormat) -> Decoding:
    """The pixels of all transcribed lines, end to end."""
    lines = []
    problems = []
    cramped = []
    empty = 0
    layout = read_layout(page.xml)
    image = PageImage(layout, page.image, line_format)
    for line in layout.lines:
        text = normalize_text(line.text)
        place = f"{page.xml}, line {line.element.sourceline}"
        if not text:
            empty += 1
        elif line not in image.lines:
            problems.append(f'{place}: the line "{line.name}" has no baseline or outline on the image.')
        elif len(text) > MAX_CHARACTERS:
            problems.append(f"{place}: the text is over the limit of {MAX_CHARACTERS:,} characters.")
        elif len(text.splitlines()) > 1:
            problems.append(f'{place}: the text of "{line.name}" has several lines. Give each its own.')
        else:
            picture = image.picture(line)
            if line_format.frames_in(picture.shape[1]) < frames_needed(text):
                cramped.append(line.name)
                picture = _lengthened(picture, frames_needed(text), line_format)
            lines.append([line.name, text, picture.shape[1]])
            yield picture.ravel()
    return {
        "digest": digest_file(page.image),
        "shapes": fingerprint(layout.size, [(line.baseline.tolist(), line.outline.tolist()) for line in layout.lines]),
        "lines": lines,
        "problems": problems,
        "cramped": cramped,
        "empty": empty,
    }


def _lengthened(picture: np.ndarray, frames: int, line_format: LineFormat) -> np.ndarray:
    """Adds blank paper until the text has a finite loss. Leaving such a line out would flatter the test's score."""
    width = picture.shape[1]
    while line_format.frames_in(width) < frames:
        width += 1
    return np.pad(picture, [(0, 0), (0, width - picture.shape[1])], "edge")


def _lines_of(page: Page, entry: Entry, height: int) -> Iterator[PageLine]:
    start = 0
    for name, text, width in entry.facts["lines"]:
        picture = entry.array[start : start + height * width].reshape(height, width)
        yield PageLine((picture,), text, f"{page.xml}#{name}", page=str(page.xml))
        start += height * width


def _note_omissions(pages: Sequence[Page], entries: Sequence[Entry]) -> None:
    facts = {page.xml: entry.facts for page, entry in zip(pages, entries, strict=True) if not entry.problem}
    if empty := sum(of_page["empty"] for of_page in facts.values()):
        log.info(f"{empty:,} lines have no text, and are left out.")
    if blank := [xml for xml, of_page in facts.items() if not of_page["lines"]]:
        log.warning(f"{len(blank):,} pages have no lines with texts: {listing(blank, 3)}")
    if cramped := [f"{xml}#{name}" for xml, of_page in facts.items() for name in of_page["cramped"]]:
        log.warning(
            f"{len(cramped):,} lines are too short for their texts, so they cannot be read right: "
            f"{listing(cramped, 3)}. Check them, or raise --line_height."
        )
