"""Pairs the joints of two rigs by name, or says how the rigs truly differ."""

import numpy as np

from .joint_names import joint_keys
from .skeleton import Skeleton

MAX_MISSING_REACH = 0.3  # in skeleton sizes: fingers and toes are shorter, and limbs are longer
Partners = dict[int, int]  # from the reference's joints, in their order, to the source's


class SkeletonsDiffer(ValueError):
    """`joint` is the source's joint at which they part."""

    def __init__(self, cause: str, joint: int) -> None:
        super().__init__(cause)
        self.joint = joint


def match_joints(source: Skeleton, reference: Skeleton, reference_name: str) -> Partners:
    """Either rig may have joints that the other lacks, but the source must have every limb of the reference."""
    partners = _by_name(source, reference)
    above = matched_ancestors(reference, set(partners))
    source_above = matched_ancestors(source, set(partners.values()))
    for joint, partner in partners.items():
        if partners.get(above[joint], -1) != source_above[partner] or (above[joint] < 0 and joint != min(partners)):
            raise SkeletonsDiffer(
                f"the joint {source.names[partner]!r} has another parent in {reference_name}", partner
            )

    def differ(missing: int, found: int | None) -> SkeletonsDiffer:
        wanted = f"the joint {reference.names[missing]!r}"
        if found is None:
            return SkeletonsDiffer(f"it lacks {wanted} of {reference_name}", partners.get(above[missing], 0))
        return SkeletonsDiffer(f"it has the joint {source.names[found]!r} where {reference_name} has {wanted}", found)

    for joint, partner in partners.items():
        parent = reference.parents[joint]
        source_parent = source.parents[partner]
        if above[joint] >= 0 and parent != above[joint] and source_parent != source_above[partner]:
            raise differ(parent, source_parent)  # it may be a knee by another name, which must not go stiff
    for missing in _missing_limbs(reference, partners, above):
        siblings = source.children[partners.get(above[missing], 0)]
        other = next((joint for joint in siblings if joint not in partners.values()), None)
        if other is not None or reference.children[missing]:  # one joint at the end of a chain is a tip, and no limb
            raise differ(missing, other)
    return partners


def matched_ancestors(skeleton: Skeleton, matched: set[int]) -> list[int]:
    """For each joint, the nearest of these joints above it, or -1."""
    ancestors = [-1]
    for parent in skeleton.parents[1:]:
        ancestors.append(parent if parent in matched else ancestors[parent])
    return ancestors


def _by_name(source: Skeleton, reference: Skeleton) -> Partners:
    by_key = {key: joint for joint, key in enumerate(joint_keys(source))}
    partners = {joint: by_key[key] for joint, key in enumerate(joint_keys(reference)) if key in by_key}
    if 0 not in partners and 0 not in partners.values():  # one root is called Hips, and the other pelvis
        return {0: 0} | partners
    return partners


def _missing_limbs(reference: Skeleton, partners: Partners, above: list[int]) -> list[int]:
    """The first joints of the long branches in which no joint has a partner."""
    leads_to_partner = [joint in partners for joint in range(len(above))]
    reach = [float(np.linalg.norm(end or 0)) for end in reference.ends]  # of the longest chain below each joint
    lengths = np.linalg.norm(reference.offsets, axis=1)
    for joint in range(len(above) - 1, 0, -1):
        parent = reference.parents[joint]
        leads_to_partner[parent] |= leads_to_partner[joint]
        reach[parent] = max(reach[parent], lengths[joint] + reach[joint])
    return [
        joint
        for joint, parent in enumerate(reference.parents[1:], 1)
        if leads_to_partner[parent]
        and not leads_to_partner[joint]
        and lengths[joint] + reach[joint] > MAX_MISSING_REACH * reference.size
    ]
