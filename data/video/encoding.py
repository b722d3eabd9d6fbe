"""Writes clips as a GIF, an MP4 file or an array."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...core.atomic import atomic_write
from ...core.errors import UserError, listing
from ...core.pictures import MAX_GIF_SIDE, encode_gif

FPS = 10
MAX_SIDES = {".gif": MAX_GIF_SIDE, ".mp4": 16_384}  # pixels; the second is x264's limit
MAX_MP4_PIXELS = 2**27  # FFmpeg refuses frames of about twice this
WRITTEN_SUFFIXES = (*MAX_SIDES, ".npy")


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


def write_clips(path: Path, clips: np.ndarray) -> None:
    """Writes (clips, time, height, width) bytes. The array of a single clip has no axis of clips."""
    with atomic_write(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, clips[0] if len(clips) == 1 else clips)
            return
        frames = _tile(clips, *grid_shape(path, len(clips), *clips.shape[2:]))
        if path.suffix.lower() == ".gif":
            file.write(encode_gif(frames, FPS))
        else:
            _write_mp4(file, frames)


def _tile(clips: np.ndarray, rows: int, columns: int) -> np.ndarray:
    _, time, height, width = clips.shape
    grid = np.zeros((time, rows, height, columns, width), np.uint8)
    for index, clip in enumerate(clips):
        grid[:, index // columns, :, index % columns] = clip
    return grid.reshape(time, rows * height, columns * width)


def _write_mp4(file: BinaryIO, frames: np.ndarray) -> None:
    import av  # FFmpeg is large, and most runs never write an MP4

    _, height, width = frames.shape
    padding = [(0, height % 2), (0, width % 2)]  # H.264 needs even sides
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", FPS, {"crf": "12"})
        stream.height = height + height % 2
        stream.width = width + width % 2
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.pad(frame, padding, "edge"), format="gray")))
        container.mux(stream.encode())
