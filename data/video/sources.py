"""Finds the sources of clips in a folder: each file of clips alone, and each film's frames together."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import IMAGE_SUFFIXES, with_suffix
from .decoding import holds_one_frame, read_frame
from .frame_names import films_of
from .video_files import VIDEO_SUFFIXES

CLIP_SUFFIXES = VIDEO_SUFFIXES | {".npz"}
FRAME_OR_CLIP_SUFFIXES = IMAGE_SUFFIXES | {".npy"}


@dataclass(frozen=True)
class Source:
    paths: list[Path]
    name: str | None = None  # of a film that shares its folder with others


def find_sources(root: Path, files: Sequence[Path], frame_number: str) -> list[Source]:
    alone = set(with_suffix(files, CLIP_SUFFIXES))
    kinds = collections.defaultdict(list)
    for path in with_suffix(files, FRAME_OR_CLIP_SUFFIXES):
        kinds[path.parent, path.suffix.lower()].append(path)
    frames: set[Path] = set()
    for paths in kinds.values():
        # Opening every frame would slow each start. Decoding reports a clip that hides among them.
        are_frames = all(map(holds_one_frame, {paths[0], paths[len(paths) // 2], paths[-1]}))
        for path in paths:
            (frames if are_frames or holds_one_frame(path) else alone).add(path)
    folders = collections.defaultdict(list)
    for path in files:
        if path in frames:
            folders[path.parent, path.suffix.lower() == ".npy"].append(path)
    films = [source for paths in folders.values() for source in _films(paths, frame_number)]
    if not films and not alone:  # a still GIF or an array of another shape is read, or refused, by itself
        alone = set(with_suffix(frames, {".gif", ".npy"}))
    sources = [Source([path]) for path in files if path in alone] + films
    if not sources:
        suffixes = listing(sorted(CLIP_SUFFIXES | {".gif", ".npy", ".tif"}))
        raise UserError(f"{root} holds no clips: no folder of frames, and no {suffixes} file of several frames.")
    return sources


def _films(paths: Sequence[Path], frame_number: str) -> list[Source]:
    """A lone image is a thumbnail or the like."""
    folder = paths[0].parent
    films = [film for film in films_of(paths, frame_number, _difference) if len(film.paths) > 1]
    names = [f"{film.paths[0].name} to {film.paths[-1].name}" for film in films]
    if gaps := sum(film.gaps for film in films):
        log.warning(
            f"{folder}: the frames' numbers skip ahead in {gaps:,} place{'s' * (gaps > 1)}, so motion may jump there. "
            "Add the missing frames, or give each unbroken stretch a folder."
        )
    if len(films) < 2:
        return [Source(film.paths) for film in films]
    way_out = " If that is wrong, pass --frame_number=first, last or none." * (frame_number == "auto")
    log.info(f"{folder}: the frames' names make {len(films):,} films: {listing(names, 3)}.{way_out}")
    return [Source(film.paths, str(folder / name)) for film, name in zip(films, names, strict=True)]


def _difference(one: Path, other: Path) -> float:
    """The mean over some pixels; infinite for frames that cannot be of one film."""
    try:
        first, second = (read_frame(path)[::4, ::4].astype(np.float32) for path in (one, other))
    except (UserError, OSError):  # decoding reports it
        return math.inf
    return float(np.nan_to_num(np.abs(first - second)).mean()) if first.shape == second.shape else math.inf
