"""Brings clips from several rigs onto one."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ...kinematics.joint_matching import SkeletonsDiffer, match_joints
from ...kinematics.joint_names import joint_keys
from ...kinematics.retargeting import MAX_SIZE_RATIO, Retargeting, plan_retargeting, same_rest_pose
from ...kinematics.skeleton import Skeleton
from ...kinematics.up_axis import UP_NAMES, turn_upright
from ..cache import Decoding
from ..splits import evenly_spaced
from .motion_clip import MotionClip, in_chunks

Item = TypeVar("Item")
CLEAR_LEAD = 0.5  # by which a direction's score must beat the usual one's
MAX_CANDIDATES = 15  # for the reference; each is compared with all the others


@dataclass(frozen=True)
class Rig:
    """What clips are brought onto. `name` is whose it is, for messages: a file, or the model."""

    skeleton: Skeleton
    up: int
    name: str


def commonest(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    """The largest group of items that share a key. Of equal groups, the first."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return max(groups.values(), key=len)


def with_up_axes(clips: Sequence[MotionClip], given: int | None, usual: int | None = None) -> list[MotionClip]:
    """Settles each clip's up axis. Where a clip leaves doubt, it is `usual`, or that of most clips with its joints."""
    if given is not None:
        return [dataclasses.replace(clip, up=given) for clip in clips]
    totals: dict[Hashable, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for clip in clips:
        totals[_joints(clip)][int(np.argmax(clip.up_scores))] += 1
    settled = []
    doubtful = []
    for clip in clips:
        scores = np.array(clip.up_scores)
        likely = np.flatnonzero(scores > scores.max() - CLEAR_LEAD).tolist()
        up = max(likely, key=lambda up: (up == usual, totals[_joints(clip)][up], scores[up]))
        settled.append(dataclasses.replace(clip, up=up))
        if len(likely) > 1:
            doubtful.append(f"{clip.name} ({UP_NAMES[up]})")
    if doubtful:
        log.warning(
            f"It is unclear which way is up in {listing(doubtful, 3)}. Look at the figures that --dry_run draws; "
            "--up_axis sets it for all files."
        )
    return settled


def commonest_rig(clips: Sequence[MotionClip]) -> Rig:
    """The commonest joints, in their commonest order, up axis, rest pose and unit."""
    group = commonest(clips, lambda clip: frozenset(_joints(clip)))
    group = commonest(group, _joints)
    group = commonest(sorted(group, key=lambda clip: clip.up != 1), lambda clip: clip.up)
    candidates = evenly_spaced(group, MAX_CANDIDATES)

    def agreement(clip: MotionClip) -> tuple[int, int]:
        own = _skeleton(clip)
        others = [_skeleton(other) for other in candidates]
        same_unit = [1 / MAX_SIZE_RATIO < other.size / own.size < MAX_SIZE_RATIO for other in others]
        return sum(same_rest_pose(other, own) for other in others), sum(same_unit)

    best = max(candidates, key=agreement)
    return Rig(_skeleton(best), 2 if best.up == 2 else 1, best.name)


def retargeting_to(rig: Rig, clip: MotionClip) -> Retargeting | None:
    """None if the clip is on this rig already."""
    source = _skeleton(clip)
    try:
        partners = match_joints(source, rig.skeleton, rig.name)
    except SkeletonsDiffer as error:
        line = f", line {clip.joint_lines[error.joint]}" if clip.joint_lines else ""
        raise UserError(f"{clip.name}{line}: the skeletons differ: {error}.") from None
    turn = turn_upright(rig.up if clip.up is None else clip.up, rig.up)
    retargeting = plan_retargeting(source, rig.skeleton, partners, turn)
    return None if retargeting.keeps_poses else retargeting


def retargeted_bytes(clip: MotionClip, retargeting: Retargeting) -> Decoding:
    joints = max(len(retargeting.source.names), len(retargeting.skeleton.names))
    for chunk in in_chunks(clip.frames, joints):
        yield retargeting.of_poses(chunk).view(np.uint8)
    return {}


def on_rig(clip: MotionClip, rig: Rig, retargeting: Retargeting, pose_bytes: np.ndarray) -> MotionClip:
    poses = pose_bytes.view(np.float32)
    return MotionClip(poses, clip.step, clip.class_name, clip.name, retargeting.skeleton, up=rig.up, retargeted=True)


def retarget(clips: Sequence[MotionClip], rig: Rig) -> list[MotionClip]:
    """In memory, for the clips that a trained model is given."""
    plans = [retargeting_to(rig, clip) for clip in clips]
    log_changes([(clip, plan) for clip, plan in zip(clips, plans, strict=True) if plan], rig)
    return [
        on_rig(clip, rig, plan, np.concatenate(list(retargeted_bytes(clip, plan)))) if plan else clip
        for clip, plan in zip(clips, plans, strict=True)
    ]


def log_changes(moved: Sequence[tuple[MotionClip, Retargeting]], rig: Rig) -> None:
    changes = collections.Counter(itertools.chain.from_iterable(_changes(clip, plan, rig) for clip, plan in moved))
    if moved:
        kinds = listing(f"{count:,} with {change}" for change, count in changes.items())
        log.info(f"{len(moved):,} clips are put on the rig of {rig.name}: {kinds}")
    for effect, joints_of in (("are left out", _extra_joints), ("lack a motion, and stay at rest", _missing_joints)):
        if files := {clip.name: names for clip, plan in moved if (names := joints_of(plan))}:
            joints = listing(dict.fromkeys(itertools.chain(*files.values())), 6)
            log.warning(f"In {listing(files, 3)}, these joints {effect}: {joints}")


def _changes(clip: MotionClip, plan: Retargeting, rig: Rig) -> list[str]:
    found = {
        "other joints": bool(_extra_joints(plan) or _missing_joints(plan)),
        "joints in another order": list(plan.partners.values()) != sorted(plan.partners.values()),
        "another rest pose": plan.alignments is not None,
        "another unit of length": plan.scale != 1,
        f"{UP_NAMES[clip.up or 0]} up": clip.up not in (None, rig.up),
    }
    return [change for change, holds in found.items() if holds]


def _extra_joints(plan: Retargeting) -> list[str]:
    used = set(plan.partners.values())
    return [name for joint, name in enumerate(plan.source.names) if joint not in used]


def _missing_joints(plan: Retargeting) -> list[str]:
    return [name for joint, name in enumerate(plan.skeleton.names) if joint not in plan.partners]


def _skeleton(clip: MotionClip) -> Skeleton:
    assert clip.skeleton is not None
    return clip.skeleton


def _joints(clip: MotionClip) -> tuple[tuple[str, str], ...]:
    """Each joint with its parent."""
    keys = joint_keys(_skeleton(clip))
    return tuple(zip(keys, ["", *(keys[parent] for parent in _skeleton(clip).parents[1:])], strict=True))
