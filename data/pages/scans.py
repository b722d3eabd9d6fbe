"""The pages that a file holds: an image's one, or the many of a PDF or a TIFF. Each is decoded by itself."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...core.errors import UserError
from ...core.pictures import flatten, is_deep
from ..files import IMAGE_SUFFIXES, MAX_PIXELS, check_is_file, check_pixels
from ..images.decoding import open_image, read_image

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
SCAN_SUFFIXES = IMAGE_SUFFIXES | {".pdf"}
MAX_PAGES = 5000  # in one file
POINTS_PER_INCH = 72
# A PDF's page is drawn at the resolution of its scan, within these bounds, or without a scan at the usual one.
MIN_DPI, USUAL_DPI, MAX_DPI = 150, 300, 600
MAX_DRAWN_PIXELS = MAX_PIXELS // 2
IS_THUMBNAIL = 1  # a bit of a TIFF's NewSubfileType


@dataclass(frozen=True)
class Scan:
    """A page. `number` counts from 1, and is None where the file is one image."""

    file: Path
    number: int | None = None

    def __str__(self) -> str:
        return str(self.file) if self.number is None else f"{self.file}, page {self.number}"

    @property
    def stem(self) -> str:
        """For the names of its own files."""
        return self.file.stem if self.number is None else f"{self.file.stem}-{self.number:04d}"

    def pixels(self, mode: str | None = "L") -> np.ndarray:
        """Upright, as `read_image` gives them. A PDF's are always grey."""
        if self.number is None:
            return read_image(self.file, mode)
        if is_pdf(self.file):
            return _draw_pdf_page(self, self.number - 1)
        with self.image() as image:
            check_pixels(str(self), image.width * image.height)
            upright = ImageOps.exif_transpose(image)
            return flatten(upright, mode or ("L" if image.mode in ("1", "L", "LA") or is_deep(image) else "RGB"))

    def stored_size(self) -> tuple[int, int]:
        with self.image() as image:
            return image.size

    @contextlib.contextmanager
    def image(self) -> Iterator[Image.Image]:
        """Not yet decoded. A PDF's page has none."""
        with open_image(self.file) as image:
            if self.number:
                image.seek(_tiff_pages(image, self.number)[-1])
            yield image


def is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf"


def scans_in(path: Path) -> list[Scan]:
    if is_pdf(path):
        with _opened_pdf(path, path) as document:
            count = len(document)
    elif path.suffix.lower() in TIFF_SUFFIXES:
        with open_image(path) as image:
            count = len(_tiff_pages(image, MAX_PAGES + 1)) if image.format == "TIFF" else 1
    else:
        count = 1
    if count > MAX_PAGES:
        raise UserError(f"{path}: it is over the limit of {MAX_PAGES:,} pages. Split it.")
    return [Scan(path, number) for number in range(1, count + 1)] if count > 1 or is_pdf(path) else [Scan(path)]


def _tiff_pages(image: Any, most: int) -> list[int]:
    """The first frames that are pages. Scanners add smaller copies of them, as previews."""
    pages = [0]
    with contextlib.suppress(EOFError):
        while len(pages) < most:
            try:
                image.seek(image.tell() + 1)
            except TypeError as error:  # which is how Pillow finds a file cut off
                raise ValueError(f"after page {len(pages)}: {error}") from None
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & IS_THUMBNAIL:
                pages.append(image.tell())
    return pages


@contextlib.contextmanager
def _opened_pdf(path: Path, place: object) -> Iterator[Any]:
    """PDFium keeps all that it has read until the file is closed, so a file is opened anew for each page."""
    import pypdfium2  # here, as it loads a large library

    check_is_file(path)
    try:
        with path.open("rb") as file, contextlib.closing(pypdfium2.PdfDocument(file)) as document:
            yield document
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise UserError(f"{place}: the PDF is encrypted. Open it with its password, and save it without.") from None
        raise UserError(f"{place}: the PDF is damaged, has no pages, or is no PDF. Get a new copy of it.") from None


def _draw_pdf_page(scan: Scan, index: int) -> np.ndarray:
    import pypdfium2

    with _opened_pdf(scan.file, scan) as document:
        page = document[index]
        images = page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
        scanned = max((math.prod(image.get_px_size()) for image in images), default=0)
        check_pixels(str(scan), scanned)
        square_inches = math.prod(page.get_size()) / POINTS_PER_INCH**2
        dpi = math.sqrt(scanned / square_inches)
        # A scan that has no resolution is often placed at a pixel a point, on a page a yard high.
        is_scan = dpi >= MIN_DPI or scanned >= 1_000_000
        dpi = min(dpi if is_scan else USUAL_DPI, MAX_DPI, math.sqrt(MAX_DRAWN_PIXELS / square_inches))
        bitmap = page.render(dpi / POINTS_PER_INCH - 1e-6, grayscale=True, draw_annots=False)  # it rounds sizes up
        return np.array(bitmap.to_pil().convert("L"))
