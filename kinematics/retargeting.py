"""Puts a motion on another rig: its joints, rest pose, up axis and unit of length.

An angle means something only beside its rest pose: zero is a raised arm in one rig, and a hanging arm in another. So
each joint takes its partner's rotation in the world, after an alignment that lays its bones along the partner's. The
figure keeps its own proportions.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from .joint_matching import Partners, matched_ancestors
from .skeleton import Skeleton, pack_poses

# Two performers on one rig differ in size, and in the directions of their short bones.
MAX_SIZE_RATIO = 1.5
MAX_REST_ANGLE = np.radians(10)
LONG_BONE = 0.2  # in skeleton sizes
MAX_SHORT_REST_ANGLE = np.radians(30)
SHORT_BONE = 0.05
MIN_BONE = 0.01  # a shorter one has no direction to speak of


@dataclass(frozen=True)
class Retargeting:
    """
    Attributes:
        skeleton: The reference's joints, with the source's bones.
        alignments: (joints, 3, 3): from each joint's frame to its partner's. None if the rest poses are the same.
        turn: (3, 3): the rotation of the world.
        scale: From the source's unit of length to the reference's.
    """

    source: Skeleton
    skeleton: Skeleton
    partners: Partners
    alignments: np.ndarray | None
    turn: np.ndarray
    scale: float

    @property
    def keeps_poses(self) -> bool:
        same_joints = list(self.partners.items()) == [(joint, joint) for joint in range(len(self.source.names))]
        same_joints = same_joints and self.source.parents == self.skeleton.parents
        return same_joints and self.alignments is None and self.scale == 1 and np.array_equal(self.turn, np.eye(3))

    def of_poses(self, poses: np.ndarray) -> np.ndarray:
        """A joint without a partner stays at rest."""
        positions, source_rotations = self.source.world_transforms(poses.astype(float))
        parents = self.skeleton.parents
        hips = _hips(self.skeleton, self.partners)
        rotations = np.empty((len(poses), len(parents), 3, 3))
        for joint, parent in enumerate(parents):
            leader = max(joint, hips)  # the joints above the hips move with them
            if leader in self.partners:
                alignment = np.eye(3) if self.alignments is None else self.alignments[leader]
                rotations[:, joint] = self.turn @ source_rotations[:, self.partners[leader]] @ alignment
            else:
                rotations[:, joint] = rotations[:, parent]
        root = self.scale * positions[self.partners[hips]] @ self.turn.T
        root -= rotations[:, 0] @ self.skeleton.rest_positions[hips]
        rotations[:, 1:] = rotations[:, parents[1:]].swapaxes(-1, -2) @ rotations[:, 1:]
        return pack_poses(root, rotations).astype(np.float32)


@dataclass(frozen=True)
class _Bones:
    """The bones that two rigs share, at rest. One may span joints that have no partner."""

    joints: np.ndarray  # the reference's joint that turns each
    source: np.ndarray  # (bones, 3)
    reference: np.ndarray

    @property
    def size_ratio(self) -> float:
        source, reference = (np.linalg.norm(bones, axis=1).sum() for bones in (self.source, self.reference))
        return float(source / reference) if source and reference else 1.0


def plan_retargeting(source: Skeleton, reference: Skeleton, partners: Partners, turn: np.ndarray) -> Retargeting:
    bones = _shared_bones(source, reference, partners)
    ratio = bones.size_ratio
    scale = 1.0 if 1 / MAX_SIZE_RATIO < ratio < MAX_SIZE_RATIO else 1 / ratio
    alignments = None if _same_rest_pose(bones, reference.size) else _alignments(bones, reference)

    def in_frame_of(joint: int, bone: np.ndarray) -> np.ndarray:
        return scale * (bone if alignments is None else bone @ alignments[joint])

    above = matched_ancestors(reference, set(partners))
    offsets = scale * ratio * np.array(reference.offsets)
    ends = [end and [scale * ratio * length for length in end] for end in reference.ends]
    borrowed = dataclasses.replace(reference, offsets=offsets.tolist()).rest_positions
    for joint, partner in partners.items():
        if (ancestor := above[joint]) >= 0:
            bone = source.rest_positions[partner] - source.rest_positions[partners[ancestor]]
            offsets[joint] = in_frame_of(ancestor, bone) - (borrowed[reference.parents[joint]] - borrowed[ancestor])
        if ends[joint] and source.ends[partner]:
            ends[joint] = in_frame_of(joint, np.array(source.ends[partner])).tolist()
    skeleton = dataclasses.replace(reference, offsets=offsets.tolist(), ends=ends)
    return Retargeting(source, skeleton, partners, alignments, turn, scale)


def same_rest_pose(first: Skeleton, second: Skeleton) -> bool:
    """For two skeletons that have the same joints in the same order."""
    partners = {joint: joint for joint in range(len(first.names))}
    return _same_rest_pose(_shared_bones(first, second, partners), second.size)


def _hips(skeleton: Skeleton, partners: Partners) -> int:
    """The first joint that has a partner, or the last of several that sit in one place, one below the other."""
    joint = min(partners)
    while skeleton.children[joint] == [joint + 1] and joint + 1 in partners and not any(skeleton.offsets[joint + 1]):
        joint += 1
    return joint


def _shared_bones(source: Skeleton, reference: Skeleton, partners: Partners) -> _Bones:
    above = matched_ancestors(reference, set(partners))
    lower = [joint for joint in partners if above[joint] >= 0]
    joints = [above[joint] for joint in lower]
    source_lower, source_upper = ([partners[joint] for joint in group] for group in (lower, joints))
    source_bones = list(source.rest_positions[source_lower] - source.rest_positions[source_upper])
    reference_bones = list(reference.rest_positions[lower] - reference.rest_positions[joints])
    for joint in sorted(partners.keys() - set(joints)):
        source_tip = _to_tip(source, partners[joint])
        reference_tip = _to_tip(reference, joint)
        if source_tip.any() and reference_tip.any():
            joints.append(joint)
            source_bones.append(source_tip)
            reference_bones.append(reference_tip)
    return _Bones(np.array(joints, int), np.reshape(source_bones, (-1, 3)), np.reshape(reference_bones, (-1, 3)))


def _to_tip(skeleton: Skeleton, joint: int) -> np.ndarray:
    """From a joint to the end of its chain. Zero if that branches, as a hand with fingers does."""
    last = joint
    while len(skeleton.children[last]) == 1:
        last = skeleton.children[last][0]
    if skeleton.children[last]:
        return np.zeros(3)
    return skeleton.rest_positions[last] - skeleton.rest_positions[joint] + (skeleton.ends[last] or 0)


def _lengths_and_directions(bones: _Bones, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bone's lesser length in skeleton sizes, and its unit vectors in the source and in the reference."""
    source, reference = (np.linalg.norm(one, axis=1, keepdims=True) + 1e-30 for one in (bones.source, bones.reference))
    lengths = np.minimum(source / bones.size_ratio, reference)[:, 0] / size
    return lengths, bones.source / source, bones.reference / reference


