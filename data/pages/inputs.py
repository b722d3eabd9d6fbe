"""Sorts what `--input` names into pages with XML, and scans without."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import named_inputs, unreadable, with_suffix
from .pairing import IMAGE_FOLDERS, XML_SUFFIXES, Page, absolute, files_near, layout_files, page_name, pair_pages
from .scans import SCAN_SUFFIXES, Scan, is_pdf, scans_in

XML_FOLDERS = re.compile(r"(page|alto)?[ _-]?(xml)?|ocr-d-.*", re.IGNORECASE)


@dataclass(frozen=True)
class Inputs:
    """What there is to read.

    Attributes:
        items: In the order of their files. A scan is a page, or perhaps the image of one line.
        sources: All files that were found, some perhaps only beside what was named.
    """

    items: list[Page | Scan]
    sources: list[Path]
    problems: list[str]


def sort_inputs(names: Sequence[str]) -> Inputs:
    files = named_inputs(names, SCAN_SUFFIXES | XML_SUFFIXES, "images, PDFs or pages")
    singled_out = {Path(name).expanduser() for given in names for name in (given, *given.split(","))}
    scanned = [path for path in files if path.suffix.lower() not in XML_SUFFIXES]
    images = [path for path in scanned if not is_pdf(path)]
    given = list(dict.fromkeys([*layout_files(files), *with_suffix(sorted(singled_out & {*files}), XML_SUFFIXES)]))
    nearby = _xml_near(images, given)
    pairing = pair_pages([*given, *nearby], images)

    wanted = {*map(absolute, images), *given}
    pages = []
    for image, versions in pairing.versions.items():
        if named := [page for page in versions if page.xml in singled_out]:
            pages += named
        elif image in wanted or any(page.xml in wanted for page in versions):
            pages.append(versions[0])
            if len(versions) > 1:
                log.info(f"Reading {versions[0].xml}, and not {listing(page.xml for page in versions[1:])}")
    # A page whose XML is broken is no line, and the XML of other pages is not this command's business.
    image_names = {page_name(path.name) for path in images}
    broken = [path for path in pairing.problems if path in wanted or page_name(path.name) in image_names]
    taken = {page_name(path.name) for path in broken}
    problems = [pairing.problems[path] for path in broken]
    items: list[Page | Scan] = [*pages]
    for path in scanned:
        if is_pdf(path) or (absolute(path) not in pairing.versions and page_name(path.name) not in taken):
            try:
                items += scans_in(path)
            except UserError as error:
                problems.append(str(error))
            except OSError as error:
                problems.append(unreadable(path, error))
    if not (items or problems):
        raise UserError(f"--input={listing(names)} holds no images, and its XML is neither PAGE nor ALTO.")
    places = {absolute(path): place for place, path in enumerate(files)}

    def place_of(item: Page | Scan) -> int:
        own = [item.file] if isinstance(item, Scan) else [item.image, item.xml]
        return next((places[path] for path in map(absolute, own) if path in places), len(places))

    items.sort(key=place_of)
    return Inputs(items, [*given, *nearby, *pairing.versions, *scanned], problems)


def _xml_near(images: Sequence[Path], given: Sequence[Path]) -> list[Path]:
    """Further XML that may describe the images: their namesakes, or where one has none, all that is near."""
    folders = dict.fromkeys(absolute(path).parent for path in images)
    folders |= {folder.parent: None for folder in folders if IMAGE_FOLDERS.fullmatch(folder.name)}
    near = {path: None for folder in folders for path in with_suffix(files_near(folder, XML_FOLDERS), XML_SUFFIXES)}
    lacking = {page_name(path.name) for path in images} - {page_name(path.name) for path in given}
    namesakes = [path for path in near if page_name(path.name) in lacking]
    is_complete = lacking <= {page_name(path.name) for path in namesakes}
    known = set(map(absolute, given))
    return [path for path in layout_files(namesakes if is_complete else near) if path not in known]
