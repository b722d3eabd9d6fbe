"""Reads motion clips by class, from BVH files or number tables."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ...kinematics.retargeting import Retargeting
from ...kinematics.skeleton import Skeleton
from ..cache import CacheKey, Entry, cached_arrays
from ..copies import Signatures, with_frame_differences
from ..corpus import Corpus, join
from ..examples import Row
from ..files import ReadOptions, normalize_name, with_suffix
from ..labels.listing import DataFolder, list_examples
from ..labels.names import classes_between_numbers
from ..labels.options import NO_FLAGS, Kind, LabelOptions
from ..labels.usable import ways_to_label
from ..problems import report_problems
from ..side_by_side import in_processes
from . import rigs
from .decoding import decode_clip
from .mirroring import find_mirror
from .motion_clip import DEFAULTS, ClipOptions, MotionClip, in_chunks
from .number_tables import TABLE_SUFFIXES

MIN_FRAMES = 3
DEFAULT_CLASS = "motion"  # of BVH files that nothing gives a class
MOTION_SUFFIXES = TABLE_SUFFIXES | {".bvh"}
# Where there are no class folders, each number table is a class, and all BVH files are one.
BVH_CLIPS = Kind(
    "clip", frozenset({".bvh"}), "class", classes_between_numbers, lambda _, some: "" if some else DEFAULT_CLASS
)
TABLE_CLIPS = Kind("clip", TABLE_SUFFIXES, "class", classes_between_numbers, lambda path, _: normalize_name(path.stem))
MAX_COPY_DISTANCE = 0.02  # two takes of one walk are not much further apart
COPY_LAG = 4  # frames
COPY_WIDTH = 24  # random directions that a frame is compared along
Clips = dict[Path, MotionClip]


def read_motion_clips(
    root: Path,
    fps: float,
    options: ReadOptions,
    reading: ClipOptions = DEFAULTS,
    label_options: LabelOptions = NO_FLAGS,
) -> Corpus[MotionClip]:
    """All clips come with the same joints or columns: those that most files have."""
    folder = DataFolder.open(root, TABLE_CLIPS, label_options)
    kind = BVH_CLIPS if with_suffix(folder.files, BVH_CLIPS.suffixes) else TABLE_CLIPS
    paths = with_suffix(folder.files, kind.suffixes)
    if not paths:
        raise UserError(f"{root} holds no clips. Expected <class>/*.bvh, <class>/*.csv, <class>/*.npy or <class>.csv.")
    found = list_examples(folder, paths, kind)
    entries = dict(zip(found.files, _cached_entries(root, found.files, options, reading), strict=True))
    problems: dict[Path, str] = {}

    def usable(path: Path) -> MotionClip:
        clip = _clip_from_cache(path, entries[path], fps)
        if clip.length < MIN_FRAMES:
            raise UserError(f"{path}: it gives {clip.length} frames, and a motion needs {MIN_FRAMES} or more.")
        return clip

    clips = _map_collecting_problems(found.files, usable, problems)
    if clips and kind is BVH_CLIPS:
        clips = _retarget_to_common_rig(
            clips, CacheKey("retargeted motion", root, found.files), options, reading, problems
        )
    elif clips:
        clips = _with_same_channels(clips, problems)
    decoded = {path: [(Row(path, digest=entries[path].facts["digest"]), clip)] for path, clip in clips.items()}
    rows, items = join(
        found, {**decoded, **problems}, lambda row, clip: dataclasses.replace(clip, class_name=row.label)
    )
    report_problems(found.problems, len(clips), "clips", root, options)
    _log_repairs([entries[path] for path in clips])
    if kind is BVH_CLIPS and not found.origin and len(clips) > 1:
        _warn_of_one_class(list(clips), rows[0].label, folder.options)

    layout = f"BVH files, resampled to {fps:g} frames a second" if kind is BVH_CLIPS else "number tables"
    layout += f", with {found.origin}" if found.origin else ""
    return Corpus(layout, rows, items, folder.root, True, lambda: _signatures(items))


def _warn_of_one_class(paths: Sequence[Path], name: str, options: LabelOptions) -> None:
    """One folder may be a class's, or only where the clips are kept."""
    counts = collections.Counter(classes_between_numbers(paths, NO_FLAGS))
    if name == DEFAULT_CLASS or (len(counts) > 1 and min(counts.values()) > 1):
        way_out = ways_to_label(paths, BVH_CLIPS, options)
        log.warning(f"All {len(paths):,} clips count as one class, {name!r}. {way_out}")


def _signatures(clips: Sequence[MotionClip]) -> Signatures:
    """Of a figure's joints without its root, so that a copy may stand anywhere and face any way."""
    first = clips[0]
    mirror = first.skeleton and find_mirror(first.skeleton, 2 if first.up == 2 else 1)
    start = 9 if first.skeleton else 0
    directions = np.random.RandomState(0).choice([-1.0, 1.0], (first.frames.shape[1] - start, COPY_WIDTH))

    def vectors(clip: MotionClip) -> tuple[np.ndarray, np.ndarray]:
        chunks = in_chunks(clip.frames, clip.frames.shape[1])
        own = np.concatenate([chunk[:, start:] @ directions for chunk in chunks])
        other = np.concatenate([mirror.of_poses(chunk)[:, start:] @ directions for chunk in chunks]) if mirror else own
        return with_frame_differences(own, other, COPY_LAG)

    return Signatures.of_clips(map(vectors, clips), MAX_COPY_DISTANCE)


