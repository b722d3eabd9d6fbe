"""Reads a folder of transcribed pages as lines to train on."""

import collections
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..corpus import Corpus, join
from ..examples import Row, fingerprint
from ..files import IMAGE_SUFFIXES, ReadOptions, digest_file, with_suffix
from ..labels.listing import DataFolder, list_examples
from ..labels.options import NO_FLAGS, LabelOptions
from ..labels.parts import folder_parts, folders_of
from ..labels.table_rows import TABLE_SUFFIXES
from ..labels.usable import normalize_text
from ..problems import report_problems
from ..text.lines import MAX_CHARACTERS, LineFormat, TextLine, frames_needed
from .baselines import Mark
from .page_files import PAGES, TYPED_ONLY, PageFiles
from .page_images import described_page
from .pairing import Page, absolute, pair_pages, texts_digest
from .scans import Scan
from .training_pages import PageLine, TrainingPage, lengthened
from .typed_pages import cut_pairs, first_pairs, read_typed
from .xml_files import read_layout

MIN_TELLING_CHARACTERS = 200  # two pages with fewer may say the same by chance
CUT_VERSION = 6  # raise it when lines are found, cut or read differently, so that caches are made anew


def read_pages(
    path: Path,
    files: PageFiles,
    line_format: LineFormat,
    mark: Mark,
    options: ReadOptions,
    label_options: LabelOptions = NO_FLAGS,
) -> Corpus[TextLine]:
    """The transcribed lines of `page_files`. Those of one page are a group, and so stay in one split.

    Every typed line is an example, with a pair or without, so that the examples depend on the files alone.
    """
    prefers_typed = label_options.labels == TYPED_ONLY
    is_table = Path(label_options.labels or "").suffix.lower() in TABLE_SUFFIXES and not prefers_typed
    if label_options.labels != "folders" and not is_table:
        label_options = replace(label_options, labels=None)  # `page_files` has followed it
    folder = DataFolder.open(path, PAGES, label_options)
    images = with_suffix(folder.files, IMAGE_SUFFIXES)
    pairing = pair_pages(files.xml, images)
    problems = list(pairing.problems.values())
    typed = _typed_pages(files.typed, pairing.versions, prefers_typed, label_options.encoding, problems)
    with_texts = {*pairing.versions, *(absolute(scan.file) for scan in files.typed.values())}
    if bare := [image for image in images if absolute(image) not in with_texts]:
        log.warning(f"{len(bare):,} images have no XML and no typed text, and are left out: {listing(bare, 3)}")
    replaced = {absolute(page.scan.file) for page in typed.values()}
    versions = {page.xml: page for image, same in pairing.versions.items() if image not in replaced for page in same}
    paired = {*images, *files.xml, *files.typed, *(scan.file for scan in files.typed.values())}
    others = [file for file in folder.files if file not in paired]
    found = list_examples(replace(folder, files=others), [*versions, *typed], PAGES)
    found.problems += problems
    pages = _one_for_each_image([versions[file] for file in found.files if file in versions])
    typed = {file: typed[file] for file in found.files if file in typed}
    found.rows = [row for row in found.rows if row.file in pages or row.file in typed]

    described = _read_described(pages, folder.root, line_format, options, found.problems)
    contents = described | _read_typed(typed, folder.root, line_format, mark, options)
    scans = [*(page.image for page in pages.values()), *(absolute(page.scan.file) for page in typed.values())]
    parts = folder_parts(folders_of(absolute(folder.root), scans), label_options.part_names)
    first_with: dict[object, str] = {}  # a page that was scanned or saved twice has the same texts
    decoded: dict[Path, Any] = dict(contents)
    for (file, content), part in zip(contents.items(), parts, strict=True):
        if not isinstance(content, str):
            texts = [line.text for line in content.lines.values()]
            is_long = sum(map(len, texts)) >= MIN_TELLING_CHARACTERS
            group = first_with.setdefault(texts_digest(texts) if is_long else file, os.path.relpath(file, folder.root))
            decoded[file] = [
                (Row(file, line.text, part, group, item, digest=content.digest), line)
                for item, line in content.lines.items()
            ]

    def page_line(row: Row, line: PageLine) -> TextLine:
        """A table may have corrected its text."""
        return replace(line, images=(lengthened(line.images[0], row.label, line_format),), text=row.label)

    rows, items = join(found, decoded, page_line)
    report_problems(found.problems, len(items), "lines", folder.root, options)
    if not items:
        raise UserError(f"The pages in {path} have no lines with texts. Export them with their transcriptions.")
    if blank := [file for file, content in contents.items() if not isinstance(content, str) and not content.lines]:
        log.warning(f"{len(blank):,} pages have no lines with texts: {listing(blank, 3)}")

    formats = " and ".join(sorted({page.format for page in pages.values()}) + ["plain text"] * bool(typed))
    layout = f"{len(contents):,} page{'s' if len(contents) > 1 else ''} in {formats}, at height {line_format.height}"
    shapes = [content.digest.split()[1] for content in described.values() if not isinstance(content, str)]
    return Corpus(layout, rows, items, folder.root, facts={"shapes": shapes})


