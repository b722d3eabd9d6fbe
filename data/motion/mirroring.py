"""Mirror images of poses, for skeletons whose left and right can be told apart."""

import re
from dataclasses import dataclass

import numpy as np

from ...kinematics.joint_names import words_of
from ...kinematics.skeleton import Skeleton

SIDE = re.compile(r"[Ll]eft|LEFT|[Rr]ight|RIGHT|(?<![A-Za-z])[LlRr](?![a-z])")
OTHER_SIDE = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
OTHER_SIDE |= {right: left for left, right in OTHER_SIDE.items()}
SIDED_CLASS = re.compile("left|right|clockwise", re.IGNORECASE)
SIDE_ABBREVIATIONS = {"l", "r", "lh", "rh", "cw", "ccw"}


@dataclass(frozen=True)
class Mirror:
    partners: list[int]  # each joint's other side
    flip: np.ndarray  # of the three axes, -1 for the one that runs from left to right

    def of_poses(self, poses: np.ndarray) -> np.ndarray:
        columns = poses[:, 3:].reshape(len(poses), -1, 2, 3)[:, self.partners] * (self.flip[:2, None] * self.flip)
        return np.concatenate([poses[:, :3] * self.flip, columns.reshape(len(poses), -1)], axis=1)

    def of_offsets(self, offsets: np.ndarray) -> np.ndarray:
        return offsets[self.partners] * self.flip


def has_handedness(class_name: str) -> bool:
    """The mirror image of `turn_left` or `kick_R` belongs to another class."""
    return bool(SIDED_CLASS.search(class_name) or SIDE_ABBREVIATIONS.intersection(words_of(class_name)))


def find_mirror(skeleton: Skeleton, up: int) -> Mirror | None:
    """None unless the joints' names pair up, and the bones of the two sides are mirror images at rest."""
    partners = _find_partners(skeleton)
    if partners == sorted(partners) or len(set(partners)) < len(partners):
        return None
    offsets = np.array(skeleton.offsets)
    flips = [np.where(np.arange(3) == axis, -1, 1).astype(np.float32) for axis in range(3) if axis != up]

    def asymmetry(mirror: Mirror) -> float:
        return np.linalg.norm(mirror.of_offsets(offsets) - offsets, axis=1)[1:].sum()

    best = min((Mirror(partners, flip) for flip in flips), key=asymmetry)
    return best if asymmetry(best) < 0.2 * np.linalg.norm(offsets[1:], axis=1).sum() else None


def _find_partners(skeleton: Skeleton) -> list[int]:
    """Each joint's counterpart on the other side, or the joint itself."""
    by_name = {name: joint for joint, name in enumerate(skeleton.names)}
    partners = [0]
    for joint, name in enumerate(skeleton.names[1:], 1):
        partner = by_name.get(SIDE.sub(lambda match: OTHER_SIDE[match[0]], name), joint)
        parents_partner = partners[skeleton.parents[joint]]
        if partner == joint or skeleton.parents[partner] != parents_partner:
            # A joint with no side in its name, such as a fingertip called Site, follows its parent.
            candidates = [child for child in skeleton.children[parents_partner] if skeleton.names[child] == name]
            partner = candidates[0] if candidates and joint not in candidates else joint
        partners.append(partner)
    return partners
