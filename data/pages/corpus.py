"""Reads a folder of transcribed pages as lines to train on."""

import collections
import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..corpus import Corpus, join
from ..examples import Row, fingerprint
from ..files import IMAGE_SUFFIXES, ReadOptions, digest_file, walk, with_suffix
from ..labels.finder import FileFinder
from ..labels.listing import DataFolder, list_examples
from ..labels.options import NO_FLAGS, Kind, LabelOptions
from ..labels.parts import folder_parts, folders_of
from ..labels.table_rows import TABLE_SUFFIXES, TableReader
from ..labels.usable import normalize_text
from ..problems import report_problems
from ..text.lines import MAX_CHARACTERS, LineFormat, TextLine, frames_needed
from .page_images import PageImage
from .pairing import XML_SUFFIXES, Page, absolute, layout_files, page_name, pair_pages
from .xml_files import read_layout

PAGES = Kind("page", XML_SUFFIXES)
MIN_TELLING_CHARACTERS = 200  # two pages with fewer may say the same by chance
CUT_VERSION = 4  # raise it when lines are cut or read differently, so that caches are made anew


@dataclass(frozen=True, slots=True, kw_only=True)
class PageLine(TextLine):
    page: str  # its XML file


def page_files(root: Path, options: LabelOptions) -> list[Path]:
    """The PAGE and ALTO files that give the data its texts; none if it is a set of line images.

    `--labels` may choose the XML: by its folders, such as `alto`, by its names, as in `*.gt.xml`, or in a table.
    """
    files = walk(root.parent if root.is_file() and root.suffix.lower() in TABLE_SUFFIXES else root)
    xml_files = layout_files(files)
    if not xml_files:
        return []
    labels = None if options.labels == "folders" else options.labels
    if labels is not None:
        chosen = {absolute(root / labels), absolute(Path(labels).expanduser())}
        if named := [
            path
            for path in xml_files
            if path.parent.name == labels
            or chosen & {*absolute(path / "_").parents}
            or fnmatch.fnmatch(path.name, labels)
        ]:
            return named
    if (folder := DataFolder.open(root, PAGES, options)).table:
        finder = FileFinder(folder.root, dict.fromkeys(xml_files, ""), PAGES)
        return xml_files if TableReader(files, finder, options, (), []).tables_in(folder.table) else []
    if labels is not None:
        return []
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
    path: Path,
    xml_files: Sequence[Path],
    line_format: LineFormat,
    options: ReadOptions,
    label_options: LabelOptions = NO_FLAGS,
) -> Corpus[TextLine]:
    """The transcribed lines of `page_files`. Those of one page are a group, and so stay in one split."""
    if label_options.labels != "folders" and Path(label_options.labels or "").suffix.lower() not in TABLE_SUFFIXES:
        label_options = replace(label_options, labels=None)  # `page_files` has followed it
    folder = DataFolder.open(path, PAGES, label_options)
    images = with_suffix(folder.files, IMAGE_SUFFIXES)
    pairing = pair_pages(xml_files, images)
    if undescribed := [image for image in images if absolute(image) not in pairing.versions]:
        log.warning(f"{len(undescribed):,} images have no XML, and are left out: {listing(undescribed, 3)}")
    versions = {page.xml: page for same in pairing.versions.values() for page in same}
    paired = {*images, *xml_files}
    found = list_examples(
        replace(folder, files=[file for file in folder.files if file not in paired]), list(versions), PAGES
    )
    found.problems += pairing.problems.values()
    pages = _one_for_each_image([versions[xml] for xml in found.files if xml in versions])
    found.rows = [row for row in found.rows if row.file in pages]

    def decode() -> Iterator[Decoding]:
        return (_cut_page(page, line_format) for page in pages.values())

    sources = [source for page in pages.values() for source in (page.xml, page.image)]
    key = CacheKey("lines of pages", folder.root, sources, [CUT_VERSION, line_format.height])
    entries = dict(zip(pages, cached_arrays(options.cache_dir, key, len(pages), decode), strict=True))
    image_folders = folders_of(absolute(folder.root), [page.image for page in pages.values()])
    parts = dict(zip(pages, folder_parts(image_folders, label_options.part_names), strict=True))
    first_with: dict[object, str] = {}  # a page that was scanned or saved twice has the same texts
    decoded = {}
    for xml, entry in entries.items():
        found.problems += entry.facts.get("problems", [])
        is_long = sum(len(text) for _, text, _ in entry.facts.get("lines", [])) >= MIN_TELLING_CHARACTERS
        group = first_with.setdefault(pages[xml].texts if is_long else xml, os.path.relpath(xml, folder.root))
        decoded[xml] = entry.problem or list(_lines_of(Row(xml, "", parts[xml], group), entry, line_format.height))

    def page_line(row: Row, picture: np.ndarray) -> TextLine:
        picture = _lengthened(picture, frames_needed(row.label), line_format)
        return PageLine((picture,), row.label, f"{row.file}#{row.item}", page=str(row.file))

    rows, items = join(found, decoded, page_line)
    report_problems(found.problems, len(items), "lines", folder.root, options)
    if not items:
        raise UserError(f"The pages in {path} have no lines with texts. Export them with their transcriptions.")
    _note_omissions(entries)

    formats = " and ".join(sorted({page.format for page in pages.values()}))
    layout = f"{len(pages):,} page{'s' if len(pages) > 1 else ''} in {formats}, at height {line_format.height}"
    shapes = [entry.facts["shapes"] for entry in entries.values() if not entry.problem]
    return Corpus(layout, rows, items, folder.root, facts={"shapes": shapes})


