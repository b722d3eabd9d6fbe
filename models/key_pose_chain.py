"""Sums up a class's clips as key poses, and as a Markov chain that says which follows which.

A network that runs on its own predictions drifts to a standstill, or into another class. A walk along this chain
cannot: it keeps to the class's poses, and to about their mean pace.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SUCCESSORS = 128  # listed for each key pose, each as often as its probability asks
MAX_VALUES = 2**24  # in a class's keys, and in their distances to its poses; of more frames, a sample is taken
MIN_FRAMES_A_POSE = 3  # in that sample
K_MEANS_ROUNDS = 8
SINKHORN_ROUNDS = 8  # many would balance the chain by cutting it into parts
MIN_STAY = 0.2  # the share that a key pose keeps of its probability to follow itself
LOOK_AHEAD = 32  # steps of the chain, over which the pace is kept steady
STEADINESS = 4  # with more, a take's pace varies less, and so do its poses


@dataclass(frozen=True)
class KeyPoseChain:
    keys: np.ndarray  # (poses, features): what a frame is matched by
    targets: np.ndarray  # (poses, ...): the mean target of the frames that match
    successors: np.ndarray  # (poses, SUCCESSORS)


def fit_chain(keys: Sequence[np.ndarray], targets: Sequence[np.ndarray], count: int, interval: int) -> KeyPoseChain:
    """From each clip's (time, ...) keys and targets. A step of the chain is `interval` frames."""
    starts = _starts(keys, count, interval)
    before, targets_before = (np.concatenate([a[at] for a, at in zip(x, starts, strict=True)]) for x in (keys, targets))
    after = np.concatenate([a[np.minimum(at + interval, len(a) - 1)] for a, at in zip(keys, starts, strict=True)])
    members = _k_means(before, count)
    centres = _means(before, members)
    steps = np.sqrt(_squared_distances(centres, centres))
    transitions = _balance_transitions(_transitions(centres, members, after), steps)
    paces = np.linalg.norm(after - before, axis=1, keepdims=True) + 1e-12
    transitions = _with_fewer_stays(transitions, steps, paces.mean())
    transitions = _with_steady_pace(transitions, _means(paces, members)[:, 0] / paces.mean())
    rng = np.random.RandomState(0)
    successors = [
        np.searchsorted(row.cumsum(), (np.arange(SUCCESSORS) + rng.rand()) / SUCCESSORS) for row in transitions
    ]
    filled = np.arange(count) % len(centres)  # clips that stand still have fewer different frames than `count`
    return KeyPoseChain(
        centres[filled], _means(targets_before, members)[filled], np.minimum(successors, len(centres) - 1)[filled]
    )


def _starts(keys: Sequence[np.ndarray], count: int, interval: int) -> list[np.ndarray]:
    """The frames of each clip that the chain learns a step from. A sample is random, as a stride could match a gait."""
    candidates = [max(len(clip) - interval, 1) for clip in keys]
    wanted = max(MAX_VALUES // max(count, keys[0].shape[1]), MIN_FRAMES_A_POSE * count)
    is_taken = np.random.RandomState(0).permutation(sum(candidates)) < wanted
    return [np.flatnonzero(own) for own in np.split(is_taken, np.cumsum(candidates[:-1], dtype=int))]


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Each point's cluster, by Lloyd's algorithm. No cluster is empty, so there may be fewer than `count`."""
    centres = points[np.random.RandomState(0).permutation(len(points))[:count]]
    for _ in range(K_MEANS_ROUNDS):
        _, members = np.unique(_squared_distances(points, centres).argmin(axis=1), return_inverse=True)
        centres = _means(points, members)
    return members


def _transitions(centres: np.ndarray, members: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How many frames go from each cluster to each other. A frame's successor counts a little for its neighbours."""
    distances = _squared_distances(after, centres)
    nearest = distances.min(axis=1, keepdims=True)
    unit = max(np.median(nearest), 1e-4 * distances.mean(), 1e-12)
    nearness = np.reciprocal(1 + (distances - nearest) / unit, dtype=float)
    shares = np.square(np.square(nearness)) * nearness  # `**` takes several times as long
    return _means(shares / shares.sum(axis=1, keepdims=True), members) * np.bincount(members)[:, None]


def _balance_transitions(counts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Lets as many frames leave each cluster as enter it. Otherwise the pose that a clip ends in would be a trap.

    Most of that takes only small changes of the counts. For the rest, ends are joined to beginnings near them.
    """
    sizes = counts.sum(axis=1)
    counts = _sinkhorn(counts, sizes, sizes)
    surplus = counts.sum(axis=0) - sizes
    nearness = (steps.astype(float) + 0.1 * steps.mean() + 1e-12) ** -6
    return counts + _sinkhorn(nearness, surplus.clip(1e-9), (-surplus).clip(1e-9))


def _sinkhorn(matrix: np.ndarray, row_sums: np.ndarray, column_sums: np.ndarray) -> np.ndarray:
    """Scales columns and rows in turn towards these sums."""
    for _ in range(SINKHORN_ROUNDS):
        matrix = matrix * (column_sums / matrix.sum(axis=0))
        matrix *= (row_sums / matrix.sum(axis=1))[:, None]
    return matrix


def _with_fewer_stays(counts: np.ndarray, steps: np.ndarray, true_step: float) -> np.ndarray:
    """Each row's probabilities. Moves within a cluster are lost, so the chain stays less, until it is as brisk."""
    stays = np.diag(np.diag(counts))
    excess = counts.sum() - (counts * steps).sum() / true_step
    counts = counts - np.clip(excess / stays.sum(), 0, 1 - MIN_STAY) * stays
    return counts / counts.sum(axis=1, keepdims=True)


def _with_steady_pace(probabilities: np.ndarray, paces: np.ndarray) -> np.ndarray:
    """Favours successors that lead to about the mean pace, which is 1. Otherwise a take can idle for half a minute."""
    ahead = np.zeros(len(paces))
    for _ in range(LOOK_AHEAD):
        ahead = paces / LOOK_AHEAD + probabilities @ ahead
    weights = probabilities * np.exp(-STEADINESS * np.log(ahead.clip(0.1, 10)) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _means(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    sizes = np.bincount(members)
    sums = np.add.reduceat(values[np.argsort(members, kind="stable")], sizes.cumsum() - sizes)
    return sums / sizes[:, None].astype(values.dtype)


def _squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = points @ (-2 * centres.T)
    distances += np.square(centres).sum(axis=1)
    distances += np.square(points).sum(axis=1, keepdims=True)
    return np.maximum(distances, 0, out=distances)
