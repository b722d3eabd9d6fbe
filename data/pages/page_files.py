"""Tells whether a folder of data holds whole pages, and which files have their lines and texts."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..files import IMAGE_SUFFIXES, walk, with_suffix
from ..labels.finder import FileFinder
from ..labels.listing import DataFolder
from ..labels.options import Kind, LabelOptions
from ..labels.table_rows import TABLE_SUFFIXES, TableReader
from .pairing import XML_SUFFIXES, absolute, layout_files, page_name
from .scans import Scan
from .typed_pages import typed_files

PAGES = Kind("page", XML_SUFFIXES | {".txt"})
TYPED_ONLY = "*.txt"  # as `--labels`


@dataclass(frozen=True)
class PageFiles:
    """The files that give pages their lines and texts. A set of line images has none."""

    xml: Sequence[Path] = ()
    images: Sequence[Path] = ()
    typed: Mapping[Path, Scan] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.xml or self.typed)


def page_files(root: Path, options: LabelOptions) -> PageFiles:
    """`--labels` may choose the XML: by its folders, such as `alto`, by its names, as in `*.gt.xml`, or in a table."""
    files = walk(root.parent if root.is_file() and root.suffix.lower() in TABLE_SUFFIXES else root)
    typed = {} if options.reads_names else typed_files(files)
    xml_files = layout_files(files)
    if not xml_files and not typed:
        return PageFiles()
    scans = with_suffix(files, IMAGE_SUFFIXES)
    labels = None if options.labels in ("folders", TYPED_ONLY) else options.labels
    if labels is not None:
        chosen = {absolute(root / labels), absolute(Path(labels).expanduser())}
        if named := [
            path
            for path in xml_files
            if path.parent.name == labels
            or chosen & {*absolute(path / "_").parents}
            or fnmatch.fnmatch(path.name, labels)
        ]:
            return PageFiles(named, scans)
    if (folder := DataFolder.open(root, PAGES, replace(options, labels=labels))).table:
        finder = FileFinder(folder.root, dict.fromkeys([*xml_files, *typed], ""), PAGES)
        lists_pages = TableReader(files, finder, options, (), []).tables_in(folder.table)
        return PageFiles(xml_files, scans, typed) if lists_pages else PageFiles()
    if labels is not None:
        return PageFiles()
    if typed:
        return PageFiles(xml_files, scans, typed)
    # Lines that were cut out beforehand often have the pages' XML lying about.
    pages = set(map(_bare_name, xml_files))
    texts = set(map(_bare_name, with_suffix(files, {".txt"}))) - pages
    images = list(map(_bare_name, scans))
    has_line_texts = 2 * sum(name in texts for name in images) > len(images)
    has_table = bool(with_suffix(files, {".csv", ".tsv", ".txt", ".json", ".jsonl"}))
    has_listed_lines = has_table and len(images) > 2 * len(pages) and pages.isdisjoint(images)
    return PageFiles() if has_line_texts or has_listed_lines else PageFiles(xml_files, scans)


def _bare_name(path: Path) -> str:
    return page_name(re.sub(r"\.(gt|bin|nrm|dew|raw|alto|page)$", "", path.stem))