def _one_for_each_image(pages: Sequence[Page]) -> dict[Path, Page]:
    """By their XML files. Of several for one image the best is read, and equals must agree."""
    versions = collections.defaultdict(list)
    for page in pages:
        versions[page.image].append(page)
    if passed_over := [page.xml for same in versions.values() for page in same[1:]]:
        log.info(f"Not read, as another file describes the same page: {listing(passed_over, 3)}")
    for best, *others in versions.values():
        for other in others:
            if other.merit == best.merit and other.texts != best.texts:
                in_one_folder = best.xml.parent == other.xml.parent
                choice = best.xml.name.replace(best.image.stem, "*") if in_one_folder else best.xml.parent.name
                raise UserError(
                    f"{best.xml} and {other.xml} both describe {best.image}, with different texts. Remove one, or "
                    f"choose those to use, as in --labels={shlex.quote(choice)}"
                )
    return {best.xml: best for best, *_ in versions.values()}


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
    return np.pad(picture, [(0, 0), (0, width - picture.shape[1])], "edge") if width > picture.shape[1] else picture


def _lines_of(page: Row, entry: Entry, height: int) -> Iterator[tuple[Row, np.ndarray]]:
    start = 0
    digest = f"{entry.facts['digest']} {entry.facts['shapes']}"
    seen: collections.Counter[str] = collections.Counter()  # some exporters repeat an id
    for name, text, width in entry.facts["lines"]:
        seen[name] += 1
        item = name if seen[name] == 1 else f"{name} ({seen[name]})"
        yield (
            page._replace(label=text, item=item, digest=digest),
            entry.array[start:][: height * width].reshape(height, -1),
        )
        start += height * width


def _note_omissions(entries: dict[Path, Entry]) -> None:
    facts = {xml: entry.facts for xml, entry in entries.items() if not entry.problem}
    if empty := sum(of_page["empty"] for of_page in facts.values()):
        log.info(f"{empty:,} lines have no text, and are left out.")
    if blank := [xml for xml, of_page in facts.items() if not of_page["lines"]]:
        log.warning(f"{len(blank):,} pages have no lines with texts: {listing(blank, 3)}")
    if cramped := [f"{xml}#{name}" for xml, of_page in facts.items() for name in of_page["cramped"]]:
        log.warning(
            f"{len(cramped):,} lines are too short for their texts, so they cannot be read right: "
            f"{listing(cramped, 3)}. Check them, or raise --line_height."
        )
