"""Gives unequal classes equal shares of training and of the validation score."""

import collections
from collections.abc import Callable, Sequence

import numpy as np


def balanced_order(classes: Sequence[str], seed: int) -> Callable[[int, int], int]:
    """The function from a place in a pass over the images, and the pass's number, to the image that stands there.

    The classes take turns, and each goes through all its images before it repeats one. So a small class is repeated
    within a pass, and a large one takes several passes.
    """
    members = collections.defaultdict(list)
    for index in np.random.RandomState(seed).permutation(len(classes)).tolist():
        members[classes[index]].append(index)
    groups = list(members.values())

    def image_at(place: int, epoch: int) -> int:
        turn, group = divmod(epoch * len(classes) + place, len(groups))
        return groups[group][turn % len(groups[group])]

    return image_at


def class_weights(classes: Sequence[str]) -> dict[str, float]:
    """Weights with a mean of 1 over the images, and the same sum in each class."""
    counts = collections.Counter(classes)
    return {name: len(classes) / (len(counts) * count) for name, count in counts.items()}
