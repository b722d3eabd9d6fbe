"""Writes pictures and animations."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from .atomic import atomic_write


def encode_gif(frames: np.ndarray, fps: float) -> bytes:
    """From (time, height, width[, channels]) bytes. A GIF counts in hundredths of a second, so frames take turns."""
    first, *rest = (Image.fromarray(frame) for frame in frames)
    ends = np.round(np.arange(len(frames) + 1) * max(100 / fps, 2)) * 10
    content = io.BytesIO()
    first.save(content, "GIF", save_all=True, append_images=rest, loop=0, duration=np.diff(ends).astype(int).tolist())
    return content.getvalue()


def save_png(path: Path, pixels: np.ndarray) -> None:
    with atomic_write(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG")
