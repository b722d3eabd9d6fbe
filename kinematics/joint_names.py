"""What joints' names say, whichever rig or exporter spelt them."""

import collections
import functools
import re

import numpy as np

from .skeleton import Skeleton

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
SIDES = {"left": 1, "l": 1, "right": -1, "r": -1}


def words_of(name: str) -> list[str]:
    """In lower case, and without a namespace: `mixamorig:LeftUpLeg` has left, up and leg."""
    words = (word.casefold() for word in WORD.findall(re.split("[:|]", name)[-1]))
    return [part for word in words for part in re.split("^(left|right)", word) if part]


def side_of(name: str) -> int:
    """1 for left, -1 for right, and 0 for neither."""
    return next((SIDES[word] for word in words_of(name) if word in SIDES), 0)


def bone_sides(skeleton: Skeleton) -> np.ndarray:
    """For each point but the root, the side of the joint that it hangs on. The limbs' bones are those with a side."""
    sides = np.array([side_of(name) for name in skeleton.names])
    return sides[skeleton.point_parents[1:]]


def joint_keys(skeleton: Skeleton) -> tuple[str, ...]:
    """A key for each joint, which is the same for `Character1_LeftHand`, `rig:lHand` and `hand.L`."""
    return _joint_keys(tuple(skeleton.names), tuple(skeleton.parents))


@functools.lru_cache(maxsize=64)  # most files of a collection share a rig
def _joint_keys(names: tuple[str, ...], parents: tuple[int, ...]) -> tuple[str, ...]:
    spellings = []
    for name, words in zip(names, _without_prefix([words_of(name) for name in names]), strict=True):
        dummy = "_" * name.startswith("__")  # MakeHuman puts `__Jaw` before `Jaw`
        spellings.append(f"{side_of(name)}{dummy}{''.join(word for word in words if word not in SIDES)}")
    counts = collections.Counter(spellings)
    keys: list[str] = []
    seen: collections.Counter[str] = collections.Counter()
    for spelling, parent in zip(spellings, parents, strict=True):
        # A repeated name, such as Site, is told apart by its parent, and then by its place.
        key = f"{keys[parent]}/{spelling}" if counts[spelling] > 1 and parent >= 0 else spelling
        keys.append(f"{key}#{seen[key]}")
        seen[key] += 1
    return tuple(keys)


def _without_prefix(names: list[list[str]]) -> list[list[str]]:
    """Drops the first words that over three quarters of the different names have, as in `Bip01 Spine`."""
    while True:
        different = set(map(tuple, names))
        first_words = collections.Counter(words[0] for words in different if len(words) > 1 and words[0] not in SIDES)
        prefix = next((word for word, count in first_words.items() if count > 0.75 * len(different)), None)
        if prefix is None:
            return names
        names = [words[1:] if words[:1] == [prefix] else words for words in names]