def read_motion_clip(path: Path, fps: float, options: ReadOptions, reading: ClipOptions = DEFAULTS) -> MotionClip:
    (entry,) = _cached_entries(path, [path], options, reading)
    clip = _clip_from_cache(path, entry, fps)
    _log_repairs([entry])
    return clip


def _cached_entries(source: Path, paths: Sequence[Path], options: ReadOptions, reading: ClipOptions) -> list[Entry]:
    key = CacheKey("motion", source, paths, [reading.columns, reading.encoding])
    decode = functools.partial(decode_clip, options=reading)
    return cached_arrays(options.cache_dir, key, len(paths), lambda: in_processes(decode, paths))


def _map_collecting_problems(
    paths: Sequence[Path], make: Callable[[Path], MotionClip], problems: dict[Path, str]
) -> Clips:
    clips = {}
    for path in paths:
        try:
            clips[path] = make(path)
        except UserError as error:
            problems[path] = str(error)
    return clips


def _with_same_channels(clips: Clips, problems: dict[Path, str]) -> Clips:
    usual = rigs.commonest(clips.values(), lambda clip: clip.frames.shape[1])
    with_header = [clip for clip in usual if clip.header] or usual
    first, *_ = rigs.commonest(with_header, lambda clip: frozenset(map(str.casefold, clip.header or ())))

    def match(path: Path) -> MotionClip:
        return match_channels(clips[path], first.skeleton, first.header, first.frames.shape[1], first.name)

    return _map_collecting_problems(list(clips), match, problems)


def _retarget_to_common_rig(
    clips: Clips, key: CacheKey, options: ReadOptions, reading: ClipOptions, problems: dict[Path, str]
) -> Clips:
    upright = dict(zip(clips, rigs.with_up_axes(list(clips.values()), reading.up_axis), strict=True))
    rig = rigs.commonest_rig(list(upright.values()))
    plans: dict[Path, Retargeting] = {}

    def fitting(path: Path) -> MotionClip:
        if plan := rigs.retargeting_to(rig, upright[path]):
            plans[path] = plan
        return upright[path]

    clips = _map_collecting_problems(list(upright), fitting, problems)
    if not plans:
        return clips
    moved = [(clips[path], plan) for path, plan in plans.items()]
    rigs.log_changes(moved, rig)
    key = dataclasses.replace(key, settings=[rig.name, rig.up, [(clip.name, clip.up) for clip, _ in moved]])
    entries = cached_arrays(options.cache_dir, key, len(moved), lambda: itertools.starmap(rigs.retargeted_bytes, moved))
    for (path, plan), entry in zip(plans.items(), entries, strict=True):
        clips[path] = rigs.on_rig(clips[path], rig, plan, entry.array)
    return clips


def _log_repairs(entries: Sequence[Entry]) -> None:
    trimmed = [entry.facts.get("rest_frames", [0, 0]) for entry in entries]
    for verb, counts in zip(("begin", "end"), zip(*trimmed, strict=True), strict=True):
        if clips := np.count_nonzero(counts):
            frames = "one frame" if max(counts) == 1 else f"up to {max(counts):,} frames"
            log.info(f"{clips:,} clips {verb} with {frames} of a rest pose, which is left out")
    for hips, count in collections.Counter(entry.facts.get("hips") for entry in entries).items():
        if hips:
            log.info(f"In {count:,} clips the joint {hips!r} carries the figure, so the root is moved to it")


def match_channels(
    clip: MotionClip, skeleton: Skeleton | None, header: Sequence[str] | None, width: int, reference: str
) -> MotionClip:
    """Checks that a clip is of this kind, and puts a table's columns in this order.

    Args:
        reference: Whose they are, for messages: another file, or the model.
    """
    if (skeleton is None) != (clip.skeleton is None):
        kind = "BVH file" if skeleton else "number table"
        raise UserError(f"{clip.name}: it is no {kind}, unlike the data of {reference}.")
    if skeleton is not None:
        return clip
    if clip.frames.shape[1] != width:
        raise UserError(f"{clip.name}: it has {clip.frames.shape[1]} columns, and {reference} has {width}.")
    if not header or not clip.header:
        return clip
    found = [name.casefold() for name in clip.header]
    wanted = [name.casefold() for name in header]
    if found == wanted:
        return clip
    column_of = {name: column for column, name in enumerate(found)}
    if column_of.keys() != set(wanted) or len(column_of) < width:
        raise UserError(
            f"{clip.name}: its columns are {listing(map(repr, clip.header))}, "
            f"and those of {reference} are {listing(map(repr, header))}."
        )
    return dataclasses.replace(clip, frames=clip.frames[:, [column_of[name] for name in wanted]], header=list(header))


def _clip_from_cache(path: Path, entry: Entry, fps: float) -> MotionClip:
    if entry.problem:
        raise UserError(entry.problem)
    facts = entry.facts
    for warning in facts["warnings"]:
        log.warning(warning)
    frames = entry.array.view(np.float32)
    if "skeleton" not in facts:
        return MotionClip(frames, 1, DEFAULT_CLASS, str(path), header=facts["header"])
    skeleton = Skeleton(**facts["skeleton"])
    step = facts["fps"] / fps
    return MotionClip(frames, step, DEFAULT_CLASS, str(path), skeleton, None, facts["lines"], facts["up_scores"])
