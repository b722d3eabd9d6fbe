"""Tells photographs from other images, and varies them as a second shot of the same thing might."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from ...core.errors import UserError
from ..splits import evenly_spaced
from .decoding import read_image

MIN_SCALE = 0.75  # of each side. A view is never cropped, as the subject may lie at an edge.
MAX_COLOUR_CHANGE = 0.25  # of brightness, contrast and saturation. The hue stays, as it often tells the class.

SAMPLED_FILES = 8
MIN_PHOTOGRAPH_SIDE = 96
MIN_PHOTOGRAPH_COLOURS = 300  # among about 64 x 64 pixels: more than any grey image has, and most drawings


@dataclass(frozen=True)
class View:
    """The whole of a square image, shrunk and moved within its frame, with its edges drawn out to fill that.

    Attributes:
        box: Where it lies: left, top, right and bottom, as fractions of the side.
        colour: The factors of brightness, contrast and saturation.
    """

    box: tuple[float, float, float, float] = (0, 0, 1, 1)
    colour: tuple[float, float, float] = (1, 1, 1)

    @classmethod
    def at_random(cls, rng: np.random.Generator) -> "View":
        width, height = rng.uniform(MIN_SCALE, 1, 2).tolist()
        left = rng.uniform(0, 1 - width)
        top = rng.uniform(0, 1 - height)
        colour = 1 + rng.uniform(-MAX_COLOUR_CHANGE, MAX_COLOUR_CHANGE, 3)
        return cls((left, top, left + width, top + height), tuple(colour.tolist()))

    def of(self, pixels: np.ndarray) -> np.ndarray:
        if self == View():
            return pixels
        side = len(pixels)
        left, top, right, bottom = (round(side * edge) for edge in self.box)
        shrunk = Image.fromarray(pixels).resize((right - left, bottom - top), Image.Resampling.BICUBIC)
        margins = [(top, side - bottom), (left, side - right), (0, 0)]
        image = Image.fromarray(np.pad(np.asarray(shrunk), margins, "edge"))
        changes = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
        for change, factor in zip(changes, self.colour, strict=True):
            image = change(image).enhance(factor)
        return np.asarray(image)


def fixed_views(pixels: np.ndarray, count: int, seed: int) -> list[View]:
    """The image as prediction sees it, and then others. They go by its pixels, and not by its place in the data."""
    rng = np.random.default_rng([seed, zlib.crc32(pixels.tobytes())])
    return [View(), *(View.at_random(rng) for _ in range(count - 1))]


def are_photographs(paths: Sequence[Path]) -> bool:
    """Whether most of a few of these files are fairly large and rich in colours."""
    sample = evenly_spaced(paths, SAMPLED_FILES)
    return sum(map(_is_photograph, sample)) > len(sample) / 2


def _is_photograph(path: Path) -> bool:
    try:
        pixels = read_image(path, "RGB", MIN_PHOTOGRAPH_SIDE)
    except (UserError, OSError):
        return False
    height, width, _ = pixels.shape
    if min(height, width) < MIN_PHOTOGRAPH_SIDE:
        return False
    grid = pixels[:: height // 64, :: width // 64]
    return len(np.unique(grid.reshape(-1, 3), axis=0)) >= MIN_PHOTOGRAPH_COLOURS
