"""Turns a BVH file or a number table into what the cache holds: the bytes of float32 frames, and facts about them."""

import dataclasses
from pathlib import Path

import numpy as np

from ...kinematics.skeleton import Skeleton
from ...kinematics.up_axis import up_scores
from ..cache import Decoding
from ..files import digest_file
from .bvh import Bvh, read_bvh
from .motion_clip import DEFAULTS, ClipOptions, in_chunks
from .number_tables import read_table
from .rest_frames import begins_with_rest_pose, leading_rest_frames
from .root_motion import path_to_hips, poses_with_root_at_hips, with_root_at_hips

UP_SAMPLE = 100  # frames


def decode_clip(path: Path, options: ClipOptions = DEFAULTS) -> Decoding:
    return _decode_bvh(path) if path.suffix.lower() == ".bvh" else _decode_table(path, options)


def _decode_table(path: Path, options: ClipOptions) -> Decoding:
    table = read_table(path, options.columns, options.encoding)
    for chunk in table.chunks():
        yield np.ascontiguousarray(chunk, np.float32).view(np.uint8)
    return {"digest": digest_file(path), "header": table.header, "warnings": [table.note] if table.note else []}


def _decode_bvh(path: Path) -> Decoding:
    bvh = read_bvh(path)
    before, after = _rest_frames(bvh)
    rows = bvh.rows[before : len(bvh.rows) - after]
    to_hips = path_to_hips(bvh.skeleton, rows)
    skeleton, bones_stretch = _with_recorded_bones(bvh.skeleton, rows, to_hips)
    if to_hips[1:]:
        _fill_empty_positions(bvh.skeleton, rows, to_hips[1:])
        skeleton = with_root_at_hips(skeleton, to_hips)

    def poses_of(rows: np.ndarray) -> np.ndarray:
        return poses_with_root_at_hips(bvh.skeleton, rows, to_hips) if to_hips[1:] else skeleton.to_poses(rows)

    for chunk in in_chunks(rows, len(skeleton.names)):
        yield poses_of(chunk).astype(np.float32).view(np.uint8)
    warnings = [bvh.warning] if bvh.warning else []
    if bones_stretch:
        warnings.append(f"Bones change length in {path}. Each is taken at its median length.")
    sample = rows[:: max(len(rows) // UP_SAMPLE, 1)]
    return {
        "digest": digest_file(path),
        "skeleton": dataclasses.asdict(skeleton),
        "fps": bvh.fps,
        "lines": bvh.joint_lines,
        "rest_frames": [before, after],
        "hips": skeleton.names[to_hips[-1]] if to_hips[1:] else None,
        "up_scores": up_scores(skeleton, poses_of(sample)).tolist(),
        "warnings": warnings,
    }


def _rest_frames(bvh: Bvh) -> tuple[int, int]:
    """How many there are before the motion, and after it."""
    before = int(begins_with_rest_pose(bvh.skeleton, bvh.rows))
    before = before or leading_rest_frames(bvh.skeleton, bvh.rows, bvh.fps)
    before += leading_rest_frames(bvh.skeleton, bvh.rows[before:], bvh.fps)  # a performer's may follow a converter's
    return before, leading_rest_frames(bvh.skeleton, bvh.rows[before:][::-1], bvh.fps)


def _with_recorded_bones(skeleton: Skeleton, rows: np.ndarray, to_hips: list[int]) -> tuple[Skeleton, bool]:
    """The skeleton with the bones that its joints' position channels give, and whether those change over time.

    Some exporters fill these channels with zeros, and then the declared offset holds.
    """
    recorded = skeleton.translations(rows[:: max(len(rows) // 1000, 1)])
    median = np.median(recorded, axis=0)
    is_zero = np.linalg.norm(median, axis=1, keepdims=True) < 1e-3 * skeleton.size
    bones = np.where(is_zero, np.array(skeleton.offsets), median)[1:]
    stretch = np.delete(np.abs(recorded - median), to_hips, axis=1).max(initial=0)
    offsets = [skeleton.offsets[0], *bones.tolist()]
    return dataclasses.replace(skeleton, offsets=offsets), bool(stretch > 0.02 * skeleton.size)


def _fill_empty_positions(skeleton: Skeleton, rows: np.ndarray, joints: list[int]) -> None:
    """Writes the declared offset into those of these joints' position channels that are zero throughout."""
    for joint, axes, columns in skeleton.columns("position"):
        if joint in joints and not rows[:, columns].any():
            rows[:, columns] = [skeleton.offsets[joint]["XYZ".index(axis)] for axis in axes]
