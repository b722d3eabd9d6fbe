"""Reads clips as version 1.0 did, so that its runs keep their data, splits and fingerprints.

Each image and array becomes bytes by itself, a folder is one film, a TIFF is one frame, and timestamps are not read.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ..array_files import read_arrays
from ..files import note_unused, walk, with_suffix
from ..images.decoding import IMAGE_SUFFIXES, read_image
from .arrays import clips_first, without_alpha
from .decoding import ARRAY_SUFFIXES
from .raw_clip import RawClip, strips
from .sources import Source
from .video_files import VIDEO_SUFFIXES, animation_frames, open_video, upright

CLIP_SUFFIXES = VIDEO_SUFFIXES | ARRAY_SUFFIXES | {".gif"}


def find_sources(root: Path) -> list[Source]:
    files = walk(root)
    folders = collections.defaultdict(list)
    for path in with_suffix(files, IMAGE_SUFFIXES - CLIP_SUFFIXES):
        folders[path.parent].append(path)
    sources = [[path] for path in with_suffix(files, CLIP_SUFFIXES)]
    sources += [paths for paths in folders.values() if len(paths) > 1]
    if not sources:
        raise UserError(f"{root} holds no clips: no folder of frames, and no {listing(sorted(CLIP_SUFFIXES))} file.")
    note_unused(files, itertools.chain(*sources), "clips")
    return [Source(paths) for paths in sources]


def open_clips(paths: Sequence[Path], array_order: str) -> Iterator[RawClip]:
    path = paths[0]
    suffix = path.suffix.lower()
    if len(paths) > 1:
        yield RawClip(str(path.parent), (read_image(frame, None) for frame in paths))
    elif not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")
    elif suffix in ARRAY_SUFFIXES:
        arrays = read_arrays(path)
        for name in [name for name, array in arrays.items() if array.ndim > 2] or arrays:
            yield from _array_clips(name, arrays[name], array_order)
    else:
        yield RawClip(str(path), animation_frames(path, [], ["GIF"]) if suffix == ".gif" else _video_frames(path))


def _video_frames(path: Path) -> Iterator[np.ndarray]:
    with open_video(path) as container:
        stream = container.streams.video[0]
        packets = 0
        seconds = 0.0
        for packet in container.demux(stream):
            packets += bool(packet.size)
            seconds = max(seconds, float((packet.pts or packet.dts or 0) * packet.time_base))
            for frame in packet.decode():
                yield upright(path, frame, "rgb24")
        if packets < stream.frames and seconds * float(stream.average_rate or 0) < stream.frames - 2:
            raise UserError(f"{path}: it is cut off, with {packets:,} of its {stream.frames:,} frames. Copy it again.")


def _array_clips(name: str, array: np.ndarray, order: str) -> Iterator[RawClip]:
    clips = clips_first(name, array, order)
    minimum = float(array.min())
    maximum = float(array.max())
    if not 0 <= minimum <= maximum <= 255:
        raise UserError(f"{name}: its values run from {minimum:g} to {maximum:g}. Scale them to 0..255 or 0..1.")
    gain = 255.0 if maximum <= 1 else 1.0
    for number, clip in enumerate(clips, 1):
        frames = (_to_bytes(without_alpha(frame), gain) for frame in clip)
        yield RawClip(f"{name}, clip {number}" if len(clips) > 1 else name, frames)


def _to_bytes(frame: np.ndarray, gain: float) -> np.ndarray:
    if frame.dtype == np.uint8 and gain == 1:
        return frame
    return np.concatenate([np.rint(strip * gain).astype(np.uint8) for strip in strips(frame)])
