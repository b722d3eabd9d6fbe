"""Decodes videos, GIFs, folders of frames and arrays, a frame at a time."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from ...core.errors import UserError
from ..array_files import read_arrays
from ..files import MAX_PIXELS, check_pixels
from ..images.decoding import flatten, read_image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"})
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
CLIP_SUFFIXES = VIDEO_SUFFIXES | ARRAY_SUFFIXES | {".gif"}
# Whatever its name, FFmpeg could take a file for a playlist and fetch what it lists.
CONTAINER_OPTIONS = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "none"}
STRIP_PIXELS = 2**20  # a larger frame is converted a strip at a time


@dataclass(frozen=True)
class RawClip:
    name: str
    frames: Iterator[np.ndarray]  # (height, width) or (height, width, 3) bytes, at the source's own size


def open_clips(paths: Sequence[Path], array_order: str) -> Iterator[RawClip]:
    """The clips in one file, or the one clip in several files of a frame each."""
    path = paths[0]
    suffix = path.suffix.lower()
    if len(paths) > 1 or suffix not in CLIP_SUFFIXES:
        yield RawClip(str(path.parent), (read_image(frame, None) for frame in paths))
    elif not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")
    elif suffix in ARRAY_SUFFIXES:
        arrays = read_arrays(path)
        with_frames = [name for name, array in arrays.items() if array.ndim > 2]  # labels may be saved beside clips
        for name in with_frames or arrays:
            yield from _array_clips(name, arrays[name], array_order)
    else:
        yield RawClip(str(path), _gif_frames(path) if suffix == ".gif" else _video_frames(path))


def strips(frame: np.ndarray) -> list[np.ndarray]:
    """Views of a frame's rows, few enough at a time that converting them takes little memory."""
    rows = max(STRIP_PIXELS // frame.shape[1], 1)
    return [frame[top : top + rows] for top in range(0, len(frame), rows)]


def _gif_frames(path: Path) -> Iterator[np.ndarray]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            animation = Image.open(path, formats=["GIF"])
        with animation:
            for frame in ImageSequence.Iterator(animation):
                check_pixels(path, frame.width * frame.height)  # a later frame can enlarge the canvas
                yield flatten(frame, "RGB")
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 256, 0))
            if not file.read().rstrip(b"\0\r\n").endswith(b"\0;"):  # Pillow takes a cut between frames for the end
                raise EOFError
    except Image.DecompressionBombError:  # Pillow's own limit, which is above ours
        check_pixels(path, MAX_PIXELS + 1)
    except PermissionError:
        raise
    except (OSError, EOFError, IndexError, SyntaxError):
        raise UserError(f"{path}: the GIF is cut off or damaged. Save it again.") from None


def _video_frames(path: Path) -> Iterator[np.ndarray]:
    import av  # FFmpeg is large, and a run on cached clips never needs it

    try:
        with path.open("rb") as file, av.open(file, "r", container_options=CONTAINER_OPTIONS) as container:
            stream = container.streams.video[0]
            check_pixels(path, stream.codec_context.width * stream.codec_context.height)
            packets = 0
            seconds = 0.0
            for packet in container.demux(stream):
                packets += bool(packet.size)
                seconds = max(seconds, float((packet.pts or packet.dts or 0) * packet.time_base))
                for frame in packet.decode():
                    check_pixels(path, frame.width * frame.height)  # the size can change within a stream
                    yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            # A whole file may have fewer packets than it declares frames, but then their times reach its end.
            if packets < stream.frames and seconds * float(stream.average_rate or 0) < stream.frames - 2:
                raise UserError(
                    f"{path}: it is cut off, with {packets:,} of its {stream.frames:,} frames. Copy it again."
                )
    except PermissionError:
        raise
    except (av.FFmpegError, IndexError, OSError):
        raise UserError(f"{path}: it is cut off, damaged, or no video. Save it again as MP4.") from None


def _array_clips(name: str, array: np.ndarray, order: str) -> Iterator[RawClip]:
    array = _with_colours_last(name, array)
    minimum = float(array.min())
    maximum = float(array.max())
    if not 0 <= minimum <= maximum <= 255:
        raise UserError(f"{name}: its values run from {minimum:g} to {maximum:g}. Scale them to 0..255 or 0..1.")
    gain = 255.0 if maximum <= 1 else 1.0
    if array.ndim == 4:
        array = array[None]
    elif order == "time_first" or (order == "auto" and _time_comes_first(name, array)):
        array = array.swapaxes(0, 1)
    colours = 0 if array.shape[-1] == 1 else slice(3)
    for number, clip in enumerate(array, 1):
        frames = (_to_bytes(frame[..., colours], gain) for frame in clip)
        yield RawClip(f"{name}, clip {number}" if len(array) > 1 else name, frames)


def _with_colours_last(name: str, array: np.ndarray) -> np.ndarray:
    """To (time, height, width, colours), with an axis of clips before or after time if the array has one."""
    shape = array.shape
    if array.ndim == 5 and shape[2] in (1, 3) and shape[4] > 4:
        array = np.moveaxis(array, 2, -1)
    if array.ndim in (3, 4) and shape[-1] > 4:
        array = array[..., None]
    if array.ndim not in (4, 5) or array.shape[-1] not in (1, 3, 4) or not array.size:
        raise UserError(
            f"{name}: its shape is {shape}. Expected (time, height, width), with an axis of clips before or after "
            "time, and one of 1 or 3 colours last, if need be."
        )
    return array


def _to_bytes(frame: np.ndarray, gain: float) -> np.ndarray:
    if frame.dtype == np.uint8 and gain == 1:
        return frame
    return np.concatenate([np.rint(strip * gain).astype(np.uint8) for strip in strips(frame)])


def _time_comes_first(name: str, array: np.ndarray) -> bool:
    """Neighbours in time look more alike than neighbouring clips."""
    if 1 in array.shape[:2]:
        return array.shape[1] == 1
    sample = array[:12, :12, :: max(array.shape[2] // 64, 1), :: max(array.shape[3] // 64, 1)].astype(np.float32)
    along_first, along_second = (np.abs(np.diff(sample, axis=axis)).mean() for axis in (0, 1))
    if min(along_first, along_second) >= 0.85 * max(along_first, along_second):
        raise UserError(
            f"{name}: it could be {array.shape[0]} clips of {array.shape[1]} frames, or the other way round. "
            "Pass --array_order=clip_first or --array_order=time_first."
        )
    return bool(along_first < along_second)
