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
from ..files import ReadOptions, note_unused, walk, with_suffix
from ..problems import report_problems
from ..side_by_side import in_processes
from ..splits import Corpus, fingerprint
from . import rigs
from .classes import DEFAULT_CLASS, label_clips, named_table
from .decoding import decode_clip
from .motion_clip import ClipOptions, MotionClip
from .number_tables import TABLE_SUFFIXES

MIN_FRAMES = 3
DEFAULTS = ClipOptions()
Clips = dict[Path, MotionClip]


def read_motion_clips(
    root: Path, fps: float, options: ReadOptions, reading: ClipOptions = DEFAULTS
) -> Corpus[MotionClip]:
    """All clips come with the same joints or columns: those that most files have."""
    files = walk(root)
    if table := named_table(root, reading.labels):
        files = [path for path in files if path.name != table.name or not path.samefile(table)]
    paths = with_suffix(files, {".bvh"}) or with_suffix(files, TABLE_SUFFIXES)
    if not paths:
        raise UserError(f"{root} holds no clips. Expected <class>/*.bvh, <class>/*.csv, <class>/*.npy or <class>.csv.")
    labelling = label_clips(root, paths, files, reading)
    note_unused(files, [*paths, *filter(None, [labelling.table])], "clips of the same kind")
    entries = dict(zip(paths, _cached(root, paths, options, reading), strict=True))
    problems = list(labelling.problems)

    def usable(path: Path) -> MotionClip:
        clip = _clip_from_cache(path, entries[path], fps, labelling.classes[path])
        if clip.length < MIN_FRAMES:
            raise UserError(f"{path}: it gives {clip.length} frames, and a motion needs {MIN_FRAMES} or more.")
        return clip

    clips = _for_each([path for path in paths if path in labelling.classes], usable, problems)
    if clips and paths[0].suffix.lower() == ".bvh" and not reading.plain:
        clips = _on_one_rig(clips, CacheKey("retargeted motion", root, paths), options, reading, problems)
    elif clips:
        clips = _with_same_channels(clips, reading, problems)
    report_problems(problems, len(clips), "clips", root, options)
    _log_repairs([entries[path] for path in clips])

    items = list(clips.values())
    digests = [entries[path].facts["digest"] for path in clips]
    parts = [labelling.parts[path] for path in clips]
    classes = [clip.class_name for clip in items]
    layout = f"BVH files, resampled to {fps:g} frames a second" if items[0].skeleton else "number tables"
    layout += f", with classes from {labelling.source}" if labelling.source else ""
    return Corpus(layout, fingerprint(digests, parts, classes), items, parts, digests, classes)


def read_motion_clip(path: Path, fps: float, options: ReadOptions, reading: ClipOptions = DEFAULTS) -> MotionClip:
    (entry,) = _cached(path, [path], options, reading)
    clip = _clip_from_cache(path, entry, fps, DEFAULT_CLASS)
    _log_repairs([entry])
    return clip


def _cached(source: Path, paths: Sequence[Path], options: ReadOptions, reading: ClipOptions) -> list[Entry]:
    key = CacheKey("motion", source, paths, {"plain": reading.plain})
    decode = functools.partial(decode_clip, plain=reading.plain)
    return cached_arrays(options.cache_dir, key, len(paths), lambda: in_processes(decode, paths))


def _for_each(paths: Sequence[Path], make: Callable[[Path], MotionClip], problems: list[str]) -> Clips:
    clips = {}
    for path in paths:
        try:
            clips[path] = make(path)
        except UserError as error:
            problems.append(str(error))
    return clips


def _with_same_channels(clips: Clips, reading: ClipOptions, problems: list[str]) -> Clips:
    usual = list(clips.values())
    if not reading.plain:
        usual = rigs.commonest(usual, lambda clip: clip.frames.shape[1])
        with_header = [clip for clip in usual if clip.header] or usual
        usual = rigs.commonest(with_header, lambda clip: frozenset(map(str.casefold, clip.header or ())))
    first = usual[0]

    def match(path: Path) -> MotionClip:
        return match_channels(clips[path], first.skeleton, first.header, first.frames.shape[1], first.name)

    return _for_each(list(clips), match, problems)


def _on_one_rig(clips: Clips, key: CacheKey, options: ReadOptions, reading: ClipOptions, problems: list[str]) -> Clips:
    upright = dict(zip(clips, rigs.with_up_axes(list(clips.values()), reading.up_axis), strict=True))
    rig = rigs.commonest_rig(list(upright.values()))
    plans: dict[Path, Retargeting] = {}

    def fitting(path: Path) -> MotionClip:
        if plan := rigs.retargeting_to(rig, upright[path]):
            plans[path] = plan
        return upright[path]

    clips = _for_each(list(upright), fitting, problems)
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
    """Checks that a clip has these joints or columns, and puts its columns in this order.

    Args:
        reference: Whose they are, for messages: another file, or the model.
    """
    if (skeleton is None) != (clip.skeleton is None):
        kind = "BVH file" if skeleton else "number table"
        raise UserError(f"{clip.name}: it is no {kind}, unlike the data of {reference}.")
    if skeleton is not None:
        _check_joints(clip, skeleton, reference)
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


def _check_joints(clip: MotionClip, skeleton: Skeleton, reference: str) -> None:
    def joints(of: Skeleton) -> list[tuple[str, int]]:
        """Each joint's name, without a rig's prefix such as `mixamorig:`, and its parent."""
        return [(name.rpartition(":")[2], parent) for name, parent in zip(of.names, of.parents, strict=True)]

    def describe(joint: tuple[str, int] | None) -> str:
        return f"the joint {joint[0]!r}" if joint else "no further joint"

    assert clip.skeleton is not None
    for index, (found, wanted) in enumerate(itertools.zip_longest(joints(clip.skeleton), joints(skeleton))):
        if found == wanted:
            continue
        if describe(found) == describe(wanted):
            cause = f"{describe(found)} has another parent in {reference}"
        else:
            cause = f"it has {describe(found)} where {reference} has {describe(wanted)}"
        line = clip.joint_lines[min(index, len(clip.joint_lines) - 1)]
        raise UserError(f"{clip.name}, line {line}: the skeletons differ: {cause}.")


def _clip_from_cache(path: Path, entry: Entry, fps: float, class_name: str) -> MotionClip:
    if entry.problem:
        raise UserError(entry.problem)
    facts = entry.facts
    for warning in facts["warnings"]:
        log.warning(warning)
    frames = entry.array.view(np.float32)
    if "skeleton" not in facts:
        return MotionClip(frames, 1, class_name, str(path), header=facts["header"])
    skeleton = Skeleton(**facts["skeleton"])
    step = facts["fps"] / fps
    return MotionClip(frames, step, class_name, str(path), skeleton, None, facts["lines"], facts["up_scores"])
