"""Sorts what `--input` names into pages with XML and images of single lines, and knows a page that lacks its XML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy  # which loads each of its slow parts only on first use
from PIL import Image

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import IMAGE_SUFFIXES, named_inputs, with_suffix
from .pairing import IMAGE_FOLDERS, XML_SUFFIXES, Page, absolute, files_near, layout_files, page_name, pair_pages

XML_FOLDERS = re.compile(r"(page|alto)?[ _-]?(xml)?|ocr-d-.*", re.IGNORECASE)
MIN_PAGE_HEIGHT = 100  # pixels
PROFILE_SIZE = (600, 1000)  # a larger image is scaled down to this before its rows of writing are counted
PROFILE_SLICES = 4  # each is counted by itself, as a page may be skewed or have columns


@dataclass(frozen=True)
class Inputs:
    """What there is to read.

    Attributes:
        sources: All XML files and images of pages that were found, some perhaps only beside what was named.
    """

    pages: list[Page]
    lines: list[Path]
    sources: list[Path]
    problems: list[str]

    @property
    def count(self) -> int:
        return len(self.pages) + len(self.lines)


def sort_inputs(names: Sequence[str]) -> Inputs:
    files = named_inputs(names, IMAGE_SUFFIXES | XML_SUFFIXES, "images or pages")
    singled_out = {Path(name).expanduser() for given in names for name in (given, *given.split(","))}
    images = [path for path in files if path.suffix.lower() not in XML_SUFFIXES]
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
    lines = [path for path in images if absolute(path) not in pairing.versions and page_name(path.name) not in taken]
    if not (pages or lines or broken):
        raise UserError(f"--input={listing(names)} holds no images, and its XML is neither PAGE nor ALTO.")
    return Inputs(pages, lines, [*given, *nearby, *pairing.versions], [pairing.problems[path] for path in broken])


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


def count_rows(pixels: np.ndarray) -> int:
    """About how many lines of writing a grey image shows, one above the other."""
    if len(pixels) < MIN_PAGE_HEIGHT:
        return 1
    size = np.minimum(pixels.shape[::-1], PROFILE_SIZE)
    small = np.asarray(Image.fromarray(pixels).resize(tuple(size), Image.Resampling.BOX), np.float32)
    edges = np.abs(np.diff(small, axis=1, prepend=small[:, :1]))
    ink = edges > max(np.quantile(edges, 0.999) / 4, 4)
    counts = []
    for part in np.array_split(ink, PROFILE_SLICES, axis=1):
        profile = np.pad(scipy.ndimage.gaussian_filter1d(part.sum(axis=1, dtype=float), len(ink) / 400 + 1), 1)
        _, peaks = scipy.signal.find_peaks(profile, height=max(profile.max() / 3, 3), prominence=0)
        counts.append(int((peaks["prominences"] > 0.6 * peaks["peak_heights"]).sum()))
    return sorted(counts)[-2]
