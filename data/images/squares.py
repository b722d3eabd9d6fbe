"""Turns image files into the squares of bytes that a classifier sees."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import listing
from ...core.log import log
from ..cache import CacheKey, Entry
from ..files import ReadOptions
from .decoding import cached_decodings, cached_images, read_image
from .deep import USUAL_WHITES, Levels, ValueRange, choose_range, read_deep_image

JPEG_OVERSAMPLING = 8  # a JPEG is decoded to at least this many times the size wanted, which scales to the same pixels
FLAT_LEVELS = 2  # an image that is left with fewer grey levels than this shows nothing
CLIPPED_SHARE = 0.25  # of the range; an image that reaches further beyond it has lost much

# Scales a uint8 array of (count, height, width, channels) to squares of the given side, with or without `crop`.
Resize = Callable[[np.ndarray, int, bool], np.ndarray]


@dataclass(frozen=True)
class SquareFormat:
    """How images become a model's input.

    Attributes:
        value_range: For images of over eight bits. With None, it is chosen from the set.
        is_fixed: The range is a trained model's. If that has none, each image is scaled by its type's range.
        crop: Only the central square is kept. Otherwise the whole image is stretched to a square.
    """

    size: int
    resize: Resize
    value_range: ValueRange | None = None
    is_fixed: bool = False
    crop: bool = False

    @property
    def cache_key(self) -> dict[str, Any]:
        """What decides the pixels of an image of eight bits."""
        return {"size": self.size, "crop": self.crop}

    def squares(self, images: np.ndarray) -> np.ndarray:
        """From (count, height, width, 1 or 3) to (count, size, size, 3)."""
        if images.shape[1:3] != (self.size, self.size):
            images = self.resize(images, self.size, self.crop)
        return np.broadcast_to(images, (len(images), self.size, self.size, 3))

    def read_ordinary(self, path: Path) -> np.ndarray:
        image = np.atleast_3d(read_image(path, None, JPEG_OVERSAMPLING * self.size))
        return self.squares(image[None])[0]


@dataclass
class SquareReader:
    """Reads files at one range, and remembers the deep ones so that `report` can say what became of them."""

    format: SquareFormat
    levels: dict[Path, Levels] = field(default_factory=dict)

    def read(self, path: Path) -> np.ndarray:
        image = read_deep_image(path)
        if image is None:
            return self.format.read_ordinary(path)
        self.levels[path] = image.levels()
        value_range = self.format.value_range or _range_of_type(self.levels[path], image.values.dtype)
        return self.format.squares(image.pixels(value_range)[None])[0]

    def report(self) -> None:
        if missing := [path for path, levels in self.levels.items() if levels.missing]:
            count = sum(levels.missing for levels in self.levels.values())
            log.warning(f"{count:,} pixels are NaN or marked as no data, and are taken as black, in {_some(missing)}.")
        if self.format.value_range is not None:
            _warn_of_misfits(self.levels, self.format.value_range)
        elif self.levels:
            log.warning(
                "The model has no range for images of over eight bits, so these are scaled by their type's, and may "
                f"come out black: {_some(list(self.levels))}. Convert them to eight bits, or train on such images."
            )


def cached_squares(
    root: Path, paths: Sequence[Path], square_format: SquareFormat, options: ReadOptions
) -> tuple[list[Entry], ValueRange | None]:
    """An entry for each file, and the range at which deep images were read. Those are measured in a first pass."""

    def read_or_measure(path: Path) -> tuple[np.ndarray, dict[str, Any]]:
        image = read_deep_image(path)
        if image is None:
            return square_format.read_ordinary(path), {}
        return np.zeros(0, np.uint8), {"levels": asdict(image.levels())}

    key = CacheKey("photos", root, paths, square_format.cache_key)
    entries = dict(zip(paths, cached_decodings(key, read_or_measure, options), strict=True))
    levels = {path: Levels(**entry.facts["levels"]) for path, entry in entries.items() if "levels" in entry.facts}
    if levels:
        if square_format.value_range is None and not square_format.is_fixed:
            has_bytes = any(entry.array.size for entry in entries.values())
            square_format = replace(square_format, value_range=choose_range(list(levels.values()), has_bytes))
        SquareReader(square_format, levels).report()
        key = CacheKey("deep photos", root, list(levels), [square_format.cache_key, square_format.value_range])
        entries |= zip(levels, cached_images(key, SquareReader(square_format).read, options), strict=True)
    return list(entries.values()), square_format.value_range


def _range_of_type(levels: Levels, dtype: np.dtype) -> ValueRange:
    whites = USUAL_WHITES[:2] if dtype.kind == "f" else ()
    return 0, next((white for white in whites if levels.maximum <= white), max(USUAL_WHITES[-1], levels.maximum))


def _warn_of_misfits(levels: dict[Path, Levels], value_range: ValueRange) -> None:
    black, white = value_range
    margin = CLIPPED_SHARE * (white - black)
    misfits = collections.defaultdict(list)
    for path, one in levels.items():
        if one.low < black - margin or one.high > white + margin:
            misfits["Much is clipped"].append(path)
        elif 0 < one.maximum - one.minimum < FLAT_LEVELS * (white - black) / 255:
            misfits["Next to nothing can be seen"].append(path)
        elif one.minimum < black - margin or one.maximum > white + margin:
            misfits["A few outliers are clipped"].append(path)
    for effect, paths in misfits.items():
        first = levels[paths[0]]
        log.warning(
            f"{effect} at the range of {black:g} to {white:g}, in {_some(paths)}. The first has {first.minimum:g} to "
            f"{first.maximum:g}. Keep all images in one unit, or train with another --value_range."
        )


def _some(paths: Sequence[Path]) -> str:
    return f"{len(paths):,} image{'s' if len(paths) > 1 else ''} ({listing(paths, 3)})"
