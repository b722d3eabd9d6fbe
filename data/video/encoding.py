"""Writes clips as a GIF, an MP4 file, a TIFF stack or an array."""

import math
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ...core.atomic import atomic_write
from ...core.errors import UserError, listing
from ...core.pictures import MAX_GIF_SIDE, encode_gif

FPS = 10  # for clips that have no rate of their own
MAX_SIDES = {".gif": MAX_GIF_SIDE, ".mp4": 16_384}  # pixels; the second is x264's limit
MAX_MP4_PIXELS = 2**27  # FFmpeg refuses frames of about twice this
VALUE_SUFFIXES = (".npy", ".tif", ".tiff")  # these hold any numbers, and the others only pictures
WRITTEN_SUFFIXES = (*MAX_SIDES, *VALUE_SUFFIXES)


def check_format(path: Path) -> None:
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise UserError(f"--output={path} must end in one of: {listing(WRITTEN_SUFFIXES)}.")


def grid_shape(path: Path, count: int, height: int, width: int) -> tuple[int, int]:
    """The rows and columns in which a file shows this many clips: one row, or a square if its format needs that."""
    suffix = path.suffix.lower()
    if suffix not in MAX_SIDES or count * width <= MAX_SIDES[suffix]:
        return 1, count
    columns = min(math.ceil(math.sqrt(count * height / width)), count)
    rows = math.ceil(count / columns)
    too_many_pixels = suffix == ".mp4" and rows * height * columns * width > MAX_MP4_PIXELS
    if too_many_pixels or max(rows * height, columns * width) > MAX_SIDES[suffix]:
        raise UserError(
            f"{path}: {count:,} clips of {height}x{width} do not fit into one picture of that format. "
            "Give --output a .npy file, or --input fewer clips."
        )
    return rows, columns


def write_clips(path: Path, clips: np.ndarray, fps: float | None = None, pixel_aspect: float = 1.0) -> None:
    """Writes (clips, time, height, width[, 3]). The array or stack of a single clip has no axis of clips.

    An MP4 file states how much wider than high its pixels are. Viewers ignore that in a GIF, so it is stretched.
    """
    suffix = path.suffix.lower()
    with atomic_write(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, clips[0] if len(clips) == 1 else clips)
        elif suffix in VALUE_SUFFIXES:
            _write_tiff(file, clips)
        else:
            frames = _tile(clips, *grid_shape(path, len(clips), *clips.shape[2:4]))
            if suffix == ".gif":
                file.write(encode_gif(_with_square_pixels(frames, pixel_aspect), fps or FPS))
            else:
                _write_mp4(file, frames, fps or FPS, pixel_aspect)


def _tile(clips: np.ndarray, rows: int, columns: int) -> np.ndarray:
    _, time, height, width, *colours = clips.shape
    grid = np.zeros((time, rows, height, columns, width, *colours), np.uint8)
    for index, clip in enumerate(clips):
        grid[:, index // columns, :, index % columns] = clip
    return grid.reshape(time, rows * height, columns * width, *colours)


def _with_square_pixels(frames: np.ndarray, pixel_aspect: float) -> np.ndarray:
    if pixel_aspect == 1:
        return frames
    _, height, width, *_ = frames.shape
    size = (min(max(round(width * pixel_aspect), 1), MAX_GIF_SIDE), height)
    return np.stack([np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR)) for frame in frames])


def _write_tiff(file: BinaryIO, clips: np.ndarray) -> None:
    import tifffile

    axes = "QTYXS"[: clips.ndim]
    photometric = "rgb" if clips.ndim == 5 else "minisblack"
    if len(clips) == 1:
        clips = clips[0]
        axes = axes[1:]
    tifffile.imwrite(file, clips, photometric=photometric, metadata={"axes": axes})


def _write_mp4(file: BinaryIO, frames: np.ndarray, fps: float, pixel_aspect: float) -> None:
    import av  # FFmpeg is large, and most runs never write an MP4

    _, height, width, *colours = frames.shape
    padding = [(0, height % 2), (0, width % 2), (0, 0)][: frames.ndim - 1]  # H.264 needs even sides
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", 1 / Fraction(1 / fps).limit_denominator(30_000), {"crf": "12"})
        stream.height = height + height % 2
        stream.width = width + width % 2
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(10_000)
        for frame in frames:
            pixels = av.VideoFrame.from_ndarray(np.pad(frame, padding, "edge"), format="rgb24" if colours else "gray")
            container.mux(stream.encode(pixels))
        container.mux(stream.encode())
