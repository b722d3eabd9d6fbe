"""Decodes image files of any common format and colour mode."""

import concurrent.futures
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...core.errors import UserError
from ..cache import Decoding, Entry, cached_arrays, file_signatures
from ..files import digest_file, settle

FORMATS = ("PNG", "JPEG", "JPEG2000", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "TGA")  # not EPS, which is a program
# HEIC cannot be read, but is listed so that it is reported and not passed over.
IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "png jpg jpeg jpe jfif jp2 bmp gif tif tiff webp ppm pgm pbm pnm avif tga heic heif".split()  # noqa: SIM905
)
MAX_PIXELS = 80_000_000


def read_image(path: Path, mode: str, least_side: int | None = None) -> np.ndarray:
    """An upright "L" or "RGB" image of bytes. A large JPEG is decoded only as finely as `least_side` asks."""
    too_large = UserError(f"{path}: it is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    if not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            if image.width * image.height <= MAX_PIXELS:
                if least_side is not None:
                    image.draft(None, (least_side, least_side))
                return np.asarray(flatten(ImageOps.exif_transpose(image), mode))
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UserError(f"{path}: it is no image that can be read. Save it as PNG or JPEG.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UserError(f"{path}: the image is broken ({error}).") from None
    raise too_large


def flatten(image: Image.Image, mode: str) -> Image.Image:
    """To eight bits without transparency. Pillow's own `convert` would clip deep images and drop the alpha."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32)
        white = next((top for top in (1, 255) if image.mode == "F" and values.max() <= top), max(65535, values.max()))
        values = np.where(values == image.info.get("transparency", -1), white, values)
        image = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        seen = np.asarray(image.convert("L"))[np.asarray(image.getchannel("A")) > 127]
        ground = "black" if seen.size and seen.min() > 127 else "white"  # light ink on nothing must not vanish
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    return image.convert(mode)


def cached_images(
    paths: Sequence[Path], prepare: Callable[[Path], np.ndarray], key: Any, cache_dir: str | None
) -> list[Entry]:
    """Runs `prepare` on each file, on all cores. Each entry's "digest" is that of its file."""

    def work(path: Path) -> tuple[np.ndarray, str]:
        return prepare(path), digest_file(path)

    def decoding(result: concurrent.futures.Future) -> Decoding:
        pixels, digest = result.result()
        yield pixels
        return {"digest": digest}

    def decode() -> Iterator[Decoding]:
        waiting = iter(paths)
        with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            while results := [pool.submit(work, path) for path in itertools.islice(waiting, 256)]:
                yield from map(decoding, results)

    return cached_arrays(cache_dir, [key, file_signatures(paths)], len(paths), decode)


def each_readable(
    paths: Sequence[Path], prepare: Callable[[Path], np.ndarray], skip_bad_files: bool
) -> Iterator[dict[Path, np.ndarray]]:
    """Prepared images, some hundreds at a time. The bad files are reported together, after the good ones."""
    problems = []
    for start in range(0, len(paths), 256):
        found = {}
        for path in paths[start : start + 256]:
            try:
                found[path] = prepare(path)
            except UserError as error:
                problems.append(str(error))
        yield found
    settle(problems, len(paths) - len(problems), "images", skip_bad_files)
