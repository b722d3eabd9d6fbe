"""Reads motion clips by class, from BVH files or number tables."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ...kinematics.skeleton import Skeleton
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..files import ReadOptions, class_named, digest_file, note_unused, parts_and_classes, walk, with_suffix
from ..problems import report_problems
from ..splits import Corpus, fingerprint
from .bvh import read_bvh
from .number_tables import TABLE_SUFFIXES, read_table

MOTION_SUFFIXES = TABLE_SUFFIXES | {".bvh"}
ONLY_CLASS = "motion"
LEAST_FRAMES = 3


class MotionClip(NamedTuple):
    """
    Attributes:
        frames: Poses at the file's own rate, or a table's rows.
        step: How many of those pass in one of the model's frames.
        joint_lines: Where the file declares each joint.
    """

    frames: np.ndarray
    step: float
    class_name: str
    name: str
    skeleton: Skeleton | None = None
    header: list[str] | None = None
    joint_lines: Sequence[int] = ()

    @property
    def length(self) -> int:
        """In the model's frames."""
        return int((len(self.frames) - 1) / self.step + 1e-4) + 1


def read_motion_clips(root: Path, fps: float, options: ReadOptions) -> Corpus[MotionClip]:
    files = walk(root)
    paths = with_suffix(files, {".bvh"}) or with_suffix(files, TABLE_SUFFIXES)
    if not paths:
        raise UserError(f"{root} holds no clips. Expected <class>/*.bvh, <class>/*.csv, <class>/*.npy or <class>.csv.")
    note_unused(files, paths, "clips of the same kind")
    places = parts_and_classes(root, paths) if root.is_dir() else [(None, None)]
    entries = cached_arrays(options.cache_dir, CacheKey("motion", root, paths), len(paths), lambda: map(_decode, paths))
    rows: list[tuple[MotionClip, str | None, str]] = []
    problems, in_folders = [], any(name for _, name in places)
    for path, (part, name), entry in zip(paths, places, entries, strict=True):
        try:
            clip = _clip(
                path,
                entry,
                fps,
                name or (ONLY_CLASS if "skeleton" in entry.facts else class_named(path.stem)),
            )
            if clip.skeleton and in_folders and name is None:
                raise UserError(f"{path}: it is in no class's folder.")
            if clip.length < LEAST_FRAMES:
                raise UserError(f"{path}: it gives {clip.length} frames, and a motion needs {LEAST_FRAMES} or more.")
            if rows:
                first = rows[0][0]
                clip = conform(clip, first.skeleton, first.header, first.frames.shape[1], first.name)
            rows.append((clip, part, entry.facts["digest"]))
        except UserError as error:
            problems.append(str(error))
    report_problems(problems, len(rows), "clips", root, options)
    if posed := sum(entry.facts.get("rest_pose", False) for entry in entries):
        log.info(f"{posed} clips begin with one frame of a rest pose, which is left out")
    items, parts, digests = map(list, zip(*rows, strict=True))
    classes = [clip.class_name for clip in items]
    layout = f"BVH files, resampled to {fps:g} frames a second" if items[0].skeleton else "number tables"
    return Corpus(layout, fingerprint(digests, parts, classes), items, parts, digests, classes)


def read_motion_clip(path: Path, fps: float, options: ReadOptions) -> MotionClip:
    (entry,) = cached_arrays(options.cache_dir, CacheKey("motion", path, [path]), 1, lambda: [_decode(path)])
    return _clip(path, entry, fps, ONLY_CLASS)


