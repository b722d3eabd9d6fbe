"""Reads motion clips by class, from BVH files or number tables."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ...kinematics.skeleton import Skeleton, resampled_length
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..files import ReadOptions, class_named, digest_file, note_unused, parts_and_classes, walk, with_suffix
from ..problems import report_problems
from ..side_by_side import in_processes
from ..splits import Corpus, fingerprint
from .bvh import read_bvh
from .number_tables import TABLE_SUFFIXES, read_table

MOTION_SUFFIXES = TABLE_SUFFIXES | {".bvh"}
DEFAULT_CLASS = "motion"  # of BVH files that are in no class folders
MIN_FRAMES = 3
CHUNK_ROTATIONS = 2**19  # how many are converted at a time


@dataclass(frozen=True, eq=False)
class MotionClip:
    """
    Attributes:
        frames: Poses at the file's own rate, or a table's rows.
        step: How many of those pass in one of the model's frames.
        name: The file, for messages.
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
        return resampled_length(len(self.frames), self.step)


def read_motion_clips(root: Path, fps: float, options: ReadOptions) -> Corpus[MotionClip]:
    files = walk(root)
    paths = with_suffix(files, {".bvh"}) or with_suffix(files, TABLE_SUFFIXES)
    if not paths:
        raise UserError(f"{root} holds no clips. Expected <class>/*.bvh, <class>/*.csv, <class>/*.npy or <class>.csv.")
    note_unused(files, paths, "clips of the same kind")
    places = parts_and_classes(root, paths) if root.is_dir() else [(None, None)]
    has_class_folders = any(folder for _, folder in places)
    key = CacheKey("motion", root, paths)
    entries = cached_arrays(options.cache_dir, key, len(paths), lambda: in_processes(_decode, paths))
    clips: list[MotionClip] = []
    parts = []
    digests = []
    problems = []
    for path, (part, folder), entry in zip(paths, places, entries, strict=True):
        class_name = folder or (DEFAULT_CLASS if "skeleton" in entry.facts else class_named(path.stem))
        try:
            clip = _clip_from_cache(path, entry, fps, class_name)
            if clip.skeleton and has_class_folders and folder is None:
                raise UserError(f"{path}: it is in no class's folder.")
            if clip.length < MIN_FRAMES:
                raise UserError(f"{path}: it gives {clip.length} frames, and a motion needs {MIN_FRAMES} or more.")
            if clips:
                first = clips[0]
                clip = match_channels(clip, first.skeleton, first.header, first.frames.shape[1], first.name)
        except UserError as error:
            problems.append(str(error))
            continue
        clips.append(clip)
        parts.append(part)
        digests.append(entry.facts["digest"])
    report_problems(problems, len(clips), "clips", root, options)
    if rest_poses := sum(entry.facts.get("rest_pose", False) for entry in entries):
        log.info(f"{rest_poses} clips begin with one frame of a rest pose, which is left out")
    classes = [clip.class_name for clip in clips]
    layout = f"BVH files, resampled to {fps:g} frames a second" if clips[0].skeleton else "number tables"
    return Corpus(layout, fingerprint(digests, parts, classes), clips, parts, digests, classes)


def read_motion_clip(path: Path, fps: float, options: ReadOptions) -> MotionClip:
    (entry,) = cached_arrays(options.cache_dir, CacheKey("motion", path, [path]), 1, lambda: [_decode(path)])
    return _clip_from_cache(path, entry, fps, DEFAULT_CLASS)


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
    return MotionClip(frames, facts["fps"] / fps, class_name, str(path), skeleton, joint_lines=facts["lines"])


def _decode(path: Path) -> Decoding:
    """The cache holds bytes, so these are those of float32 frames."""
    return _decode_bvh(path) if path.suffix.lower() == ".bvh" else _decode_table(path)


def _decode_table(path: Path) -> Decoding:
    table = read_table(path)
    for chunk in table.chunks():
        yield np.ascontiguousarray(chunk, np.float32).view(np.uint8)
    return {"digest": digest_file(path), "header": table.header, "warnings": [table.note] if table.note else []}


def _decode_bvh(path: Path) -> Decoding:
    bvh = read_bvh(path)
    rest_pose = _begins_with_rest_pose(bvh.skeleton, bvh.rows)
    rows = bvh.rows[1:] if rest_pose else bvh.rows
    skeleton, bones_stretch = _with_recorded_bones(bvh.skeleton, rows)
    count = CHUNK_ROTATIONS // len(skeleton.names)
    for start in range(0, len(rows), count):
        yield skeleton.to_poses(rows[start : start + count]).astype(np.float32).view(np.uint8)
    warnings = [bvh.warning] if bvh.warning else []
    if bones_stretch:
        warnings.append(f"Bones change length in {path}. Each is taken at its median length.")
    return {
        "digest": digest_file(path),
        "skeleton": dataclasses.asdict(skeleton),
        "fps": bvh.fps,
        "lines": bvh.joint_lines,
        "rest_pose": rest_pose,
        "warnings": warnings,
    }


def _begins_with_rest_pose(skeleton: Skeleton, rows: np.ndarray) -> bool:
    """Converters put a T-pose before the recording. The figure jumps out of it, and most of its angles are zero."""
    if len(rows) < 3:
        return False
    rotations = skeleton.to_poses(rows[:6])[:, 3:]
    first_change, *later_changes = np.abs(np.diff(rotations, axis=0)).sum(axis=1)
    angles = rows[:2, [column for *_, columns in skeleton.columns("rotation") for column in columns]]
    mostly_zero = 2 * np.count_nonzero(angles[0]) < np.count_nonzero(angles[1])
    return bool(first_change > 0.5 and first_change > (1.5 if mostly_zero else 8) * np.median(later_changes))


def _with_recorded_bones(skeleton: Skeleton, rows: np.ndarray) -> tuple[Skeleton, bool]:
    """The skeleton with the bones that its joints' position channels give, and whether those change over time.

    Some exporters fill these channels with zeros, and then the declared offset holds.
    """
    recorded = skeleton.translations(rows[:: max(len(rows) // 1000, 1)])[:, 1:]
    median = np.median(recorded, axis=0)
    is_zero = np.linalg.norm(median, axis=1, keepdims=True) < 1e-3 * skeleton.size
    bones = np.where(is_zero, np.array(skeleton.offsets)[1:], median)
    bones_stretch = bool(np.abs(recorded - median).max(initial=0) > 0.02 * skeleton.size)
    return dataclasses.replace(skeleton, offsets=[skeleton.offsets[0], *bones.tolist()]), bones_stretch
