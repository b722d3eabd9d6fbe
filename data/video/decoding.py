"""Decodes videos, GIFs, folders of frames and arrays into grey frames, and writes clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageSequence

from ...core.atomic import atomic_write, write_bytes
from ...core.errors import UserError
from ...core.pictures import encode_gif
from ..array_files import read_arrays
from ..images.decoding import MAX_PIXELS, flatten, read_image

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"})
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
CLIP_SUFFIXES = VIDEO_SUFFIXES | ARRAY_SUFFIXES | {".gif"}
WRITTEN_SUFFIXES = (".gif", ".mp4", ".npy")
# Whatever its name, FFmpeg could take a file for a playlist and fetch what it lists.
CONTAINED = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "none"}
FPS = 10


@dataclass(frozen=True)
class Footage:
    name: str
    frames: Iterator[np.ndarray]  # (height, width) or (height, width, 3) bytes


def open_footage(paths: Sequence[Path], array_order: str) -> Iterator[Footage]:
    """The clips in one file, or the one clip in several files of a frame each."""
    path = paths[0]
    if len(paths) > 1 or path.suffix.lower() not in CLIP_SUFFIXES:
        yield Footage(str(path.parent), (read_image(frame, "RGB") for frame in paths))
    elif not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")
    elif path.suffix.lower() in ARRAY_SUFFIXES:
        arrays = read_arrays(path)
        for name in [name for name in arrays if arrays[name].ndim > 2] or arrays:  # labels may be saved beside clips
            yield from _array_clips(name, arrays[name], array_order)
    else:
        yield Footage(str(path), _gif_frames(path) if path.suffix.lower() == ".gif" else _video_frames(path))


def _gif_frames(path: Path) -> Iterator[np.ndarray]:
    try:
        with Image.open(path, formats=["GIF"]) as animation:
            _check_size(path, *animation.size)
            yield from (np.asarray(flatten(frame, "RGB")) for frame in ImageSequence.Iterator(animation))
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 256, 0))
            if not file.read().rstrip(b"\0\r\n").endswith(b"\0;"):  # Pillow takes a cut between frames for the end
                raise EOFError
    except (OSError, EOFError, IndexError, SyntaxError, Image.DecompressionBombError):
        raise UserError(f"{path}: the GIF is cut off or damaged. Save it again.") from None


def _video_frames(path: Path) -> Iterator[np.ndarray]:
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=CONTAINED) as container:
            stream, packets, reached = container.streams.video[0], 0, 0.0
            _check_size(path, stream.codec_context.width, stream.codec_context.height)
            for packet in container.demux(stream):
                packets += bool(packet.size)
                reached = max(reached, float((packet.pts or packet.dts or 0) * packet.time_base))
                for frame in packet.decode():
                    yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            if packets < stream.frames and reached * float(stream.average_rate or 0) < stream.frames - 2:
                raise UserError(
                    f"{path}: it is cut off, with {packets:,} of its {stream.frames:,} frames. Copy it again."
                )
    except (av.FFmpegError, IndexError, OSError):
        raise UserError(f"{path}: it is cut off, damaged, or no video. Save it again as MP4.") from None


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"{path}: its frames are over the limit of {MAX_PIXELS:,} pixels. Scale it down.")


def _array_clips(name: str, array: np.ndarray, order: str) -> Iterator[Footage]:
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
    low, high = float(array.min()), float(array.max())
    if not 0 <= low <= high <= 255:
        raise UserError(f"{name}: its values run from {low:g} to {high:g}. Scale them to 0..255 or 0..1.")
    gain = 255.0 if high <= 1 else 1.0
    if array.ndim == 4:
        array = array[None]
    elif order == "time_first" or (order == "auto" and _time_comes_first(name, array)):
        array = array.swapaxes(0, 1)
    colours = 0 if array.shape[-1] == 1 else slice(3)
    for number, clip in enumerate(array, 1):
        frames = (np.rint(frame[..., colours] * gain).astype(np.uint8) for frame in clip)
        yield Footage(f"{name}, clip {number}" if len(array) > 1 else name, frames)


def _time_comes_first(name: str, array: np.ndarray) -> bool:
    """Neighbours in time look more alike than neighbouring clips."""
    if 1 in array.shape[:2]:
        return array.shape[1] == 1
    corner = array[:12, :12, :: max(array.shape[2] // 64, 1), :: max(array.shape[3] // 64, 1)].astype(np.float32)
    first, second = (np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, 1))
    if min(first, second) >= 0.85 * max(first, second):
        raise UserError(
            f"{name}: it could be {array.shape[0]} clips of {array.shape[1]} frames, or the other way round. "
            "Pass --array_order=clip_first or --array_order=time_first."
        )
    return bool(first < second)


def write_clips(path: Path, clips: np.ndarray) -> None:
    """Writes (clips, time, height, width) bytes. One clip's array loses that axis; a film has them side by side."""
    film = np.concatenate(clips, axis=-1)
    if path.suffix.lower() == ".gif":
        write_bytes(path, encode_gif(film, FPS))
        return
    with atomic_write(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, clips[0] if len(clips) == 1 else clips)
            return
        film = np.pad(film, [(0, 0), *((0, side % 2) for side in film.shape[1:])], "edge")  # H.264 needs even sides
        with av.open(file, "w", format="mp4") as container:
            stream = container.add_stream("h264", FPS, {"crf": "12"})
            stream.height, stream.width = film.shape[1:]
            for frame in film:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
            container.mux(stream.encode())
