"""Reads a user's videos into a cache of grey frames of one size."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, cached_arrays
from ..files import ReadOptions, digest_file, note_unused, part_of, walk, with_suffix
from ..images.decoding import IMAGE_SUFFIXES
from ..problems import report_problems
from ..side_by_side import in_threads
from ..splits import Corpus, fingerprint
from .decoding import CLIP_SUFFIXES, open_clips, strips

BATCH_PIXELS = 2**20  # frames are resized about this many pixels at a time
Resize = Callable[[np.ndarray, int, int], np.ndarray]  # (count, height, width, 1) bytes to a given height and width


@dataclass(frozen=True, eq=False)
class Clip:
    frames: np.ndarray  # (time, height, width)
    name: str
    source_size: Sequence[int] | None = None  # height and width before resizing

    def cut(self, length: int, overlapping: bool) -> list["Clip"]:
        """Into clips of `length`. Overlapping ones run on into the next, so that a window may start at any frame."""
        span = 2 * length - 1 if overlapping else length
        starts = range(0, len(self.frames) - length + 1, length)
        return [dataclasses.replace(self, frames=self.frames[start : start + span]) for start in starts]

    def window(self, length: int, rng: np.random.Generator | None = None) -> np.ndarray:
        start = 0 if rng is None else rng.integers(len(self.frames) - length + 1)
        return self.frames[start : start + length]


def read_clips(
    root: Path, size: Sequence[int], resize: Resize, min_frames: int, array_order: str, options: ReadOptions
) -> Corpus[Clip]:
    """Each video, folder of frames or clip of an array is one item."""
    sources = _find_sources(root)
    key = CacheKey("video", root, list(itertools.chain(*sources)), [size, array_order])
    decodings = (_decode(paths, size, resize, array_order) for paths in sources)
    entries = cached_arrays(options.cache_dir, key, len(sources), lambda: in_threads(decodings))
    clips = []
    parts = []
    keys = []
    problems = [entry.problem for entry in entries if entry.problem]
    for paths, entry in zip(sources, entries, strict=True):
        part = part_of(paths[0], root)
        start = 0
        for number, (name, length, source_size) in enumerate(entry.facts.get("clips", [])):
            if length >= min_frames:
                clips.append(Clip(entry.array[start : start + length], name, source_size))
                parts.append(part)
                keys.append(f"{entry.facts['digest']} {number}")
            else:
                problems.append(
                    f"{name}: it has {length} frames; --context_frames plus --truncated_steps is {min_frames}."
                )
            start += length
    report_problems(problems, len(clips), "clips", root, options)
    if coloured := sum(entry.facts.get("colour", False) for entry in entries):
        log.info(f"Colour is converted to grey, in {coloured} of {len(entries)} files and folders of frames")
    kinds = {"folders of frames" if len(paths) > 1 else f"{paths[0].suffix.lower()} files" for paths in sources}
    return Corpus(f"{listing(sorted(kinds))}, at {size[0]}x{size[1]}", fingerprint(keys, parts), clips, parts, keys)


def _find_sources(root: Path) -> list[list[Path]]:
    """Each file of clips alone, and each folder's frames together."""
    files = walk(root)
    folders = collections.defaultdict(list)
    for path in with_suffix(files, IMAGE_SUFFIXES - CLIP_SUFFIXES):
        folders[path.parent].append(path)
    sources = [[path] for path in with_suffix(files, CLIP_SUFFIXES)]
    sources += [paths for paths in folders.values() if len(paths) > 1]  # a lone image is a thumbnail or the like
    if not sources:
        raise UserError(f"{root} holds no clips: no folder of frames, and no {listing(sorted(CLIP_SUFFIXES))} file.")
    note_unused(files, itertools.chain(*sources), "clips")
    return sources


def _decode(paths: Sequence[Path], size: Sequence[int], resize: Resize, array_order: str) -> Decoding:
    has_colour = False
    source_size = None

    def to_grey(frame: np.ndarray) -> np.ndarray:
        nonlocal has_colour, source_size
        source_size = frame.shape[:2]
        if frame.ndim == 2:
            return frame
        has_colour = has_colour or bool(np.ptp(frame[::8, ::8], axis=-1).max() > 4)
        return np.concatenate([Image.fromarray(np.ascontiguousarray(strip)).convert("L") for strip in strips(frame)])

    clips = []
    for clip in open_clips(paths, array_order):
        length = 0
        for batch in resized_batches(map(to_grey, clip.frames), size, resize):
            length += len(batch)
            yield batch
        clips.append([clip.name, length, source_size])
    digest = fingerprint([digest_file(path) for path in paths], len(clips))
    return {"clips": clips, "colour": has_colour, "digest": digest}


def resized_batches(frames: Iterator[np.ndarray], size: Sequence[int], resize: Resize) -> Iterator[np.ndarray]:
    """Grey frames at `size`, some at a time, so that memory does not grow with a video's length."""
    for shape, same_size in itertools.groupby(frames, np.shape):
        largest_stage = math.prod(map(max, shape, size))
        while batch := list(itertools.islice(same_size, BATCH_PIXELS // largest_stage + 1)):
            stacked = batch[0][None] if len(batch) == 1 else np.stack(batch)  # a large frame is not copied
            yield stacked if shape == tuple(size) else resize(stacked[..., None], size[0], size[1])[..., 0]