def _same_rest_pose(bones: _Bones, size: float) -> bool:
    lengths, source, reference = _lengths_and_directions(bones, size)
    allowed = np.select([lengths > LONG_BONE, lengths > SHORT_BONE], [MAX_REST_ANGLE, MAX_SHORT_REST_ANGLE], np.inf)
    return bool((np.arccos((source * reference).sum(axis=1).clip(-1, 1)) <= allowed).all())


def _alignments(bones: _Bones, reference: Skeleton) -> np.ndarray:
    """For each joint, the rotation that best takes its bones to its partner's (Kabsch's algorithm).

    A single bone leaves the twist about itself open. A slight pull towards the parent's alignment settles that.
    """
    lengths, source_directions, directions = _lengths_and_directions(bones, reference.size)
    alignments = np.empty((len(reference.parents), 3, 3))
    for joint, parent in enumerate(reference.parents):
        own = (bones.joints == joint) & (lengths > MIN_BONE)
        weights = lengths[own, None] / lengths[own].sum()
        pull = (1e-6 if own.sum() == 1 else 1e-4) * (alignments[parent] if joint else np.eye(3))
        left, _, right = np.linalg.svd((weights * source_directions[own]).T @ directions[own] + pull)
        alignments[joint] = left * [1, 1, np.linalg.det(left @ right)] @ right
    return alignments
