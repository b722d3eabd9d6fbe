"""Brings a page's image and its XML to the same pixels, and gives the pictures of its lines."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from ...core.errors import UserError
from ..images.decoding import read_header, read_image
from ..text.lines import LineFormat
from .alto import UNITS_PER_INCH
from .baselines import Baseline
from .courses import Course, course_of, find_courses
from .cutting import Framing, LineCutter
from .layout import Layout, Line

Key = TypeVar("Key", Line, Baseline)
SHAPE_TOLERANCE = 0.03  # between the proportions of the image and of the page that the XML describes
# Undoes the quarter turns of EXIF, by their numbers there.
AS_STORED: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    5: np.transpose,
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).T,
    8: lambda pixels: np.rot90(pixels, -1),
}


class PageImage(Generic[Key]):
    """A page, decoded once, and its lines: those of its XML, or those that were found.

    Attributes:
        courses: Of the lines that have a place on it.
    """

    def __init__(self, pixels: np.ndarray, courses: Mapping[Key, Course], line_format: LineFormat) -> None:
        self.pixels = pixels
        self.courses: Mapping[Key, Course] = courses
        self._indexes: dict[Key, int] = {line: index for index, line in enumerate(courses)}
        self._cutter = LineCutter(pixels, list(courses.values()))
        self._format = line_format

    def picture(self, line: Key, framing: Framing = Framing.BY_INK) -> np.ndarray:
        """As a model takes it."""
        height = self._format.height
        return self._format.resize(self._cutter.cut(self._indexes[line], height, framing), height)

    def corners(self, line: Key, start: float, end: float) -> np.ndarray:
        return self._cutter.corners(self._indexes[line], start, end)

    def baseline(self, line: Key) -> Baseline:
        return line if isinstance(line, Baseline) else self._cutter.baseline(self._indexes[line])


def described_page(layout: Layout, image: Path, line_format: LineFormat) -> PageImage[Line]:
    pixels, scale = fitted_pixels(layout, image)
    courses = find_courses(layout.lines, scale, (pixels.shape[1], pixels.shape[0]))
    placed = {line: course for line, course in zip(layout.lines, courses, strict=True) if course}
    return PageImage(pixels, placed, line_format)


def marked_page(pixels: np.ndarray, lines: Sequence[Baseline], line_format: LineFormat) -> PageImage[Baseline]:
    return PageImage(pixels, {line: course_of(line) for line in lines}, line_format)


def fitted_pixels(layout: Layout, image: Path) -> tuple[np.ndarray, np.ndarray]:
    """The grey pixels, and how many of them make one unit of the XML, across and down."""
    pixels = read_image(image, "L")
    if layout.size is None:
        return pixels, _scale_of_unit(layout, image)
    if not _same_shape(pixels, layout.size):
        # Some tools pass over a photograph's EXIF rotation, and describe its pixels as they are stored.
        as_stored = AS_STORED.get(read_header(image).orientation)
        if as_stored is None or not _same_shape(pixels.T, layout.size):
            raise UserError(
                f"{layout.path}: it describes a page of {layout.size[0]:.0f}x{layout.size[1]:.0f}, and "
                f'"{image.name}" has another shape, {pixels.shape[1]}x{pixels.shape[0]}. Use the image that the '
                "lines were drawn on: it may be scaled, but not cropped or turned."
            )
        pixels = np.ascontiguousarray(as_stored(pixels))
    return pixels, np.array(pixels.shape[::-1]) / layout.size


def _same_shape(pixels: np.ndarray, size: tuple[float, float]) -> bool:
    across, down = np.array(pixels.shape[::-1]) / size
    return abs(across / down - 1) <= SHAPE_TOLERANCE


def _scale_of_unit(layout: Layout, image: Path) -> np.ndarray:
    if layout.unit == "pixel":
        return np.ones(2)
    dpi = read_header(image).dpi
    if dpi is None or layout.unit not in UNITS_PER_INCH:
        raise UserError(
            f'{layout.path}: it measures in "{layout.unit}", and nothing says how many pixels those are. '
            "Give its Page a WIDTH and a HEIGHT."
        )
    return np.array(dpi) / UNITS_PER_INCH[layout.unit]