def conform(
    clip: MotionClip, skeleton: Skeleton | None, header: list[str] | None, width: int, owner: str
) -> MotionClip:
    """Checks that a clip has the joints or columns of `owner`, and puts its columns in that order."""
    if (skeleton is None) != (clip.skeleton is None):
        raise UserError(
            f"{clip.name}: it is no {'BVH file' if skeleton else 'number table'}, unlike the data of {owner}."
        )
    if skeleton and clip.skeleton:
        joints = [
            zip((name.rpartition(":")[2] for name in one.names), one.parents, strict=True)
            for one in (clip.skeleton, skeleton)
        ]
        for joint, (ours, theirs) in enumerate(itertools.zip_longest(*joints)):
            if ours != theirs:
                here, there = (f"the joint {one[0]!r}" if one else "no further joint" for one in (ours, theirs))
                cause = (
                    f"{here} has another parent in {owner}"
                    if here == there
                    else f"it has {here} where {owner} has {there}"
                )
                line = clip.joint_lines[min(joint, len(clip.joint_lines) - 1)]
                raise UserError(f"{clip.name}, line {line}: the skeletons differ: {cause}.")
    elif clip.frames.shape[1] != width:
        raise UserError(f"{clip.name}: it has {clip.frames.shape[1]} columns, and {owner} has {width}.")
    elif header and clip.header:
        names, wanted = ([name.casefold() for name in one] for one in (clip.header, header))
        if names != wanted:
            if set(names) != set(wanted) or len(set(names)) < width:
                raise UserError(
                    f"{clip.name}: its columns ({listing(clip.header)}) are not those of {owner} ({listing(header)})."
                )
            return clip._replace(frames=clip.frames[:, [*map(names.index, wanted)]], header=header)
    return clip


def _clip(path: Path, entry: Entry, fps: float, class_name: str) -> MotionClip:
    if entry.problem:
        raise UserError(entry.problem)
    facts = entry.facts
    for warning in facts["warnings"]:
        log.warning(warning)
    if "skeleton" not in facts:
        return MotionClip(entry.array.view(np.float32), 1, class_name, str(path), header=facts["header"])
    skeleton = Skeleton(**facts["skeleton"])
    return MotionClip(
        entry.array.view(np.float32), facts["fps"] / fps, class_name, str(path), skeleton, joint_lines=facts["lines"]
    )


def _decode(path: Path) -> Decoding:
    if path.suffix.lower() != ".bvh":
        table = read_table(path)
        yield np.ascontiguousarray(table.rows, np.float32).view(np.uint8)
        return {"digest": digest_file(path), "header": table.header, "warnings": [table.note] * bool(table.note)}
    bvh = read_bvh(path)
    rest_pose = _begins_at_rest(bvh.skeleton, bvh.rows)
    rows = bvh.rows[int(rest_pose) :]
    skeleton, stretches = _with_recorded_bones(bvh.skeleton, rows)
    for start in range(0, len(rows), 10_000):
        yield skeleton.to_poses(rows[start : start + 10_000]).astype(np.float32).view(np.uint8)
    warnings = [bvh.warning, stretches and f"Bones change length in {path}. Each is taken at its median length."]
    facts = {"skeleton": dataclasses.asdict(skeleton), "fps": bvh.fps, "lines": bvh.lines, "rest_pose": rest_pose}
    return facts | {"digest": digest_file(path), "warnings": list(filter(None, warnings))}


def _begins_at_rest(skeleton: Skeleton, rows: np.ndarray) -> bool:
    """Converters put a T-pose before the recording. The figure jumps out of it, and most of its angles are zero."""
    if len(rows) < 3:
        return False
    jump, *steps = np.abs(np.diff(skeleton.to_poses(rows[:6])[:, 3:], axis=0)).sum(axis=1)
    angles = rows[:2, [column for *_, columns in skeleton.columns("rotation") for column in columns]]
    mostly_zero = 2 * np.count_nonzero(angles[0]) < np.count_nonzero(angles[1])
    return bool(jump > 0.5 and jump > (1.5 if mostly_zero else 8) * np.median(steps))


def _with_recorded_bones(skeleton: Skeleton, rows: np.ndarray) -> tuple[Skeleton, bool]:
    """Where every joint has position channels, they hold its bone. Some exporters fill them with zeros instead."""
    places = skeleton.translations(rows[:: max(len(rows) // 1000, 1)])[:, 1:]
    usual, declared = np.median(places, axis=0), np.array(skeleton.offsets)[1:]
    bones = np.where(np.linalg.norm(usual, axis=1, keepdims=True) < 1e-3 * skeleton.size, declared, usual)
    stretches = bool(np.abs(places - usual).max(initial=0) > 0.02 * skeleton.size)
    return dataclasses.replace(skeleton, offsets=[skeleton.offsets[0], *bones.tolist()]), stretches
