"""Turns pictures of any colour mode into plain pixels, and writes pictures and animations."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .atomic import atomic_write
from .errors import UserError
from .value_range import to_bytes

MAX_GIF_SIDE = 2**16 - 1
MAX_STILL_MILLISECONDS = 600_000  # a GIF cannot show one picture for more than 655 seconds
TILE_PIXELS = 2**20  # colours are converted a tile at a time, so that a large image is not copied whole at each step
MAX_CHANNELS = 4

Box = tuple[int, int, int, int]  # left, top, right, bottom
Picture = Image.Image | np.ndarray | str | os.PathLike


def pixels_of(
    images: Picture | Iterable[Picture],
    mode: str,
    value_range: Sequence[float] | None = None,
    read_file: Callable[[Path], np.ndarray] | None = None,
) -> Iterator[np.ndarray]:
    """What a caller passes to a model, as its files would be read: upright bytes in mode "L" or "RGB".

    Args:
        images: One image or several. An array of three axes is one image if its last could be channels.
        value_range: The values of black and of white, for images of over eight bits.
    """
    several: Any = images
    shape: Sequence[int] = getattr(images, "shape", ())
    is_one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] <= MAX_CHANNELS)
    if is_one_array or isinstance(images, Image.Image | str | os.PathLike):
        several = [images]
    for image in several:
        if isinstance(image, str | os.PathLike):
            image = read_path(image, read_file)
        elif isinstance(image, Image.Image):
            upright = ImageOps.exif_transpose(image)
            if value_range is None or not is_deep(upright):
                yield flatten(upright, mode)
                continue
            image = upright
        yield flatten(_image_of(np.asarray(image), value_range), mode)


def read_path(path: str | os.PathLike, read_file: Callable[[Path], Any] | None) -> Any:
    if read_file is None:
        raise ValueError(f"Expected pixels; received the path {str(path)!r}. A model from `reprise.load` takes paths.")
    return read_file(Path(path).expanduser())


def _image_of(array: np.ndarray, value_range: Sequence[float] | None) -> Image.Image:
    is_image = array.size > 0 and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= MAX_CHANNELS))
    if is_image and array.dtype == bool:
        array = array * np.uint8(255)
    if is_image and value_range is not None and array.dtype.kind in "iuf" and array.dtype != np.uint8:
        array = to_bytes(array, value_range)
    if not is_image or array.dtype != np.uint8:
        raise ValueError(
            "Expected PIL images, or uint8 arrays of (height, width) or (height, width, 1 to 4 channels); "
            f"received {array.dtype} {array.shape}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def flatten(image: Image.Image, mode: str) -> np.ndarray:
    """The pixels in mode "L" or "RGB". Pillow's own `convert` would clip 16-bit images and drop transparency."""
    boxes = _tile_boxes(image)
    white = _white_level(image, boxes) if is_deep(image) else None
    background = _background(image, boxes) if white is None and image.has_transparency_data else None
    pixels = np.empty((image.height, image.width, 3) if mode == "RGB" else (image.height, image.width), np.uint8)
    for left, top, right, bottom in boxes:
        tile = image.crop((left, top, right, bottom))
        if white is not None:
            values = np.asarray(tile, np.float32)
            values = np.where(values == image.info.get("transparency", -1), white, values)
            tile = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
        if background is not None:
            tile = Image.alpha_composite(Image.new("RGBA", tile.size, background), tile.convert("RGBA"))
        pixels[top:bottom, left:right] = np.asarray(tile.convert(mode))
    return pixels


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than eight bits a pixel, as integers or floats."""
    return image.mode.startswith(("I", "F"))


def _tile_boxes(image: Image.Image) -> list[Box]:
    width = min(image.width, TILE_PIXELS)
    height = TILE_PIXELS // width
    return [
        (left, top, min(left + width, image.width), min(top + height, image.height))
        for top in range(0, image.height, height)
        for left in range(0, image.width, width)
    ]


def _white_level(image: Image.Image, boxes: Sequence[Box]) -> float:
    """The value that means white: 65535, or for floats 1 or 255 if no value is above that."""
    maximum = np.max([np.asarray(image.crop(box), np.float32).max() for box in boxes])
    levels = (1, 255) if image.mode == "F" else ()
    return next((level for level in levels if maximum <= level), max(65535, maximum))


def _background(image: Image.Image, boxes: Sequence[Box]) -> str:
    """The colour to show through transparent pixels: white, unless all that is opaque is light and would vanish."""
    has_opaque_pixels = False
    for box in boxes:
        tile = image.crop(box).convert("RGBA")
        opaque = np.asarray(tile.convert("L"))[np.asarray(tile.getchannel("A")) > 127]
        if opaque.min(initial=255) <= 127:
            return "white"
        has_opaque_pixels |= opaque.size > 0
    return "black" if has_opaque_pixels else "white"


def encode_gif(frames: np.ndarray, fps: float) -> bytes:
    """From (time, height, width[, channels]) bytes.

    A GIF counts in hundredths of a second, so the durations vary a little to keep the mean rate. Viewers show at most
    50 frames a second, so a higher rate is slowed to that.
    """
    if max(frames.shape[1:3]) > MAX_GIF_SIDE:
        raise UserError(f"A GIF's sides are at most {MAX_GIF_SIDE:,} pixels; received frames of {frames.shape[1:3]}.")
    starts = np.round(np.arange(len(frames) + 1) * max(100 / fps, 2)) * 10
    images = _images(frames, starts)
    content = io.BytesIO()
    durations = np.diff(starts).astype(int).tolist()
    next(images).save(content, "GIF", save_all=True, append_images=images, loop=0, duration=durations)
    return content.getvalue()


def _images(frames: np.ndarray, starts: np.ndarray) -> Iterator[Image.Image]:
    """Pillow merges equal frames into one. Changing a pixel by one grey level keeps that from lasting too long."""
    periods = starts // MAX_STILL_MILLISECONDS
    for index, frame in enumerate(frames):
        if index and periods[index] != periods[index - 1] and np.array_equal(frame, frames[index - 1]):
            frame = frame.copy()
            frame[0, 0] ^= 1
        yield Image.fromarray(frame)


def save_png(path: Path, pixels: np.ndarray) -> None:
    with atomic_write(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG")
