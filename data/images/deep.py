"""Reads images of more than eight bits a value, and chooses one range of values for a set of them.

Their type says little about their range: a 12-bit camera writes 16-bit files, and floats may be in any unit. Scaling
each image by itself would lose what tells a bright class from a dark one.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ...core.errors import UserError
from ...core.pictures import flatten, is_deep
from ...core.value_range import to_bytes
from ..files import check_pixels
from .decoding import explain_decoding, read_header

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SAMPLED_VALUES = 2**18  # of one image, for its quantiles
OUTLIER_FRACTION = 0.005  # at either end of an image's values
OUTLIER_FACTOR = 4  # values are outliers if they would make the range this many times as wide
FILL_VALUE = 1e30  # GIS and netCDF write "no data" as the largest floats
USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
# For each EXIF orientation: whether to swap the axes, and then the steps along the rows and the columns.
ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

ValueRange = tuple[float, float]  # the values of black and of white


@dataclass(frozen=True)
class Levels:
    """Where an image's values lie. `low` and `high` leave out the few most extreme."""

    minimum: float
    low: float
    high: float
    maximum: float
    missing: int  # pixels that are NaN


@dataclass(frozen=True)
class DeepImage:
    values: np.ndarray  # (height, width, 1 or 3); NaN where there is no data
    opacity: np.ndarray | None  # (height, width) bytes

    def levels(self) -> Levels:
        values = self.values.ravel()
        missing = 0
        if values.dtype.kind == "f" and (is_missing := np.isnan(self.values)).any():
            values = self.values[~is_missing]
            missing = int(is_missing.any(axis=2).sum())
        sample = values[:: len(values) // SAMPLED_VALUES + 1].astype(np.float64)
        low = np.quantile(sample, OUTLIER_FRACTION, method="higher")
        high = np.quantile(sample, 1 - OUTLIER_FRACTION, method="lower")
        return Levels(float(values.min()), float(low), float(high), float(values.max()), missing)

    def pixels(self, value_range: ValueRange) -> np.ndarray:
        """(height, width, 1 or 3) bytes."""
        pixels = to_bytes(self.values, value_range)
        if self.opacity is None:
            return pixels
        return flatten(Image.fromarray(np.dstack([pixels, self.opacity])), "RGB")


def read_deep_image(path: Path) -> DeepImage | None:
    """The upright image, or None if it is an ordinary one. Pillow alone would cut colour down to eight bits."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(26)
    with explain_decoding(path):
        if start.startswith(PNG_SIGNATURE):
            return _read_png(path, start)
        return _read_tiff(path) if start.startswith(TIFF_SIGNATURES) else _read_other(path)


def choose_range(levels: Sequence[Levels], beside_bytes: bool) -> ValueRange:
    """From the set's least value to its greatest, but for outliers such as hot pixels.

    Args:
        beside_bytes: The set has ordinary images too. Those are not stretched, so these should not be either.
    """
    low = min(one.low for one in levels)
    high = max(one.high for one in levels)
    black = min(one.minimum for one in levels)
    white = max(one.maximum for one in levels)
    if high > low:
        black = low if high - black > OUTLIER_FACTOR * (high - low) else black
        white = high if white - low > OUTLIER_FACTOR * (high - low) else white
    if (beside_bytes and black >= 0) or black == white:
        return min(black, 0.0), float(next((usual for usual in USUAL_WHITES if white <= usual), white))
    return black, white


def _read_png(path: Path, start: bytes) -> DeepImage | None:
    if start[24:25] != b"\x10":  # the bit depth
        return None
    width, height = struct.unpack(">II", start[16:24])
    check_pixels(path, width * height)
    import imagecodecs  # here, as few sets need it

    values = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    return _deep_image(path, values, values.shape[2] in (2, 4), read_header(path).orientation)


def _read_tiff(path: Path) -> DeepImage | None:
    import tifffile  # here, as few sets need it

    try:
        tiff = tifffile.TiffFile(path)
    except (tifffile.TiffFileError, struct.error):
        return None  # Pillow reads it, or says what is wrong
    with tiff:
        if not tiff.pages:
            return None
        page = tiff.pages.first
        kinds = tifffile.PHOTOMETRIC
        is_plain = page.photometric in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB)
        if not is_plain or page.dtype is None or page.dtype.itemsize == 1 or page.dtype.kind == "c":
            return None
        check_pixels(path, page.imagedepth * page.imagelength * page.imagewidth)
        has_alpha = page.samplesperpixel in (2, 4) and any(page.extrasamples[-1:])
        if page.samplesperpixel - has_alpha not in (1, 3):
            raise UserError(f"{path}: it has {page.samplesperpixel} channels. Save one or three of them.")
        planes = page.asarray(squeeze=False)[:, 0]  # (planes, height, width, channels), of which one count is 1
        values = planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)
        if page.photometric == kinds.MINISWHITE and values.dtype.kind == "u":
            values[..., 0] = 2**page.bitspersample - 1 - values[..., 0]
        if "GDAL_NODATA" in page.tags and not has_alpha:
            values = np.where(values == page.nodata, np.float32("nan"), values)
        return _deep_image(path, values, has_alpha, page.tags.valueof(ExifTags.Base.Orientation, 1))


def _read_other(path: Path) -> DeepImage | None:
    try:
        image = Image.open(path, formats=("PPM", "JPEG2000"))
    except UnidentifiedImageError:
        return None
    with image:
        check_pixels(path, image.width * image.height)
        return _deep_image(path, np.atleast_3d(np.asarray(image)), False, 1) if is_deep(image) else None


def _deep_image(path: Path, values: np.ndarray, has_alpha: bool, orientation: int) -> DeepImage:
    swaps, row_step, column_step = ORIENTATIONS.get(orientation, (False, 1, 1))
    values = (values.swapaxes(0, 1) if swaps else values)[::row_step, ::column_step]
    opacity = None
    if has_alpha:
        opacity = to_bytes(values[..., -1], (0, 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max))
        values = values[..., :-1]
    if values.dtype.kind == "f":
        values = np.where(np.abs(values) < np.float32(FILL_VALUE), values, np.float32("nan"))
        if np.isnan(values).all():
            raise UserError(f"{path}: all its pixels are NaN or marked as no data.")
    return DeepImage(values, opacity)