class _Content(NamedTuple):
    digest: str
    lines: dict[str, PageLine]  # by what the page calls them


def _typed_pages(
    files: Mapping[Path, Scan],
    versions: Mapping[Path, Sequence[Page]],
    prefers_typed: bool,
    encoding: str | None,
    problems: list[str],
) -> dict[Path, TrainingPage]:
    """Those whose texts are not in their XML."""
    pages = {}
    for file, scan in files.items():
        described = next(iter(versions.get(absolute(scan.file), ())), None)
        try:
            xml = described.xml if described and described.lines else None
            page = TrainingPage(file, scan, xml, typed=read_typed(file, encoding))
        except UserError as error:
            problems.append(str(error))
            continue
        if described is None or described.texts is None or prefers_typed:
            pages[file] = page
        elif page.typed and described.texts != texts_digest(page.texts):
            raise UserError(
                f"{described.xml} and {file} have different texts for {scan.file.name}. Choose those to learn from, "
                f"with --labels='{TYPED_ONLY}' or --labels='*{described.xml.suffix}'"
            )
    return pages


def _read_typed(
    pages: Mapping[Path, TrainingPage], root: Path, line_format: LineFormat, mark: Mark, options: ReadOptions
) -> dict[Path, _Content | str]:
    def decode() -> Iterator[Decoding]:
        return (first_pairs(page, mark, line_format) for page in pages.values())

    sources = [file for page in pages.values() for file in (page.file, page.scan.file, page.xml) if file]
    key = CacheKey("lines of typed pages", root, sources, [CUT_VERSION, [page.typed for page in pages.values()]])
    entries = dict(zip(pages, cached_arrays(options.cache_dir, key, len(pages), decode), strict=True)) if pages else {}
    paired = [
        replace(pages[file].with_geometry(entry.facts["geometry"]), scan_digest=entry.facts["digest"])
        for file, entry in entries.items()
        if not entry.problem
    ]
    contents = {file: entry.problem or _Content(entry.facts["digest"], {}) for file, entry in entries.items()}
    for name, line in cut_pairs(paired, "first pairs", line_format, options).items():
        content = contents[line.page.file]
        assert isinstance(content, _Content)
        content.lines[name.rpartition("#")[2]] = line
    return contents


def _read_described(
    pages: Mapping[Path, Page], root: Path, line_format: LineFormat, options: ReadOptions, problems: list[str]
) -> dict[Path, _Content | str]:
    def decode() -> Iterator[Decoding]:
        return (_cut_page(page, line_format) for page in pages.values())

    sources = [source for page in pages.values() for source in (page.xml, page.image)]
    key = CacheKey("lines of pages", root, sources, [CUT_VERSION, line_format.height])
    entries = dict(zip(pages, cached_arrays(options.cache_dir, key, len(pages), decode), strict=True)) if pages else {}
    problems += [problem for entry in entries.values() for problem in entry.facts.get("problems", [])]
    _note_omissions(entries)
    return {xml: entry.problem or _content_of(pages[xml], entry, line_format.height) for xml, entry in entries.items()}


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
    image = described_page(layout, page.image, line_format)
    for line in layout.lines:
        text = normalize_text(line.text)
        place = f"{page.xml}, line {line.element.sourceline}"
        if not text:
            empty += 1
        elif line not in image.courses:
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
        "geometry": TrainingPage(
            page.xml, Scan(page.image), page.xml, [*map(image.baseline, image.courses)]
        ).geometry(),
        "problems": problems,
        "cramped": cramped,
        "empty": empty,
    }


def _content_of(described: Page, entry: Entry, height: int) -> _Content:
    page = TrainingPage(described.xml, Scan(described.image), described.xml).with_geometry(entry.facts["geometry"])
    lines = {}
    start = 0
    seen: collections.Counter[str] = collections.Counter()  # some exporters repeat an id
    for name, text, width in entry.facts["lines"]:
        seen[name] += 1
        item = name if seen[name] == 1 else f"{name} ({seen[name]})"
        picture = entry.array[start:][: height * width].reshape(height, -1)
        lines[item] = PageLine((picture,), text, f"{page.file}#{item}", page=page)
        start += height * width
    return _Content(f"{entry.facts['digest']} {entry.facts['shapes']}", lines)


def _note_omissions(entries: dict[Path, Entry]) -> None:
    facts = {xml: entry.facts for xml, entry in entries.items() if not entry.problem}
    if empty := sum(of_page["empty"] for of_page in facts.values()):
        log.info(f"{empty:,} lines have no text, and are left out.")
    if cramped := [f"{xml}#{name}" for xml, of_page in facts.items() for name in of_page["cramped"]]:
        log.warning(
            f"{len(cramped):,} lines are too short for their texts, so they cannot be read right: "
            f"{listing(cramped, 3)}. Check them, or raise --line_height."
        )
