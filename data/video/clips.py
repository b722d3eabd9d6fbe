"""Reads a user's videos into a cache of grey frames of one size."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ...core.errors import UserError, listing
from ...core.log import log
from ...models.layers.scaling import to_frame
from ..cache import CacheKey, Decoding, cached_arrays
from ..files import ReadOptions, digest_file, note_unused, part_of, walk, with_suffix
from ..images.decoding import IMAGE_SUFFIXES
from ..problems import report_problems
from ..splits import Corpus, fingerprint
from .decoding import CLIP_SUFFIXES, open_footage

PIXELS_AT_A_TIME = 2**20


class Clip(NamedTuple):
    frames: np.ndarray  # (time, height, width)
    name: str

    def cut(self, length: int, overlapping: bool) -> list["Clip"]:
        """Into clips of `length`. Overlapping ones run on, so that a window may start at any frame."""
        starts = range(0, len(self.frames) - length + 1, length)
        return [Clip(self.frames[start : start + length + (length - 1) * overlapping], self.name) for start in starts]

    def window(self, length: int, rng: np.random.Generator | None = None) -> np.ndarray:
        start = 0 if rng is None else rng.integers(len(self.frames) - length + 1)
        return self.frames[start : start + length]


def read_clips(root: Path, size: Sequence[int], least: int, array_order: str, options: ReadOptions) -> Corpus[Clip]:
    """Each video, folder of frames or clip of an array is one item, of `least` frames or more."""
    sources = _find_sources(root)
    key = CacheKey("clips", root, list(itertools.chain(*sources)), [size, array_order])
    entries = cached_arrays(
        options.cache_dir, key, len(sources), lambda: (_decode(paths, size, array_order) for paths in sources)
    )
    rows, problems = [], [entry.problem for entry in entries if entry.problem]
    for paths, entry in zip(sources, entries, strict=True):
        end = 0
        for number, (name, length) in enumerate(entry.facts.get("clips", [])):
            end += length
            clip = Clip(entry.array[end - length : end], name)
            if length >= least:
                rows.append((clip, part_of(paths[0], root), f"{entry.facts['digest']} {number}"))
            else:
                problems.append(f"{name}: it has {length} frames; --context_frames plus --truncated_steps is {least}.")
    report_problems(problems, len(rows), "clips", root, options)
    if coloured := sum(entry.facts.get("colour", False) for entry in entries):
        log.info(f"Colour is converted to grey, in {coloured} of {len(entries)} files and folders of frames")
    items, parts, keys = map(list, zip(*rows, strict=True))
    kinds = {"folders of frames" if len(paths) > 1 else f"{paths[0].suffix.lower()} files" for paths in sources}
    return Corpus(f"{listing(sorted(kinds))}, at {size[0]}x{size[1]}", fingerprint(keys, parts), items, parts, keys)


def _find_sources(root: Path) -> list[list[Path]]:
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


def _decode(paths: Sequence[Path], size: Sequence[int], array_order: str) -> Decoding:
    facts: dict[str, Any] = {"clips": [], "colour": False}

    def grey(frame: np.ndarray) -> np.ndarray:
        if frame.ndim == 2:
            return frame
        facts["colour"] = facts["colour"] or bool(np.ptp(frame[::8, ::8], axis=-1).max() > 4)
        return np.asarray(Image.fromarray(np.ascontiguousarray(frame)).convert("L"))

    for footage in open_footage(paths, array_order):
        length = 0
        for piece in scale_frames(map(grey, footage.frames), size):
            length += len(piece)
            yield piece
        facts["clips"].append([footage.name, length])
    return facts | {"digest": fingerprint([digest_file(path) for path in paths], len(facts["clips"]))}


def scale_frames(frames: Iterator[np.ndarray], size: Sequence[int]) -> Iterator[np.ndarray]:
    """Some at a time, so that memory does not grow with a video's length."""
    for shape, alike in itertools.groupby(frames, np.shape):
        while piece := list(itertools.islice(alike, PIXELS_AT_A_TIME // (shape[0] * shape[1]) + 1)):
            stacked = np.stack(piece)
            yield stacked if shape == tuple(size) else _scaler(*size)(stacked[..., None]).numpy()[..., 0]


@functools.cache
def _scaler(height: int, width: int) -> Callable[[np.ndarray], tf.Tensor]:
    signature = [tf.TensorSpec([None, None, None, 1], tf.uint8)]
    return tf.function(lambda frames: to_frame(frames, height, width), input_signature=signature, autograph=False)
