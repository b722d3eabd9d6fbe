"""Finds the XML files that describe pages, and the image of each."""

import collections
import contextlib
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ..examples import fingerprint
from ..files import IGNORED, IMAGE_SUFFIXES, with_suffix
from .layout import Layout
from .xml_files import READERS, read_layout, root_name

XML_SUFFIXES = frozenset({".xml", ".alto"})
IMAGE_FOLDERS = re.compile(r".*(img|image|jpe?g|tiff?|png|jp2|scans).*", re.IGNORECASE)
GROUND_TRUTH_FOLDERS = re.compile(r"(.*[\W_])?(gt|ground.?truth)([\W_].*)?", re.IGNORECASE)
MAX_NAME_LENGTH = 4096


@dataclass(frozen=True)
class Page:
    """An XML file and its image, with what it takes to choose between several files for one image."""

    xml: Path
    image: Path
    format: str
    lines: int
    texts: str | None  # their `texts_digest`

    @property
    def merit(self) -> tuple[bool, bool, bool, bool]:
        """An OCR-D workspace has a file for each stage of its work, and ground truth in a folder named so."""
        is_ground_truth = bool(GROUND_TRUTH_FOLDERS.fullmatch(self.xml.parent.name))
        has_images_name = page_name(self.xml.name) == page_name(self.image.name)
        return self.texts is not None, self.lines > 0, is_ground_truth, has_images_name


@dataclass
class PagePairing:
    versions: dict[Path, list[Page]] = field(default_factory=dict)  # by image, the best first
    problems: dict[Path, str] = field(default_factory=dict)  # by XML file


def layout_files(files: Iterable[Path]) -> list[Path]:
    """Those that are PAGE or ALTO, and not METS or other metadata. Damaged XML among them counts, to be reported."""
    roots = {path: root_name(path) for path in with_suffix(files, XML_SUFFIXES)}
    folders = {path.parent for path, root in roots.items() if root in READERS}
    return [path for path, root in roots.items() if root in READERS or (root is None and path.parent in folders)]


def pair_pages(xml_files: Sequence[Path], images: Sequence[Path]) -> PagePairing:
    pairing = PagePairing()
    finder = _ImageFinder(images)
    for path in xml_files:
        try:
            layout = read_layout(path)
            image = finder.find(layout)
        except UserError as error:
            pairing.problems[path] = str(error)
            continue
        page = Page(path, image, layout.format, len(layout.lines), texts_digest(line.text for line in layout.lines))
        pairing.versions.setdefault(image, []).append(page)
    for versions in pairing.versions.values():
        # Transkribus exports both formats, and only its PAGE has the polygons.
        versions.sort(key=lambda page: (page.merit, page.format == "PAGE"), reverse=True)
    if finder.renamed:
        log.warning(
            f"{len(finder.renamed):,} XML files name one image and have the name of another: "
            f"{listing(finder.renamed, 3)}. Each is read with the image whose name it has."
        )
    return pairing


def texts_digest(texts: Iterable[str]) -> str | None:
    """Whatever their order and their spaces; None if all are empty."""
    bare = sorted(filter(None, ("".join(unicodedata.normalize("NFC", text).split()) for text in texts)))
    return fingerprint(bare) if bare else None


def page_name(name: str) -> str:
    """What X.jpg, X.xml, X.alto.xml, X_page.xml and X.jpg.xml have in common."""
    stem, suffix = os.path.splitext(unicodedata.normalize("NFC", name).casefold())
    if suffix in XML_SUFFIXES:
        return page_name(re.sub(r"[._-](alto|page|gt|ocr)$", "", stem))
    return stem if suffix in IMAGE_SUFFIXES else stem + suffix


def files_near(folder: Path, subfolders: re.Pattern[str]) -> list[Path]:
    """The files in a folder, and in those of its folders that have a fitting name."""
    folders = [path for path in _listed(folder) if subfolders.fullmatch(path.name)]
    return [path for parent in (folder, *folders) for path in _listed(parent)]


def absolute(path: Path) -> Path:
    """Without following links, as a linked image belongs to the XML beside the link."""
    return Path(os.path.abspath(path))


def _listed(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):  # it may be no folder, or none of the user's
        return sorted(path for path in folder.iterdir() if not IGNORED.fullmatch(path.name))
    return []


class _ImageFinder:
    """Names in XML are often stale, so the file's own name counts too, and the nearest image wins."""

    def __init__(self, images: Sequence[Path]) -> None:
        self.renamed: list[Path] = []
        self._below: dict[tuple[Path, str], dict[Path, None]] = collections.defaultdict(dict)  # by folder and name
        self._searched: set[Path] = set()
        self._add(map(absolute, images))

    def find(self, layout: Layout) -> Path:
        xml = absolute(layout.path)
        # The images of `page/` may lie outside the folder that the user gave.
        for folder in {xml.parent, xml.parent.parent} - self._searched:
            self._add(with_suffix(files_near(folder, IMAGE_FOLDERS), IMAGE_SUFFIXES))
            self._searched.add(folder)
        spelt = layout.image_name[:MAX_NAME_LENGTH].replace("\\", "/").removeprefix("file://")
        stated = list(dict.fromkeys([spelt, urllib.parse.unquote(spelt)]))
        own_names = [page_name(xml.name), page_name(xml.stem)]
        stated_names = [page_name(os.path.basename(name)) for name in stated]
        exact = [absolute(folder / name) for folder in xml.parents[:2] for name in stated]
        exact = [path for path in with_suffix(exact, IMAGE_SUFFIXES) if os.path.isfile(path)]
        for folder in xml.parents:
            own, named = (
                {image: None for name in names for image in self._below.get((folder, name), ())}
                for names in (own_names, stated_names)
            )
            named = dict.fromkeys(path for path in exact if path.is_relative_to(folder)) | named
            if own or named:
                image = self._choose(layout, list(own or named), exact)
                if named and image not in named and page_name(image.name) not in stated_names:
                    return self._choose_name(layout, image, next(iter(named)))
                return image
        wanted = f'"{os.path.basename(spelt)[:200] or xml.stem}"'
        raise UserError(f"{layout.path}: its image {wanted} is missing. Put it beside the file or in the folder above.")

    def _add(self, images: Iterable[Path]) -> None:
        for image in images:
            for folder in image.parents:
                self._below[folder, page_name(image.name)][image] = None

    def _choose_name(self, layout: Layout, namesake: Path, named: Path) -> Path:
        """Files are renamed in pairs, so the namesake wins, unless it is another version of the one that is named."""
        if named.name.startswith(f"{namesake.stem}."):
            return named
        self.renamed.append(layout.path)
        return namesake

    def _choose(self, layout: Layout, images: list[Path], exact: Sequence[Path]) -> Path:
        xml_folders = set(absolute(layout.path).parent.parts)

        def nearness(image: Path) -> tuple[int, bool, int, bool]:
            folders = set(image.parent.parts)
            same_suffix = layout.image_name.lower().endswith(image.suffix.lower())
            return len(folders & xml_folders), image in exact, -len(folders - xml_folders), same_suffix

        best = max(map(nearness, images))
        nearest = [image for image in images if nearness(image) == best]
        if len({image.parent for image in nearest}) > 1:
            raise UserError(
                f"{layout.path}: its image could be any of several ({listing(nearest, 3)}). Put it beside the file."
            )
        return nearest[0]
