"""Writes pictures and animations."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from .atomic import atomic_write
from .errors import UserError

MAX_GIF_SIDE = 2**16 - 1
MAX_STILL_MILLISECONDS = 600_000  # a GIF cannot show one picture for more than 655 seconds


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
