"""Decodes videos and animated pictures, with the time of each frame."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from ...core.errors import UserError
from ...core.pictures import flatten
from ..files import MAX_PIXELS, check_pixels
from ..images.decoding import FORMATS
from .containers import is_cut_off

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"})
# Whatever its name, FFmpeg could take a file for a playlist and fetch what it lists.
CONTAINER_OPTIONS = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "none"}


def video_frames(path: Path, times: list[float]) -> Iterator[np.ndarray]:
    """Yields the frames that a player would show, and appends their times. Grey of over 8 bits keeps its values."""
    with open_video(path) as container:
        with path.open("rb") as file:
            if is_cut_off(file):
                raise UserError(f"{path}: it is cut off, with less than its header states. Copy it again.")
        stream = container.streams.video[0]
        stamps = []
        for frame in container.decode(stream):
            stamps.append(frame.time)
            bits = frame.format.components[0].bits
            if frame.format.name.startswith("gray") and 8 < bits <= 16:
                yield upright(path, frame, "gray16le") >> (16 - bits)
            else:
                yield upright(path, frame, "rgb24")
        if None not in stamps and len(set(stamps)) == len(stamps):
            times += sorted(stamps)  # AVI stamps frames in the order of decoding
        elif stream.average_rate:
            times += [float(index / stream.average_rate) for index in range(len(stamps))]


def pixel_aspect(path: Path) -> float:
    """How much wider than high a player shows the pixels of the upright frames."""
    with open_video(path) as container:
        stream = container.streams.video[0]
        aspect = float(stream.sample_aspect_ratio or 1)
        first = next(container.decode(stream), None) if aspect != 1 else None
        return 1 / aspect if first is not None and round(first.rotation / 90) % 2 else aspect


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[Any]:
    import av  # FFmpeg is large, and a run on cached clips never needs it

    try:
        with path.open("rb") as file, av.open(file, "r", container_options=CONTAINER_OPTIONS) as container:
            codec = container.streams.video[0].codec_context
            check_pixels(path, codec.width * codec.height)
            yield container
    except PermissionError:
        raise
    except (av.FFmpegError, IndexError, OSError):
        raise UserError(f"{path}: it is cut off, damaged, or no video. Save it again as MP4.") from None


def upright(path: Path, frame: Any, pixel_format: str) -> np.ndarray:
    check_pixels(path, frame.width * frame.height)  # the size can change within a stream
    return np.rot90(frame.to_ndarray(format=pixel_format), round(frame.rotation / 90))


def animation_frames(path: Path, times: list[float]) -> Iterator[np.ndarray]:
    """Yields the pictures of a file that Pillow reads, and appends their times if it states how long each lasts."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            animation = Image.open(path, formats=FORMATS)
        durations = []
        with animation:
            for frame in ImageSequence.Iterator(animation):
                check_pixels(path, frame.width * frame.height)  # a later frame can enlarge the canvas
                yield flatten(frame, "RGB")
                durations.append(frame.info.get("duration", 0) / 1000)
        if all(durations):
            times += np.cumsum([0, *durations[:-1]]).tolist()
        if animation.format == "GIF":
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - 256, 0))
                if not file.read().rstrip(b"\0\r\n").endswith(b"\0;"):  # Pillow takes a cut between frames for the end
                    raise EOFError
    except Image.DecompressionBombError:  # Pillow's own limit, which is above ours
        check_pixels(path, MAX_PIXELS + 1)
    except (UserError, PermissionError):
        raise
    except (OSError, EOFError, IndexError, SyntaxError, ValueError):
        raise UserError(f"{path}: the {path.suffix[1:].upper()} is cut off or damaged. Save it again.") from None
