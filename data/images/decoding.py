"""Decodes image files of any common format and colour mode."""

import concurrent.futures
import contextlib
import errno
import functools
import itertools
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ...core.errors import UserError
from ...core.heap import release_freed_memory
from ...core.pictures import flatten, is_deep
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..files import IMAGE_SUFFIXES, MAX_PIXELS, ReadOptions, check_is_file, digest_file, unreadable
from ..problems import report_problems

FORMATS = ("PNG", "JPEG", "JPEG2000", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "TGA")  # not EPS, which is a program
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
MAX_THREADS = 8
FILES_IN_FLIGHT = 256

ImageReader = Callable[[Path], np.ndarray]


def image_files(files: Sequence[Path]) -> list[Path]:
    """Those with an image's suffix, and those with none, or only a number, whose content is an image."""

    def holds_image(path: Path) -> bool:
        with contextlib.suppress(UserError, OSError), explain_decoding(path):
            if path.is_file():  # TGA has no signature, so it is known by its suffix alone
                Image.open(path, formats=[name for name in _formats_for(path) if name != "TGA"]).close()
                return True
        return False

    return [
        path
        for path in files
        if path.suffix.lower() in IMAGE_SUFFIXES or (not re.search("[^0-9.]", path.suffix) and holds_image(path))
    ]


def read_image(path: Path, mode: str | None, min_side: int | None = None) -> np.ndarray:
    """An upright uint8 image.

    Args:
        mode: "L" for (height, width), "RGB" for (height, width, 3), or None for whichever of them the file is.
        min_side: Lets a large JPEG be decoded coarsely, as long as both sides keep this many pixels.
    """
    check_is_file(path)
    with path.open("rb") as file:  # given a path, Pillow maps the file, and scrambles a turned TIFF
        return decode_image(file, path, mode, min_side, _formats_for(path))


def decode_image(
    source: Path | BinaryIO,
    path: Path | str,
    mode: str | None,
    min_side: int | None = None,
    formats: tuple[str, ...] = FORMATS,
) -> np.ndarray:
    """Like `read_image`, for an image that may lie inside another file. Messages call it `path`."""
    with explain_decoding(path), Image.open(source, formats=formats) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        ImageOps.exif_transpose(image, in_place=True)
        is_grey = image.mode in ("1", "L", "LA") or is_deep(image)
        return flatten(image, mode or ("L" if is_grey else "RGB"))


@contextlib.contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """For those who need more than its upright pixels. Errors in decoding it become messages."""
    check_is_file(path)
    with path.open("rb") as file, explain_decoding(path), Image.open(file, formats=_formats_for(path)) as image:
        yield image


def _formats_for(path: Path) -> tuple[str, ...]:
    return (*FORMATS, _load_heif()) if _is_heif(path) else FORMATS


def _is_heif(path: Path) -> bool:
    """By its content, since phones and chat programs often call such a file .jpg."""
    with path.open("rb") as file:
        start = file.read(12)
    return start[4:8] == b"ftyp" and start[8:] in HEIF_BRANDS


@functools.cache
def _load_heif() -> str:
    """Teaches Pillow the format, and returns its name there."""
    import pillow_heif  # here, as few sets need it

    pillow_heif.register_heif_opener()
    return "HEIF"


@contextlib.contextmanager
def explain_decoding(path: Path | str) -> Iterator[None]:
    """Turns a decoder's errors into messages. Those of the system stay what they are, as they may pass."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{path}: it is over the limit of {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise UserError(f"{path}: it is no image that can be read. Save it as PNG or JPEG.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # a bad offset gives EINVAL
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise UserError(f"{path}: the image is broken ({error}).") from None


@dataclass(frozen=True)
class ImageHeader:
    """What a file says of its pixels as they are stored, before `read_image` turns them upright."""

    orientation: int  # as EXIF numbers them; 1 is upright
    dpi: tuple[float, float] | None


def read_header(path: Path) -> ImageHeader:
    """Of an image that `read_image` has accepted."""
    with open_image(path) as image:
        # Pillow decodes a whole PNG to look for EXIF data, unless that came before the pixels.
        has_exif = image.format != "PNG" or "exif" in image.info
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
        across, down = map(float, image.info.get("dpi", (0, 0)))
        return ImageHeader(orientation, (across, down) if across > 1 and down > 1 else None)


def cached_images(key: CacheKey, read: ImageReader, options: ReadOptions) -> list[Entry]:
    """Runs `read` on each of the key's files, on several threads. An entry's "digest" is that of its file."""
    return cached_decodings(key, lambda path: (read(path), {}), options)


def cached_decodings(
    key: CacheKey, read: Callable[[Path], tuple[np.ndarray, dict[str, Any]]], options: ReadOptions
) -> list[Entry]:
    """Like `cached_images`, where `read` gives further facts for the entry."""

    def read_and_digest(path: Path) -> tuple[np.ndarray, dict[str, Any]]:
        pixels, facts = read(path)
        return pixels, facts | {"digest": digest_file(path)}

    def decoding(future: concurrent.futures.Future) -> Decoding:
        pixels, facts = future.result()
        yield pixels
        return facts

    def decode() -> Iterator[Decoding]:
        waiting = iter(key.files)
        with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
            while paths := list(itertools.islice(waiting, FILES_IN_FLIGHT)):
                yield from map(decoding, [pool.submit(read_and_digest, path) for path in paths])
        release_freed_memory()  # no other thread would use what these have freed

    return cached_arrays(options.cache_dir, key, len(key.files), decode)


def read_in_batches(
    paths: Sequence[Path], read: ImageReader, batch_size: int, options: ReadOptions, other_inputs: int = 0
) -> Iterator[tuple[list[Path], list[np.ndarray]]]:
    """Yields the readable files with their images, a batch at a time. The others are reported together at the end.

    Args:
        other_inputs: How many more the command has, and so could go on with.
    """
    problems = []
    for start in range(0, len(paths), batch_size):
        readable = []
        images = []
        for path in paths[start : start + batch_size]:
            try:
                images.append(read(path))
                readable.append(path)
            except UserError as error:
                problems.append(str(error))
            except OSError as error:
                problems.append(unreadable(path, error))
        if images:
            yield readable, images
    source = Path(os.path.commonpath([path.absolute() for path in paths]))
    report_problems(problems, len(paths) - len(problems) + other_inputs, "images", source, options)
